"""What a JobView asks of the pane around it. The answers here suit any job."""

from collections.abc import Mapping, Sequence
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.actions import remedies
from profiles.actions.draft import Draft
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.panes.base import Pane, ProfileWanted
from tui_app.panes.jobs import cards, notice
from tui_app.panes.jobs.board import Drawing
from tui_app.panes.jobs.view import JobView
from tui_app.widgets.dialogs import Waiting, carry_out
from tui_app.widgets.keys import key


class JobPage(Pane):
    IF_EMPTY = "No jobs yet. Press 1 for the profiles, then r to run one."
    BINDINGS = [key("f", "fix", "fix", "Open its profile with the known fix applied", hint=False)]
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

    async def action_fix(self) -> None:
        job, snapshot = self.view.chosen(), self.view.snapshot
        failure = snapshot.failure if snapshot else None
        if not (failure and remedies.is_offered(job, failure)):
            raise UserError(f"moetui knows no setting that would fix {job.name}")

        def show(draft: Draft) -> None:
            self.post_message(ProfileWanted(draft.path, draft.profile.kind.name))
            self.tell(f"Saved {draft.path.stem}, with the fix. r runs it.")

        apply = partial(remedies.draft_for, job, failure)
        await carry_out(self.app, lambda: Waiting("Applying the fix", apply, show))
