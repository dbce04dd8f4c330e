"""The two pages of the Prefetch pane."""

from rich.text import Text

from engines.prefetch import requirements
from profiles.core.registry import PREFETCH
from tui_app.panes.configure.reading import Checked
from tui_app.panes.kind_pane import KindPane, KindProfiles
from tui_app.panes.prefetch.runs import PrefetchRuns
from tui_app.widgets.background import in_background
from tui_app.widgets.text import one_line


class PrefetchProfiles(KindProfiles):
    DEFAULT_CSS = "PrefetchProfiles ProfileEditor .line { height: auto; text-wrap: wrap; }"
    _lacking: str | None = None

    def on_mount(self) -> None:
        self.run_worker(self._look_for_requirements())

    async def _look_for_requirements(self) -> None:
        self._lacking = await in_background(requirements.lacking_here)
        self.headline.update(self.describe(self.editor.checked))

    def describe(self, checked: Checked | None) -> Text:
        if self._lacking and checked and ("launch", "python") not in checked.profile.values:
            return one_line(f"! {self._lacking}. Saved traces open without.", "yellow")
        return super().describe(checked)


class PrefetchPane(KindPane):
    KIND, EXAMPLE, PROFILES, RUNS = PREFETCH, "prefetch-demo", PrefetchProfiles, PrefetchRuns
