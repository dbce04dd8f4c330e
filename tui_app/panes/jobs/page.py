"""What a JobView asks of the pane around it. The answers here suit any job."""

from collections.abc import Mapping, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.panes.base import Pane
from tui_app.panes.jobs import cards, notice
from tui_app.panes.jobs.board import Drawing
from tui_app.panes.jobs.view import JobView


class JobPage(Pane):
    IF_EMPTY = "No jobs yet. Press 1 for the profiles, then r to run one."
    view: JobView

    def compose(self) -> ComposeResult:
        yield self.view

    def enter(self) -> None:
        self.view.enter()

    def reveal(self, job_id: str) -> None:
        self.view.reveal(job_id)

    def listed(self) -> Sequence[Job]:
        return self.view.feed.index.jobs

    def panels(self) -> Sequence[Widget]:
        """Between the notice and the log."""
        return [self.view.board]

    def monitor(self, job: Job) -> JobMonitor:
        """Its polls are taken off the event loop."""
        return JobMonitor(job)

    def present(self, snapshot: JobSnapshot) -> Text | None:
        """Bring the page's own widgets up to date. Returns the lines to show under the list."""
        return notice.of(snapshot, self.view.feed.index, self.view.mask)

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        """Of the board."""
        return cards.of(snapshot)

    def bring_forward(self, panel: Widget) -> None:
        """It is about to get the focus."""
