"""The pane of one kind: a page for its profiles, and one for its runs."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult

from profiles.core import profile
from profiles.core.kind import Kind
from profiles.document import store
from tui_app.job_feed import JobFeed
from tui_app.panes.base import Pane
from tui_app.panes.configure.pane import ConfigurePane
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.panes.kind_runs import KindRuns
from tui_app.widgets.keys import key

_ONLY_FOR_TRAINING = (("run", (True,)), ("toggle_all", ()), ("recolour", ()))


@dataclass(frozen=True)
class PaneContext:
    feed: JobFeed
    profiles: ProfileList  # of the Configure pane, whose drafts every pane shares


class _OfOneKind(ProfileList):
    def __init__(self, first: Path, kind: Kind, every: ProfileList) -> None:
        super().__init__(first)
        self._kind = kind
        self.share_drafts(every)

    def redraw(self) -> None:
        self._paths = [p for p in self._paths if p in self._opened or self._is_of_the_kind(p)]
        super().redraw()

    def _is_of_the_kind(self, path: Path) -> bool:
        with suppress(OSError):
            return _kind_of(path, path.stat().st_mtime_ns) is self._kind
        return False


@lru_cache(maxsize=1024)
def _kind_of(path: Path, _written: int) -> Kind | None:
    return profile.kind_of(path)


class KindProfiles(ConfigurePane):
    """The Configure pane, with the profiles of one kind."""

    BINDINGS = [key("p", "turn_preview", "script", "Show the script, or hide it")]

    def __init__(self, kind: Kind, first: Path, every: ProfileList) -> None:
        super().__init__(first)
        self.profiles = _OfOneKind(first, kind, every)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return (action, parameters) not in _ONLY_FOR_TRAINING

    def action_turn_preview(self) -> None:
        """There are no pictures, so this opens the script or closes it."""
        was_open = self._preview.is_chosen
        while self._preview.is_chosen == was_open:
            super().action_turn_preview()

    def _label(self) -> None:
        super()._label()
        if not self.table.search:
            self._frame.border_subtitle = "t results"


class KindPane(Pane):
    """A subclass names its kind and example, and may bring its own subclass of either page."""

    KIND: ClassVar[Kind]
    EXAMPLE: ClassVar[str]
    PROFILES: ClassVar[type[KindProfiles]] = KindProfiles
    RUNS: ClassVar[type[KindRuns]] = KindRuns

    BINDINGS = [
        key("t", "turn_page", "profiles/results", "Turn between the profiles and the results")
    ]

    def __init__(self, context: PaneContext, first: Path | None) -> None:
        super().__init__()
        example = store.BUNDLED / f"{self.EXAMPLE}.toml"
        self.editor = self.PROFILES(self.KIND, first or example, context.profiles)
        self.runs = self.RUNS(self.KIND, context.feed)
        self._page: Pane = self.editor if first or not self.runs.listed() else self.runs
        self.leave()

    def compose(self) -> ComposeResult:
        yield from (self.editor, self.runs)

    def enter(self) -> None:
        self.leave()
        self._page.display = True
        self._page.enter()

    def leave(self) -> None:
        self.editor.display = self.runs.display = False

    def warmed_up(self) -> None:
        self.editor.warmed_up()

    def reveal(self, job_id: str) -> None:
        self._page = self.runs
        self.enter()
        self.runs.reveal(job_id)

    async def action_import(self, path: str = "") -> None:
        self._page = self.editor
        self.enter()
        await self.editor.action_import(path)

    def action_turn_page(self) -> None:
        self._page = self.runs if self._page is self.editor else self.editor
        self.enter()
