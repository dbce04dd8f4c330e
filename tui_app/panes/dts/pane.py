"""The two pages of the DTS pane."""

from contextlib import suppress

from engines.errors import UserError
from profiles.kinds.dts import checking
from profiles.kinds.dts.spec import DtsSpec
from profiles.kinds.dts_keys import DTS
from tui_app.panes.dts import scaling_dialog
from tui_app.panes.dts.runs import DtsRuns
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.widgets.keys import key
from tui_app.widgets.text import one_line


class DtsProfiles(KindProfiles):
    BINDINGS = [key("S", "scale", "scaling run", "Run it on several numbers of ranks")]

    async def action_scale(self) -> None:
        await self.app.push_screen(scaling_dialog.ask(self.profiles.draft.resolved()))

    def _present(self) -> None:
        super()._present()
        with suppress(UserError):
            if self._is_checking and isinstance(
                spec := self.profiles.draft.profile.spec(), DtsSpec
            ):
                self._layout_line.update(one_line(checking.summary(spec)), layout=False)


class DtsPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = DTS, "dts-quantize", DtsProfiles, DtsRuns
