"""The list of profiles, and the drafts that have been opened from it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from engines.errors import UserError
from profiles.actions.draft import Draft
from profiles.document import store
from tui_app.widgets.table import Rows, Table
from tui_app.widgets.text import one_line

if TYPE_CHECKING:
    from profiles.actions.unsaved import Kept, UnsavedEdits

_LAST_WRITE_S = 2  # on quitting; a stalled home gets no longer


class Drafts:
    """Those of one dashboard, which its panes share."""

    def __init__(self) -> None:
        self.opened: dict[Path, Draft] = {}
        self.keeper: UnsavedEdits | None = None  # the first frame does without

    def keep(self, taken: Iterable["Kept"] = ()) -> None:
        if self.keeper:
            self.keeper.keep((d.edits for d in self.opened.values() if d.is_changed), taken)

    def discard(self) -> None:
        if self.keeper:
            self.keeper.keep(())
            self.keeper.close(0)

    def close(self) -> None:
        if self.keeper:
            self.keeper.close(_LAST_WRITE_S)


class ProfileList(Table):
    def __init__(self, first: Path) -> None:
        super().__init__(classes="panel")
        self.border_title = "Profiles"
        self._first = first
        self._opened = [first]  # also from outside the profiles folder
        self._paths: list[Path] = []
        self.drafts = Drafts()

    @property
    def path(self) -> Path:
        return Path(self.current) if self.current else self._first

    @property
    def draft(self) -> Draft:
        """Raises UserError if the file cannot be opened."""
        if self.path not in self.drafts.opened:
            self.drafts.opened[self.path] = Draft(self.path)
        return self.drafts.opened[self.path]

    def share_drafts(self, other: "ProfileList") -> None:
        self.drafts = other.drafts

    def refresh_draft(self) -> None:
        if draft := self.drafts.opened.get(self.path):
            draft.refresh()

    def unsaved(self) -> list[Path]:
        return [path for path, draft in self.drafts.opened.items() if draft.is_changed]

    def open(self, path: Path, draft: Draft | None = None) -> None:
        self._opened.append(path)
        if draft:
            self.drafts.opened[path] = draft
        self.rescan()
        self.select(str(path))

    def forget(self, path: Path) -> None:
        """Drop the draft, with any edits in it."""
        self.drafts.opened.pop(path, None)
        self.rescan()

    def rescan(self) -> None:
        saved = []
        with suppress(UserError):  # an unreadable home still leaves the bundled ones
            saved = store.saved()
        known = dict.fromkeys([*store.bundled(), *saved, *self._opened, *self.drafts.opened])
        unsaved = self.unsaved()
        self._paths = [p for p in known if p in saved or p in unsaved or store.exists(p)]
        self.redraw()

    def redraw(self) -> None:
        unsaved, selected = self.unsaved(), self.path
        rows: Rows = {}
        for path in self._paths:
            name = ("*" if path in unsaved else "") + title_of(path)
            rows[str(path)] = (one_line(name, "italic" if store.is_bundled(path) else ""),)
        is_first_drawing = self.current is None
        self.show([("", None)], rows)
        if is_first_drawing:
            self.select(str(selected))


def title_of(path: Path) -> str:
    """A script keeps its suffix, which tells it from a profile."""
    return path.stem if path.suffix.lower() == ".toml" else path.name
