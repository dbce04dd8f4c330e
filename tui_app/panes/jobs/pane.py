"""The Jobs pane: every job, of whatever kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.text import Text

from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.panes.base import PaneContext
from tui_app.panes.jobs import marks
from tui_app.panes.jobs.board import Drawing
from tui_app.panes.jobs.curves import CurveBoard, LineChosen
from tui_app.panes.jobs.page import JobPage
from tui_app.panes.jobs.routing import RoutingView, card
from tui_app.panes.jobs.view import JobView
from tui_app.widgets.keys import key

_SMALL = 64 << 20  # bytes of log


class JobsPane(JobPage):
    BINDINGS = [key("H", "routing", "routing", "Show the heat map of tokens by layer and expert")]

    def __init__(self, context: PaneContext, first: Path | None) -> None:
        super().__init__()
        self._board, self._read = CurveBoard(), 0
        self.view = JobView(self, context.feed, self._board)

    def leave(self) -> None:
        self.view.feed.focus = None

    def listed(self) -> Sequence[Job]:
        jobs, found = super().listed(), self.view.feed.logs
        taken = {path for job in jobs for path in (job.log, *job.other_logs)} if found else ()
        return [*jobs, *(job for job, _ in found if job.log not in taken)]

    def monitor(self, job: Job) -> JobMonitor:
        self._read = 0
        return super().monitor(job)

    def present(self, snapshot: JobSnapshot) -> Text | None:
        self._read += snapshot.newly_read
        return super().present(snapshot)

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        self._board.runs, self._board.marks = {"": snapshot.job}, marks.of(snapshot)
        self._board.is_small = not snapshot.is_behind and self._read <= _SMALL
        contents, routing = [*super().contents(snapshot).items()], snapshot.routing
        if routing.layers:
            contents.insert(1, ("Experts", lambda size: card(routing, *size)))
        return dict(contents)

    async def action_routing(self) -> None:
        self.view.chosen()
        await self.app.push_screen(RoutingView(lambda: self.view.snapshot))

    def on_line_chosen(self, message: LineChosen) -> None:
        self.view.show_log(message.log)
        self.view.jump_to(message.offset)
