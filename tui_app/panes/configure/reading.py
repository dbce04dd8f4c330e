"""Does the file work of showing a profile ahead of time, off the event loop."""

from functools import lru_cache
from pathlib import Path

from rich.text import Text

from profiles.actions.draft import Draft
from profiles.document import store
from tui_app.panes.configure import summary

is_bundled = lru_cache(maxsize=256)(store.is_bundled)  # it follows links, a call for each folder


def read(path: Path, copy: Draft | None, *, is_checking: bool) -> tuple[Draft, Text | None]:
    """A draft that is up to date and checked, and its estimate. Raises UserError."""
    if copy:
        copy.refresh()
    draft = copy or Draft(path)
    is_bundled(path)
    if not is_checking:
        return draft, None
    _ = draft.findings, draft.profile.masker(), draft.profile.shown.masker()  # each is kept
    return draft, summary.fit(draft.profile) if draft.run else None
