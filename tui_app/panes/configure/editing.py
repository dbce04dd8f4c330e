"""Dialogs that change one value of a draft."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from textual.app import App

from engines.errors import UserError
from engines.logs.io.text import plain
from engines.masking import MASK, is_secret
from profiles.actions.draft import Draft
from profiles.core import additions
from profiles.document.fields import Field
from profiles.document.values import Key, Value, dotted
from tui_app import wording
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Prompt, Waiting, carry_out

if TYPE_CHECKING:
    from engines.jobs.slurm.client import Partition
    from profiles.importing.results import Unresolved

_PARTITION = ("launch", "slurm", "partition")
_PARTITIONS_WITHIN_S = 3
_HOW_TO_ADD = """\
Type or paste any number of these, quoted as for a shell:
  --flag value                  a flag for the script
  NAME=value                    an environment variable
  launch.torchrun.option=value  any other key"""


@dataclass(frozen=True)
class FieldDialogs:
    app: App[Any]
    draft: Draft
    changed: Callable[[Key], None]

    async def edit(self, field: Field) -> None:
        current = self.draft.profile.shown.values.get(field.key)
        if field.entry == "switch" and isinstance(current, bool | None):
            self.set(field.key, not current)
        elif field.key == _PARTITION:
            await self._choose_partition(field, current)
        else:
            await self.app.push_screen(self._dialog(field, current))

    async def add(self) -> None:
        await self.app.push_screen(_text_prompt("Add", _HOW_TO_ADD, self._add))

    def ask_for(self, wanted: "Unresolved") -> Dialog:
        """A script's arguments one after the other, by its own names for them."""
        from profiles.actions import checks

        def accept(typed: str) -> Dialog:
            self.set(("vars", wanted.name), typed)
            lacking = partial(checks.lacking_arguments, self.draft.profile)
            return Waiting("Reading the script", lacking, go_on)

        def go_on(lacking: list["Unresolved"]) -> Dialog | None:
            return self.ask_for(lacking[0]) if lacking else None

        about = f"{wanted.where}: this is {wanted.source}."
        return Prompt(wanted.name, about, accept, secret=is_secret(wanted.name))

    async def _choose_partition(self, field: Field, current: Value | None) -> None:
        from engines.jobs.slurm import client

        def ask() -> list[client.Partition]:
            try:
                return client.partitions(_PARTITIONS_WITHIN_S) if client.is_present() else []
            except UserError as error:
                self.app.notify(plain(f"No list of partitions: {error}"), markup=False)
                return []

        offer = partial(self._partition_dialog, field, current)
        await carry_out(self.app, lambda: Waiting("Asking Slurm for its partitions", ask, offer))

    def _partition_dialog(
        self, field: Field, current: Value | None, offered: list["Partition"]
    ) -> Dialog:
        by_typing = partial(self._dialog, field, current)
        if not offered:
            return by_typing()
        width = max(len(each.name) for each in offered)
        choices = {
            each.name: Choice(
                f"{each.name:<{width}}  {wording.partition(each)}",
                partial(self.set, field.key, each.name),
            )
            for each in offered
        }
        chosen = choices[current].label if isinstance(current, str) and current in choices else None
        every = [*choices.values(), Choice("Type another, or several", by_typing)]
        return Choose(dotted(field.key), field.help, every, chosen)

    def _dialog(self, field: Field, current: Value | None) -> Dialog:
        title, text = dotted(field.key), "" if current is None else field.show(current)
        if field.choices and field.entry != "words":
            choices = [Choice(c, partial(self.set, field.key, c)) for c in field.choices]
            return Choose(title, field.help, choices, text or field.default)
        if plain(text) != text:
            raise UserError(f"{title} holds control characters: edit it in the file")

        def accept(typed: str) -> None:
            if not typed and field.entry not in ("word", "any") and field.key[0] != "vars":
                self.draft.unset(field.key)
                self.changed(field.key)
            elif typed != text or (current is None and field.key[0] == "env"):
                self.set(field.key, field.read(typed))

        about, mask = describe(field), self.draft.profile.shown.masker()
        if is_secret(field.name):
            return Prompt(title, f"{about}\nHidden, as it is secret.", accept, text, secret=True)
        real_lines = {mask(line): line for line in text.split("\n")}
        if len(real_lines) < len(set(text.split("\n"))):
            raise UserError(f"{title} has lines that differ only in a secret: edit it in the file")

        def accept_masked(typed: str) -> None:
            restored = "\n".join(real_lines.get(line, line) for line in typed.split("\n"))
            if restored.count(MASK) > text.count(MASK):
                raise UserError("a line with a hidden secret was changed: type the secret again")
            accept(restored)

        return _text_prompt(title, about, accept_masked, "\n".join(map(mask, text.split("\n"))))

    def _add(self, typed: str) -> Awaitable[None] | None:
        kind = self.draft.profile.kind_or_default
        entries = additions.parse(typed, kind)
        values = {key: value for key, value in entries.items() if value is not None}
        if lacking := [key for key in entries if key not in values]:
            if len(entries) > 1:
                raise UserError(f"{lacking[0][-1]} needs a value")
            return self.edit(kind.field(lacking[0]))
        self.draft.set(values)
        self.changed(next(reversed(values)))
        return None

    def set(self, key: Key, value: Value) -> None:
        self.draft.set({key: value})
        self.changed(key)


def _text_prompt(title: str, about: str, accept: Callable[[str], object], text: str = "") -> Dialog:
    from tui_app.widgets.text_prompt import TextPrompt  # its editor is slow to import

    return TextPrompt(title, about, accept, text)


def describe(field: Field) -> str:
    choices = f" Choices: {', '.join(field.choices)}." if field.choices else ""
    return field.help + (f" Default: {field.default}." if field.default else "") + choices
