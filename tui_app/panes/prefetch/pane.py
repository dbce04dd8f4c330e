"""The two pages of the Prefetch pane."""

from contextlib import suppress

from engines.errors import UserError
from engines.prefetch import requirements
from profiles.kinds.prefetch import checking
from profiles.kinds.prefetch.spec import PrefetchSpec
from profiles.kinds.prefetch_keys import PREFETCH
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.panes.prefetch.runs import PrefetchRuns
from tui_app.widgets.text import one_line


class PrefetchProfiles(KindProfiles):
    DEFAULT_CSS = "PrefetchProfiles #layout { height: auto; text-wrap: wrap; }"

    def _present(self) -> None:
        super()._present()
        with suppress(UserError):
            if self._is_checking and isinstance(
                spec := self.profiles.draft.profile.spec(), PrefetchSpec
            ):
                lacking = None if spec.launch.python else requirements.lacking_here()
                warning = lacking and one_line(f"! {lacking}. Saved traces open without.", "yellow")
                self._layout_line.update(warning or one_line(checking.summary(spec)))


class PrefetchPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = PREFETCH, "prefetch-demo", PrefetchProfiles, PrefetchRuns
