"""The two pages of the DTS pane."""

from pathlib import Path

from profiles.core.registry import DTS
from tui_app.panes.base import PaneContext
from tui_app.panes.dts import scaling_dialog
from tui_app.panes.dts.runs import DtsRuns
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.widgets.keys import key


class DtsProfiles(KindProfiles):
    BINDINGS = [key("S", "scale", "scaling run", "Run it on several numbers of ranks", first=True)]

    async def action_scale(self) -> None:
        await self.editor.with_profile(scaling_dialog.ask)


class DtsPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = DTS, "dts-quantize", DtsProfiles, DtsRuns
    runs: DtsRuns

    def __init__(self, context: PaneContext, first: Path | None) -> None:
        super().__init__(context, first)
        self._is_page_chosen = first is not None

    def on_mount(self) -> None:
        self.run_worker(self._turn_to_a_watched_log())

    async def _turn_to_a_watched_log(self) -> None:
        if await self.runs.search_watched_logs() and not self._is_page_chosen:
            self._page = self.runs
            if self.profiles.display:
                self.enter()

    def action_turn_page(self) -> None:
        self._is_page_chosen = True
        super().action_turn_page()
