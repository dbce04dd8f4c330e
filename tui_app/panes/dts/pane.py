"""The two pages of the DTS pane."""

from profiles.core.registry import DTS
from tui_app.panes.dts import scaling_dialog
from tui_app.panes.dts.runs import DtsRuns
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.widgets.keys import key


class DtsProfiles(KindProfiles):
    BINDINGS = [key("S", "scale", "scaling run", "Run it on several numbers of ranks")]

    async def action_scale(self) -> None:
        await self.app.push_screen(scaling_dialog.ask(self.profiles.draft.resolved()))


class DtsPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = DTS, "dts-quantize", DtsProfiles, DtsRuns
