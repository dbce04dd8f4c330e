"""The drafts of one dashboard, which its panes share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from profiles.actions.draft import Draft

if TYPE_CHECKING:
    from profiles.actions.unsaved import Kept, UnsavedEdits

_LAST_WRITE_S = 2  # on quitting; a stalled home gets no longer


class Drafts:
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
