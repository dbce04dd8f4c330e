"""The pane of one kind: a page for its profiles, and one for its runs."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult

from profiles.actions import sorting
from profiles.core.kind import Kind
from profiles.document import store
from tui_app.job_feed import JobFeed
from tui_app.panes.base import Pane
from tui_app.panes.configure.pane import ConfigurePane
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.panes.kind_runs import KindRuns
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import key

_BATCH = 50
_ONLY_FOR_TRAINING = (("run", (True,)), ("toggle_all", ()), ("recolour", ()))


@dataclass(frozen=True)
class PaneContext:
    feed: JobFeed
    profiles: ProfileList  # of the Configure pane, whose drafts every pane shares


class _OfOneKind(ProfileList):
    def __init__(self, first: Path, kind: Kind, every: ProfileList) -> None:
        super().__init__(first)
        self._kind = kind
        self._found = []
        self.share_drafts(every)

    def others(self) -> list[Path]:
        drafts = self.drafts.opened.items()
        own = (path for path, draft in drafts if draft.profile.kind_or_default is self._kind)
        return [*self._opened, *own]

    async def take(self, found: list[Path]) -> None:
        """In batches, so that the first do not wait for the last."""
        before, own = set(self._found), []
        for start in range(0, len(found), _BATCH):
            end = start + _BATCH
            own += await in_background(partial(sorting.of_kind, self._kind, found[start:end]))
            self.list_only([*own, *(path for path in found[end:] if path in before)])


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
