"""Dialogs that save, create, copy, rename, delete and open profiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from textual.app import App

from engines.errors import UserError
from profiles.actions.draft import Draft, extended_by
from profiles.core.kind import Kind
from profiles.core.registry import KINDS
from profiles.document import store
from tui_app.panes.configure import reading
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.widgets.dialogs import (
    Choice,
    Choose,
    Confirm,
    ConfirmPage,
    Dialog,
    Prompt,
    Waiting,
    carry_out,
)
from tui_app.widgets.text import diff_text

_CHILDREN = "Looking for profiles that extend it"


@dataclass(frozen=True)
class Filing:
    app: App[Any]
    profiles: ProfileList
    done: Callable[[str], None]  # told what happened, in words

    async def save(self) -> None:
        draft = self.profiles.draft
        if reading.is_bundled(draft.path):
            await self._ask_for_copy(f"{draft.path.stem} is read-only. Name your copy:", move=True)
            return
        if draft.is_for_a_script:
            question = f"{draft.path.name} stays as it is. Name the profile that holds your edits:"
            await self._ask_for_copy(question, move=True)
            return
        await carry_out(self.app, partial(self._write, draft))

    def _write(self, draft: Draft, *, overwrite: bool = False) -> Dialog:
        saved = draft.copy()

        def write() -> tuple[str, bool] | None:
            """Any conflict, and whether the file is still there."""
            try:
                saved.save(overwrite=overwrite)
            except store.ChangedElsewhere as conflict:
                return str(conflict), store.exists(saved.path)
            return None

        def go_on(conflict: tuple[str, bool] | None) -> Dialog | None:
            if conflict:
                return self._ask_about(draft, *conflict)
            draft.become(saved)
            self._saved(draft)
            return None

        return Waiting(f"Saving {draft.path}", write, go_on)

    def _ask_about(self, draft: Draft, conflict: str, is_there: bool) -> Dialog:
        overwrite = partial(self._write, draft, overwrite=True)
        choices = [
            Choice("Save mine as a copy", partial(self._ask_for_copy, "Name the copy:", move=True)),
            Choice("Load the file as it is now (u brings mine back)", partial(self._reload, draft)),
            Choice("Overwrite the file with mine", overwrite),
        ]
        if not is_there:
            choices = [Choice("Write it there again", overwrite), choices[0]]
        return Choose("Not saved", f"{conflict}.", choices)

    async def write_back(self) -> None:
        from profiles.kinds.script import writing

        draft = self.profiles.draft

        def accept() -> None:
            self.done(f"Wrote {', '.join(Path(path).name for path in draft.write_back())}")

        def compare() -> str:
            return writing.diff(draft.resolved().spec())

        def ask(diff: str) -> Dialog:
            if not diff:
                raise UserError("there are no edits to write")
            shown = diff_text(draft.profile.shown.masker()(diff))
            return ConfirmPage("Change your own files?", shown, accept)

        await carry_out(self.app, lambda: Waiting("Working out the changes", compare, ask))

    async def new(self) -> None:
        choices = [
            Choice(f"{kind.name}: {kind.summary}", partial(self._ask_for_new, kind))
            for kind in KINDS.values()
        ]
        await self.app.push_screen(Choose("New profile", "What will it run?", choices))

    async def duplicate(self) -> None:
        await self._ask_for_copy("Name the copy:", move=False)

    async def rename(self) -> None:
        draft = self.profiles.draft
        old = draft.path
        store.require_writable(old)

        def accept(name: str) -> Dialog:
            return Waiting(_CHILDREN, partial(extended_by, old), partial(move, name))

        def move(name: str, children: list[str]) -> None:
            draft.rename(name, children)
            self.profiles.forget(old)
            self.profiles.open(draft.path, draft)
            self.done(f"Renamed to {draft.path.stem}")

        await self.app.push_screen(Prompt(f"Rename {old.stem}", "New name:", accept, old.stem))

    async def delete(self) -> None:
        path = self.profiles.path
        store.require_writable(path)

        def accept() -> None:
            store.delete(path)
            self.profiles.forget(path)
            self.done(f"Deleted {path.stem}")

        def ask(children: list[str]) -> Dialog:
            warning = f"\nIt is extended by {', '.join(children)}." if children else ""
            question = f"This deletes {path} for good.{warning}"
            return Confirm(f"Delete {path.stem}?", question, accept)

        await carry_out(self.app, lambda: Waiting(_CHILDREN, partial(extended_by, path), ask))

    async def open(self) -> None:
        def accept(typed: str) -> Dialog:
            def read() -> Path:
                # Says what is wrong with it while the path can still be mended.
                return Draft(store.find(typed.strip())).path

            return Waiting("Reading the file", read, lambda p: self._show(p, f"Opened {p}"))

        await self.app.push_screen(
            Prompt("Open", "Path of a profile, or of a bash or sbatch script:", accept)
        )

    async def _ask_for_new(self, kind: Kind) -> None:
        def accept(name: str) -> None:
            path = store.create(store.path_for(name), kind.template).path
            self._show(path, f"Created {path}")

        await self.app.push_screen(
            Prompt("New profile", "Name:", accept, store.free_name(kind.name))
        )

    async def _ask_for_copy(self, question: str, *, move: bool) -> None:
        """With `move`, the edits go to the copy and the original is left as it is on disk."""
        draft = self.profiles.draft

        def accept(name: str) -> None:
            path = draft.save_copy(name)
            if move:
                self.profiles.forget(draft.path)
            self._show(path, f"Saved {path}")

        suggestion = store.free_name(draft.path.stem + "-copy" * (not draft.is_for_a_script))
        await self.app.push_screen(Prompt("Save a copy", question, accept, suggestion))

    def _show(self, path: Path, message: str) -> None:
        self.profiles.open(path)
        self.done(message)

    def _reload(self, draft: Draft) -> None:
        draft.reload()
        self.done(f"Loaded {draft.path}")

    def _saved(self, draft: Draft) -> None:
        has_errors = any(finding.severity == "error" for finding in draft.findings)
        self.done(f"Saved {draft.path}" + (", as a draft with errors" if has_errors else ""))
