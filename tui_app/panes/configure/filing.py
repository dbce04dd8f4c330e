"""Dialogs that save, create, copy, rename, delete and open profiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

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
)
from tui_app.widgets.text import diff_text

_Result = TypeVar("_Result")
_CHILDREN = "Looking for profiles that extend it"


@dataclass(frozen=True)
class Filing:
    profiles: ProfileList
    done: Callable[[str], None]  # told what happened, in words

    def save(self) -> Dialog:
        draft = self.profiles.draft
        if reading.is_bundled(draft.path):
            return self._ask_for_copy(f"{draft.path.stem} is read-only. Name your copy:", move=True)
        if draft.is_for_a_script:
            question = f"{draft.path.name} stays as it is. Name the profile that holds your edits:"
            return self._ask_for_copy(question, move=True)
        return self._write(draft)

    def _write(self, draft: Draft, *, overwrite: bool = False) -> Dialog:
        saved = draft.copy()

        def write() -> tuple[str, bool] | None:
            """Any conflict, and whether the file is still there."""
            try:
                saved.save(overwrite=overwrite)
                _ = saved.findings  # kept, for the message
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

    def write_back(self) -> Dialog:
        from profiles.kinds.script import writing

        draft = self.profiles.draft

        def accept() -> Dialog:
            return change_in_background(draft, "Writing", Draft.write_back, report)

        def report(written: list[str]) -> None:
            self.done(f"Wrote {', '.join(Path(path).name for path in written)}")

        def compare() -> str:
            return writing.diff(draft.resolved().spec())

        def ask(diff: str) -> Dialog:
            if not diff:
                raise UserError("there are no edits to write")
            shown = diff_text(draft.profile.shown.masker()(diff))
            return ConfirmPage("Change your own files?", shown, accept)

        return Waiting("Working out the changes", compare, ask)

    def new(self) -> Dialog:
        choices = [
            Choice(f"{kind.name}: {kind.summary}", partial(self._ask_for_new, kind))
            for kind in KINDS.values()
        ]
        return Choose("New profile", "What will it run?", choices)

    def duplicate(self) -> Dialog:
        return self._ask_for_copy("Name the copy:", move=False)

    def rename(self) -> Dialog:
        draft = self.profiles.draft
        old = draft.path

        def ask(_: None) -> Dialog:
            return Prompt(f"Rename {old.stem}", "New name:", accept, old.stem)

        def accept(name: str) -> Dialog:
            return change_in_background(draft, "Renaming", lambda copy: copy.rename(name), moved)

        def moved(_: None) -> None:
            self.profiles.forget(old, is_gone=True)
            self.profiles.open(draft.path, draft)
            self.done(f"Renamed to {draft.path.stem}")

        look = partial(store.require_writable, old)
        return Waiting(f"Looking at {old}", look, ask)

    def delete(self) -> Dialog:
        path = self.profiles.path

        def look() -> list[str]:
            store.require_writable(path)
            return extended_by(path)

        def accept() -> Dialog:
            return Waiting(f"Deleting {path}", partial(store.delete, path), deleted)

        def deleted(_: None) -> None:
            self.profiles.forget(path, is_gone=True)
            self.done(f"Deleted {path.stem}")

        def ask(children: list[str]) -> Dialog:
            warning = f"\nIt is extended by {', '.join(children)}." if children else ""
            question = f"This deletes {path} for good.{warning}"
            return Confirm(f"Delete {path.stem}?", question, accept)

        return Waiting(_CHILDREN, look, ask)

    def open(self) -> Dialog:
        def accept(typed: str) -> Dialog:
            def read() -> Path:
                # Says what is wrong with it while the path can still be mended.
                return Draft(store.find(typed.strip())).path

            return Waiting("Reading the file", read, lambda p: self._show(p, f"Opened {p}"))

        return Prompt("Open", "Path of a profile, or of a bash or sbatch script:", accept)

    def _ask_for_new(self, kind: Kind) -> Dialog:
        def create(name: str) -> Path:
            return store.create(store.path_for(name), kind.template).path

        return _ask_for_name(
            "New profile", "Name:", kind.name, create, lambda p: self._show(p, f"Created {p}")
        )

    def _ask_for_copy(self, question: str, *, move: bool) -> Dialog:
        """With `move`, the edits go to the copy and the original is left as it is on disk."""
        draft = self.profiles.draft.copy()

        def saved(path: Path) -> None:
            if move:
                self.profiles.forget(draft.path)
            self._show(path, f"Saved {path}")

        usual = draft.path.stem + "-copy" * (not draft.is_for_a_script)
        return _ask_for_name("Save a copy", question, usual, draft.save_copy, saved)

    def _show(self, path: Path, message: str) -> None:
        self.profiles.open(path)
        self.done(message)

    def _reload(self, draft: Draft) -> Dialog:
        return change_in_background(
            draft, "Reading", Draft.reload, lambda _: self.done(f"Loaded {draft.path}")
        )

    def _saved(self, draft: Draft) -> None:
        has_errors = any(finding.severity == "error" for finding in draft.findings)
        self.done(f"Saved {draft.path}" + (", as a draft with errors" if has_errors else ""))


def change_in_background(
    draft: Draft, doing: str, change: Callable[[Draft], _Result], then: Callable[[_Result], None]
) -> Dialog:
    """A change that touches files is made on a copy, off the event loop."""
    copy = draft.copy()

    def adopt(result: _Result) -> None:
        draft.become(copy)
        then(result)

    return Waiting(f"{doing} {draft.path}", partial(change, copy), adopt)


def _ask_for_name(
    title: str,
    question: str,
    usual: str,
    write: Callable[[str], Path],
    then: Callable[[Path], None],
) -> Dialog:
    def accept(name: str) -> Dialog:
        return Waiting(f"Writing {name}", partial(write, name), then)

    ask = partial(Prompt, title, question, accept)
    return Waiting("Looking for a free name", partial(store.free_name, usual), ask)
