"""The two pages of the Prefetch pane."""

from rich.text import Text

from engines.prefetch import requirements
from profiles.actions.draft import Draft
from profiles.core.registry import PREFETCH
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.panes.prefetch.runs import PrefetchRuns
from tui_app.widgets.text import one_line


class PrefetchProfiles(KindProfiles):
    DEFAULT_CSS = "PrefetchProfiles #layout { height: auto; text-wrap: wrap; }"

    def headline(self, draft: Draft) -> Text:
        has_own = ("launch", "python") in draft.profile.values
        if not has_own and (lacking := requirements.lacking_here()):
            return one_line(f"! {lacking}. Saved traces open without.", "yellow")
        return super().headline(draft)


class PrefetchPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = PREFETCH, "prefetch-demo", PrefetchProfiles, PrefetchRuns
