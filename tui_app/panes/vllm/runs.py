"""The page of sweeps, servers and result folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.text import Text
from textual.containers import Horizontal
from textual.widget import Widget

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from engines.vllm.metrics import History
from profiles.actions import comparison
from profiles.core.kind import Kind
from profiles.core.monitoring import JobSnapshot
from profiles.estimating.serving.load_tests import LoadMonitor, LoadSnapshot, LoadSummary
from profiles.kinds.vllm import monitoring
from profiles.kinds.vllm.monitoring import VllmMonitor, VllmSnapshot
from tui_app.job_feed import JobFeed
from tui_app.panes.jobs.board import Drawing
from tui_app.panes.kind_runs import KindRuns
from tui_app.panes.vllm import plots, points, status
from tui_app.panes.vllm.side_by_side import SideBySide, export_dialog
from tui_app.widgets import clipboard
from tui_app.widgets.keys import key
from tui_app.widgets.text import one_line

_WIDE = 130  # columns from which the plots are beside the table


def _load_of(snapshot: VllmSnapshot) -> LoadSummary | None:
    return snapshot.load if isinstance(snapshot, LoadSnapshot) else None


class VllmRuns(KindRuns):
    DEFAULT_CSS = """
    VllmRuns JobView JobList { max-height: 24%; }
    VllmRuns #middle { height: 3fr; }
    VllmRuns JobView LogView { height: 2fr; min-height: 5; }
    VllmRuns JobView #notice { text-wrap: nowrap; text-overflow: ellipsis; }
    VllmRuns #middle > .panel { width: 1fr; height: 100%; }
    VllmRuns JobView.empty #middle, VllmRuns JobView.zoomed #middle { display: none; }
    VllmRuns JobView.zoomed #middle.chosen { display: block; }
    """
    BINDINGS = [
        key("greater_than_sign", "sort(1)", "sort", "Sort by the next column", hint=False),
        key("less_than_sign", "sort(-1)", "sort", "Sort by the previous column", hint=False),
        key("I", "reverse", "reverse", "Reverse the order of the points", hint=False),
        key("right_square_bracket", "turn(1)", "plots", "Next page of plots", first=True),
        key("left_square_bracket", "turn(-1)", "plots", "Previous page of plots", hint=False),
        key("e", "root_cause", "cause", "Jump to the root cause in the log", first=True),
        key("C", "compare", "compare", "Show the marked sweeps side by side"),
        key("E", "export", "CSV", "Export the points as CSV"),
        key("y", "copy", "copy", "Copy the server's address, or the path of the results"),
        key("enter", "focus_log", "log", "Go to the log, at the chosen point", hint=False),
    ]
    OPENS = "Path of a result folder, a result file or a vLLM log:"
    BOARD = plots.Plots
    OWN_ACTIONS = ("turn", "root_cause", "compare", "export", "copy", "focus_log", "inspect")

    def __init__(self, kind: Kind, feed: JobFeed) -> None:
        super().__init__(kind, feed)
        assert isinstance(self.view.board, plots.Plots)
        self.points, self.board = points.PointTable(), self.view.board
        self.points.on_move = self._follow_point
        self._middle = Horizontal(self.points, self.board, id="middle")
        self._histories: dict[str, History] = {}  # by job, since a server keeps none
        self._stored_log = ""
        self._is_plotting = False  # where there is no room for both

    def panels(self) -> Sequence[Widget]:
        return [self._middle]

    def on_resize(self) -> None:
        self._arrange()

    @property
    def _seen(self) -> VllmSnapshot | None:
        return self.view.snapshot if isinstance(self.view.snapshot, VllmSnapshot) else None

    def find(self, reference: str) -> Job:
        return monitoring.find(reference)

    def monitor(self, job: Job) -> VllmMonitor:
        self._stored_log = ""
        self.points.present([])
        return LoadMonitor(job, self._histories.setdefault(job.id, History()))

    def present(self, snapshot: JobSnapshot) -> Text | None:
        assert isinstance(snapshot, VllmSnapshot)
        self.view.show_progress(snapshot.job, snapshot.progress)
        self.points.present(snapshot.results, _load_of(snapshot))
        self._arrange()
        point = self.points.result
        if (
            monitoring.is_stored(snapshot.job)
            and (log := point.log if point else "") != self._stored_log
        ):
            self._stored_log = log
            self.view.log_view.open(Path(log) if log else None, self.view.mask)
        lines = status.of(snapshot) + status.of_load(_load_of(snapshot))
        if point and point.cause:
            lines.append(one_line(f"✗ {point.cause}", "red"))
        elif more := super().present(snapshot):
            lines += more.split()
        return Text("\n").join(lines[:3]) if lines else None

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        assert isinstance(snapshot, VllmSnapshot)
        usual = super().contents(snapshot)
        if not snapshot.results:
            return usual
        self.board.rate = self.points.rate
        cards = {name: card for name, card in usual.items() if not isinstance(card, Chart)}
        if load := _load_of(snapshot):
            return {**plots.of_load(load), **usual}
        charts = plots.by_model(snapshot.results, self.points.rate)
        return charts if charts and snapshot.job.is_only_a_log else {**charts, **cards}

    @property
    def _is_wide(self) -> bool:
        return self.size.width >= _WIDE and not self.view.has_class("zoomed")

    def _arrange(self) -> None:
        self._show_what_fits()
        if (focused := self.screen.focused) in (self.points, self.board) and not focused.display:
            self.view.go_to(self.points if self.points.display else self.board)

    def _show_what_fits(self) -> None:
        has_points = self.points.result is not None
        self.points.display = has_points and (self._is_wide or not self._is_plotting)
        self.board.display = self._is_wide or not self.points.display

    def _follow_point(self) -> None:
        if (snapshot := self._seen) and self.points.has_focus:
            self.view.say(self.present(snapshot))

    def bring_forward(self, panel: Widget) -> None:
        if panel in (self.points, self.board) and self.points.result:
            self._is_plotting = panel is self.board
        self._show_what_fits()

    async def action_turn(self, direction: int) -> None:
        """Without room for both, the table is the page before the first plot."""
        if self._is_wide or self.points.result is None:
            await self.board.action_turn(direction)
        elif not self._is_plotting:
            self._is_plotting = True
        elif direction < 0 and self.board.is_at_the_start:
            self._is_plotting = False
        else:
            await self.board.action_turn(direction)
            self._is_plotting = direction < 0 or not self.board.is_at_the_start
        self._arrange()

    async def action_sort(self, direction: int) -> None:
        self.points.sort_by_next(direction)
        await self._sorted()

    async def action_reverse(self) -> None:
        self.points.reverse()
        await self._sorted()

    async def _sorted(self) -> None:
        if snapshot := self._seen:
            self.view.say(self.present(snapshot))
            await self.board.show(self.contents(snapshot))

    def action_focus_log(self) -> None:
        point = self.points.result if self.points.has_focus else None
        self.view.action_focus_log()
        if point and point.offset is not None:
            self.view.log_view.jump_to(point.offset)

    def action_root_cause(self) -> None:
        point, snapshot = self.points.result, self._seen
        if snapshot and snapshot.failure is None and not (point and point.cause):
            failed = (number for number, result in enumerate(snapshot.results) if result.cause)
            self.points.select(str(next(failed, "")))
            self.view.say(self.present(snapshot))
        if (point := self.points.result) and point.cause and point.offset is not None:
            self.view.jump_to(point.offset)
        else:
            self.view.action_root_cause()

    async def action_compare(self) -> None:
        if len(jobs := self.view.marked_and_chosen()) < 2:
            raise UserError("mark a sweep with space, then choose another to compare it with")
        await self.app.push_screen(SideBySide(jobs, self.points.rate))

    async def action_export(self) -> None:
        jobs = self.view.marked_and_chosen()
        if len(jobs) == 1 and self.points.result is None:
            raise UserError(f"{jobs[0].name} has no points to export")
        labelled = dict(zip(comparison.labels(jobs), jobs, strict=True))
        await self.app.push_screen(export_dialog(self.app, labelled))

    def action_copy(self) -> None:
        snapshot = self._seen
        if snapshot and snapshot.server and snapshot.server.address:
            clipboard.copy(self.app, snapshot.server.address, "the server's address")
        elif snapshot and snapshot.folder:
            clipboard.copy(self.app, snapshot.folder, "the path of the results")
        else:
            self.view.action_copy()
