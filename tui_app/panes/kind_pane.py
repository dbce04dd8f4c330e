"""The pane of one kind: a page for its profiles, and one for its runs."""

from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from profiles.actions import sorting
from profiles.core.kind import Kind
from profiles.document import store
from tui_app.panes.base import Pane, PaneContext
from tui_app.panes.configure import summary
from tui_app.panes.configure.editor import ProfileEditor, ProfilePage
from tui_app.panes.configure.preview import Preview
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.panes.configure.reading import Checked
from tui_app.panes.configure.view import Presented
from tui_app.panes.kind_runs import KindRuns
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import key

_BATCH = 50


class _OfOneKind(ProfileList):
    def __init__(self, first: Path, kind: Kind, every: ProfileList) -> None:
        super().__init__(first, every.drafts)
        self._kind = kind
        self._found = []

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


class KindProfiles(ProfilePage):
    """An editor for the profiles of one kind, beside their scripts."""

    BINDINGS = [key("p", "toggle_script", "script", "Show the script, or hide it", first=True)]
    OWN_ACTIONS: ClassVar[tuple[str, ...]] = ()  # in place of the editor's

    def __init__(self, kind: Kind, first: Path, every: ProfileList) -> None:
        super().__init__()
        self.preview, self.headline = Preview(), Static(classes="line")
        self.editor = ProfileEditor(
            _OfOneKind(first, kind, every),
            self.preview,
            [self.headline],
            hint="t results",
            without=("toggle_all", *self.OWN_ACTIONS),
        )

    def on_presented(self, message: Presented) -> None:
        self.headline.update(self.describe(message.checked))
        self.preview.present(message.checked)

    def describe(self, checked: Checked | None) -> Text:
        return summary.headline(checked)

    def action_toggle_script(self) -> None:
        self.preview.toggle_script()
        self.preview.open_in(self.editor)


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
        self.profiles = self.PROFILES(self.KIND, first or example, context.profiles)
        self.runs = self.RUNS(self.KIND, context.feed)
        self._page: Pane = self.profiles if first or not self.runs.listed() else self.runs
        self.leave()

    def compose(self) -> ComposeResult:
        yield from (self.profiles, self.runs)

    def enter(self) -> None:
        self.leave()
        self._page.display = True
        self._page.enter()

    def leave(self) -> None:
        self.profiles.display = self.runs.display = False

    def warmed_up(self) -> None:
        self.profiles.warmed_up()

    def reveal(self, job_id: str) -> None:
        self._page = self.runs
        self.enter()
        self.runs.reveal(job_id)

    async def action_import(self, path: str = "") -> None:
        self._page = self.profiles
        self.enter()
        await self.profiles.action_import(path)

    def open_profile(self, path: Path) -> None:
        self._page = self.profiles
        self.enter()
        self.profiles.open_profile(path)

    def action_turn_page(self) -> None:
        self._page = self.runs if self._page is self.profiles else self.profiles
        self.enter()
