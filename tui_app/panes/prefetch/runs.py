"""The page of runs and saved traces."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.text import Text
from textual.containers import Horizontal
from textual.widget import Widget

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from engines.prefetch import chrome
from profiles.core.kind import Kind
from profiles.core.monitoring import JobSnapshot
from profiles.kinds.prefetch import monitoring
from profiles.kinds.prefetch.monitoring import PrefetchMonitor, PrefetchSnapshot, TraceSnapshot
from tui_app.job_feed import JobFeed
from tui_app.panes.jobs.board import Drawing
from tui_app.panes.kind_runs import KindRuns
from tui_app.panes.prefetch import points, summary
from tui_app.widgets import clipboard
from tui_app.widgets.keys import key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.saving import save_dialog
from tui_app.widgets.text import one_line
from tui_app.widgets.timeline import Timeline
from tui_app.widgets.timeline_rows import Look

# Where they overlap, the last is on top.
_LOOKS = {
    "step": Look("step", "━", "cyan"),
    "compute": Look("compute", "█", "blue"),
    "read": Look("read", "▒", "green"),
    "wasted": Look("wasted", "░", "yellow"),
    "stall": Look("stall", "✗", "red"),
    "callback": Look("callback", "▼", "magenta", is_mark=True),
}
_TALL = 38  # rows from which all panels are shown at once
_COLUMNS_FOR_A_STEP = 70


class PrefetchRuns(KindRuns):
    DEFAULT_CSS = """
    PrefetchRuns JobView JobList { max-height: 23%; }
    PrefetchRuns #summary { padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    PrefetchRuns #text { padding: 0 1; color: $text-accent; text-wrap: nowrap; }
    PrefetchRuns #middle, PrefetchRuns JobView LogView { height: 1fr; min-height: 3; }
    PrefetchRuns.tall #middle { height: 2fr; }
    PrefetchRuns #middle > .panel { width: 1fr; height: 100%; }
    PrefetchRuns JobView.zoomed #middle { display: none; }
    PrefetchRuns JobView.zoomed #middle.chosen { display: block; }
    """
    BINDINGS = [
        key("v", "next_view", "view", "Next view: timeline, points, plots, log", first=True),
        key("z", "zoom", "enlarge", "Give the focused panel the whole screen, or go back"),
        key("right_square_bracket", "turn(1)", "plots", "Next step, or page of plots"),
        key(
            "left_square_bracket",
            "turn(-1)",
            "plots",
            "Previous step, or page",
            hint=False,
        ),
        key("E", "export", "Perfetto", "Export the trace as Chrome trace JSON, for Perfetto"),
        key("y", "copy", "copy", "Copy the trace's path"),
        key("enter", "descend", "open", "Go to the timeline, and from there the log", hint=False),
    ]
    OPENS = "Path of a trace or an hprof file, or a job or log that names one:"
    OWN_ACTIONS = ("zoom", "turn", "export", "copy", "focus_log")

    def __init__(self, kind: Kind, feed: JobFeed) -> None:
        super().__init__(kind, feed)
        self.timeline = Timeline(_LOOKS, boundary="start", classes="panel")
        self.points = points.PointTable()
        self.points.on_move = self._follow_point
        self._summary = Paragraph(id="summary")
        self._text = Paragraph(id="text")
        self._middle = Horizontal(self.points, self.view.board, id="middle")
        self._point: int | None = None  # whose trace is shown; None follows the newest
        self._drawn: Path | None = None  # the trace that the timeline is set up for
        self._fitted: tuple[float, float] | None = None  # the view that was last set for it
        self._front: Widget | None = None  # where only one panel fits, the one that was chosen
        self._awaits_a_trace = False  # to give it the keys

    def panels(self) -> Sequence[Widget]:
        return [self._summary, self._text, self.timeline, self._middle]

    def on_resize(self) -> None:
        self._draw()

    def reveal(self, job_id: str) -> None:
        self.view.jobs.select(job_id)
        self._awaits_a_trace = True
        self._draw()

    @property
    def _seen(self) -> PrefetchSnapshot | None:
        return (
            self.view.snapshot
            if isinstance(self.view.snapshot, PrefetchSnapshot) and self.view.job
            else None
        )

    def find(self, reference: str) -> Job:
        """The dialog has made a path of what may be a job's id."""
        path, self._awaits_a_trace = Path(reference), True
        try:
            return monitoring.as_trace(super().find(reference))
        except UserError:
            if path.parent != Path.cwd():
                raise
            return super().find(path.name)

    def monitor(self, job: Job) -> PrefetchMonitor:
        if self.view.snapshot is None:  # another job, rather than another point of the same
            self._point = self._drawn = None
            self.points.present([])
        return PrefetchMonitor(job, self._point)

    def present(self, snapshot: JobSnapshot) -> Text | None:
        assert isinstance(snapshot, PrefetchSnapshot)
        self.view.show_progress(snapshot.job, snapshot.progress)
        self.points.present(snapshot.points)
        if self._point is None:
            self.points.select(str(len(snapshot.points) - 1))
        self._draw()
        if snapshot.trace and snapshot.trace.problem:
            problem = snapshot.trace.problem.replace(
                str(snapshot.trace.path), snapshot.trace.path.name
            )
            return super().present(snapshot) or one_line(f"✗ {problem}", "red")
        is_over = snapshot.job.is_only_a_log or snapshot.job.state == "succeeded"
        lacking = Text("It has no trace. docs/prefetch.md says how a script makes one.", "dim")
        return super().present(snapshot) or (lacking if is_over and not snapshot.points else None)

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        assert isinstance(snapshot, PrefetchSnapshot)
        charts: dict[str, Chart] = {**points.charts(snapshot.points)} if snapshot.points[1:] else {}
        if snapshot.trace and snapshot.trace.step_times.curves:
            charts[snapshot.trace.step_times.name] = snapshot.trace.step_times
        return {**charts, **super().contents(snapshot)}

    def _draw(self) -> None:
        snapshot = self._seen
        trace = snapshot.trace if snapshot else None
        rows = trace.rows if trace else []
        if snapshot and snapshot.points and not rows:  # the trace is gone, but its log is not
            rows = snapshot.points[min(self.points.cursor, len(snapshot.points) - 1)].rows
        self._summary.display = bool(rows)
        if snapshot and rows:
            is_live = snapshot.job.state == "running" and not snapshot.job.is_only_a_log
            text = summary.text(rows, self.size.width - 2, is_live=is_live)
            if text != self._summary.content:
                self._summary.update(text)
        height = 5 if self.size.height >= _TALL else 2
        written = summary.generated(rows, max(20, self.size.width - 2), height)
        self._text.display = bool(written)
        if written and written != self._text.content:
            self._text.update(written)
        if trace and trace.lanes:
            self._draw_timeline(trace)
        else:
            self._drawn = None
            self.timeline.show([], 0)
        self._arrange()
        if self._awaits_a_trace and self.timeline.lanes:
            self._awaits_a_trace = False
            if self.view.jobs.has_focus:
                self.view.go_to(self.timeline)

    def _draw_timeline(self, trace: TraceSnapshot) -> None:
        """The view holds the latest whole steps, until the user moves it."""
        timeline = self.timeline
        if trace.path != self._drawn:
            self._drawn, self._fitted = trace.path, None
            timeline.reset()
        is_untouched = self._fitted in (None, (timeline.window.start, timeline.window.length))
        timeline.show(trace.lanes, trace.end, trace.boundaries)
        if is_untouched and not timeline.chosen:
            latest = trace.boundaries[-max(2, self.size.width // _COLUMNS_FOR_A_STEP) :]
            timeline.focus_on(None, trace.end - (latest[0] if latest else 0))
            self._fitted = timeline.window.start, timeline.window.length
        labels = [point.label for point in self._points if point.trace == trace.path]
        timeline.border_title = one_line(" · ".join(filter(None, ["Timeline", *labels, "v views"])))
        timeline.border_subtitle = one_line("; ".join(trace.notes))

    @property
    def _points(self) -> list[monitoring.Point]:
        return self._seen.points if self._seen else []

    @property
    def _views(self) -> list[Widget]:
        """The panels that have something to show."""
        is_a_trace = any(self.view.job and p.trace == self.view.job.log for p in self._points)
        shown: dict[Widget, object] = {
            self.timeline: self.timeline.lanes,
            self.points: self._points[1:],
            self.view.board: self.view.job,
            self.view.log_view: self.view.job and not is_a_trace,
        }
        return [panel for panel, has_content in shown.items() if has_content]

    def _arrange(self) -> None:
        views = self._views
        is_tall = self.size.height >= _TALL and not self.view.has_class("zoomed")
        if views and not is_tall:
            usual = self.timeline if self.timeline in views else views[-1]
            views = [self._front if self._front in views else usual]
        for panel in (self.timeline, self.points, self.view.board, self.view.log_view):
            panel.display = panel in views
        self._middle.display = self.points.display or self.view.board.display
        self.set_class(is_tall, "tall")
        wanted = min(self.timeline.wanted_height + 2, self.size.height * 3 // 5)
        self.timeline.styles.height = wanted if is_tall else "1fr"
        if self.display and (focused := self.screen.focused) and not focused.display:
            self.screen.set_focus(views[0] if views else self.view.jobs)

    def _follow_point(self) -> None:
        """The last point stands for whichever is the newest."""
        point = None if self.points.cursor == len(self._points) - 1 else self.points.cursor
        if self.points.has_focus and point != self._point and (job := self.view.job):
            self._point = point
            self.view.follow(job)

    def bring_forward(self, panel: Widget) -> None:
        self._front = None if panel is self.view.jobs else panel
        self._awaits_a_trace &= self._front is None
        self._arrange()

    def action_next_view(self) -> None:
        self.view.chosen()
        views = self._views
        now = next((v for v in views if v.has_focus), None) or next(v for v in views if v.display)
        self.view.go_to(views[(views.index(now) + 1) % len(views)])

    def action_zoom(self) -> None:
        self.view.action_zoom()

    def action_descend(self) -> None:
        if self.timeline.lanes and not self.timeline.has_focus:
            self.view.go_to(self.timeline)
        elif self.view.log_view in self._views:
            self.view.action_focus_log()

    async def action_turn(self, direction: int) -> None:
        if self.view.board.display:
            await self.view.action_turn(direction)
        else:
            self.timeline.action_jump(direction)

    async def action_export(self) -> None:
        if not (self._seen and (trace := self._seen.trace)):
            raise UserError(f"{self.view.chosen().name} has no trace to export")
        traces = [(trace.path.stem, trace.path)]
        dialog = save_dialog(
            self.app,
            "Export for Perfetto",
            "Chrome trace JSON, which ui.perfetto.dev opens.",
            f"{trace.path.stem}.chrome.json",
            lambda: "".join(chrome.text(traces)),
        )
        await self.app.push_screen(dialog)

    def action_copy(self) -> None:
        if self._seen and (trace := self._seen.trace):
            clipboard.copy(self.app, str(trace.path), "the trace's path")
        else:
            self.view.action_copy()
