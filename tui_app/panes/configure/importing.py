"""Dialogs that turn a script or a model's config.json into profiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from textual.app import App

from engines import home
from engines.errors import UserError
from engines.masking import is_secret
from profiles.actions import importing
from profiles.core.profile import Profile
from profiles.document import sources, store
from profiles.document.fields import shell_words
from profiles.importing import writing
from profiles.importing.results import Import
from tui_app.widgets.dialogs import Dialog, Page, Prompt, Waiting
from tui_app.widgets.text import literal

_WHAT = """\
Path of a bash or sbatch script, a Megatron log or a model's config.json.
Nothing in it is run. The script's arguments may follow the path."""


@dataclass(frozen=True)
class Importer:
    app: App[Any]
    show: Callable[[Path], None]

    async def ask(self, path: str = "") -> None:
        await self.app.push_screen(Prompt("Import", _WHAT, self._typed, path))

    def _typed(self, text: str) -> Dialog:
        def go_on(located: tuple[Path, dict[str, str] | None]) -> Dialog | None:
            path, variables = located
            if variables is not None:
                return self._read(path, variables)
            self.show(path)
            return None

        return Waiting("Looking for the file", partial(_locate, text.strip()), go_on)

    def _read(self, path: Path, variables: dict[str, str]) -> Dialog:
        """A UserError is shown in the dialog that led here, which is still open."""
        read = partial(importing.read, path, variables)
        return Waiting(f"Reading {path}", read, partial(self._settle, path, variables))

    def _settle(self, path: Path, variables: dict[str, str], found: Import) -> Dialog:
        wanted = next(iter(found.unresolved), None)
        masks = [Profile(launch.name, launch.values, {}).masker() for launch in found.launches]

        def report(written: list[Path]) -> Dialog:
            lines = [f"Saved {profile}" for profile in written]
            lines += ["", "Left out:", *found.left_out] * bool(found.left_out)
            text = "\n".join(lines)
            for mask in masks:
                text = mask(text)
            self.show(written[0])
            return Page(f"Imported {path.name}", literal(text))

        if wanted is None:
            folder = home.profiles_folder()
            return Waiting(f"Writing to {folder}", partial(writing.write, found, folder), report)
        if wanted.name in variables:
            raise UserError(f"{wanted.where}: {wanted.name} is still unknown with that value")

        def accept(value: str) -> Dialog:
            return self._read(path, {**variables, wanted.name: value})

        question = masks[0](
            f"{wanted.where}: {wanted.name} comes from {wanted.source}.\n"
            "moetui reads the script without running it, so type the value."
        )
        return Prompt(wanted.name, question, accept, secret=is_secret(wanted.name))


def _locate(text: str) -> tuple[Path, dict[str, str] | None]:
    """The file, and the arguments that follow it. A profile has None: it only needs opening."""
    words = [text] if store.exists(home.typed_path(text)) else shell_words(text)
    if not words:
        raise UserError("type the path of a file")
    path = home.typed_path(words[0])
    if sources.is_profile(path):
        return store.find(str(path)), None
    return path, {str(n): word for n, word in enumerate(words[1:], 1)}
