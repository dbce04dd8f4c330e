"""Dialogs that change one value of a draft."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from textual.app import App

from engines.errors import UserError
from engines.logs.text import plain
from engines.masking import is_secret
from profiles import fields
from profiles.draft import Draft
from profiles.fields import Field
from profiles.values import Key, Value, dotted
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Prompt

_HOW_TO_ADD = """\
--flag, or --flag value      a flag for the script
NAME=value                   an environment variable
launch.torchrun.option=value any key, as for --set"""


@dataclass(frozen=True)
class Editor:
    app: App[Any]
    draft: Draft
    changed: Callable[[Key], None]

    async def edit(self, field: Field) -> None:
        current = self.draft.profile.values.get(field.key)
        if field.entry == "switch" and isinstance(current, bool | None):
            self._set(field.key, not current)
        else:
            await self.app.push_screen(self._dialog(field, current))

    async def add(self) -> None:
        await self.app.push_screen(Prompt("Add", _HOW_TO_ADD, self._add))

    def _dialog(self, field: Field, current: Value | None) -> Dialog:
        title, text = dotted(field.key), "" if current is None else field.show(current)
        if field.choices and field.entry != "words":
            choices = [Choice(c, partial(self._set, field.key, c)) for c in field.choices]
            return Choose(title, field.help, choices, text or field.default)
        if plain(text) != text:
            raise UserError(f"{title} holds control characters: edit it in the file")

        def accept(typed: str) -> None:
            if not typed and field.entry not in ("word", "any"):
                self.draft.unset(field.key)
                self.changed(field.key)
            elif typed != text or (current is None and field.key[0] == "env"):
                self._set(field.key, field.read(typed))

        about = describe(field)
        if is_secret(field.name) or self.draft.profile.masker()(text) != text:
            return Prompt(
                title, f"{about}\nHidden, as it holds a secret.", accept, text, secret=True
            )
        from tui_app.widgets.text_prompt import TextPrompt  # its editor is slow to import

        return TextPrompt(title, about, accept, text)

    def _add(self, typed: str) -> Awaitable[None] | None:
        kind = self.draft.profile.kind_or_default
        key, text = fields.parse_addition(typed)
        if not kind.knows(key):
            raise UserError(f"{dotted(key)} is not a key of a {kind.name} profile")
        field = kind.field(key)
        if text is not None:
            self._set(key, field.read(text))
        elif field.entry in ("switch", "any"):
            self._set(key, True)
        else:
            return self.edit(field)
        return None

    def _set(self, key: Key, value: Value) -> None:
        self.draft.set(key, value)
        self.changed(key)


def describe(field: Field) -> str:
    choices = f" Choices: {', '.join(field.choices)}." if field.choices else ""
    return field.help + (f" Default: {field.default}." if field.default else "") + choices
