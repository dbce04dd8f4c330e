"""A list of jobs with the chosen one's notice, plots and log, and the keys that act on it."""

import asyncio
import importlib
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.widget import Widget

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart, Progress
from engines.masking import Masker
from profiles.core import outputs
from profiles.core.monitoring import JobSnapshot
from tui_app.job_feed import JobFeed
from tui_app.panes.base import Part
from tui_app.panes.jobs import guarding, questions
from tui_app.panes.jobs.board import Board, Drawing
from tui_app.panes.jobs.compare import Comparison
from tui_app.panes.jobs.exact_rows import ExactRows
from tui_app.panes.jobs.job_list import JobList
from tui_app.panes.jobs.prediction import Prediction
from tui_app.widgets import clipboard
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import carry_out
from tui_app.widgets.keys import key
from tui_app.widgets.log_view import LogView
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.text import one_line

if TYPE_CHECKING:
    from tui_app.panes.jobs.page import JobPage

_POLL_S = 0.5
_FLOOD = 256 << 10  # bytes between two polls; nobody can read that, so half as many polls do
_DRAW_IN_A_FLOOD_S = 3


class JobView(Part):
    DEFAULT_CSS = """
    JobView JobList { height: auto; max-height: 28%; }
    JobView Board { height: 2fr; }
    JobView LogView { height: 1fr; min-height: 5; }
    JobView #notice { height: auto; max-height: 3; padding: 0 1; display: none; }
    JobView #notice.lines { text-wrap: nowrap; text-overflow: ellipsis; }
    JobView.empty Board, JobView.empty LogView { display: none; }
    JobView.zoomed .panel { display: none; }
    JobView.zoomed .panel.chosen { display: block; }
    JobView.zoomed JobList { height: 1fr; max-height: 100%; }
    """
    BINDINGS = [
        key("x", "stop", "stop", "Stop the job", first=True),
        key("r", "run_again", "run again", "Run the job again, as it was launched"),
        key("right_square_bracket", "turn(1)", "plots", "Next page of plots"),
        key("left_square_bracket", "turn(-1)", "plots", "Previous page of plots", hint=False),
        key("e", "root_cause", "cause", "Jump to the root cause in the log"),
        key("slash", "search", "find", "Find text or a regular expression in the log"),
        key("z", "zoom", "zoom", "Zoom the focused panel to the whole screen, or back"),
        key("c", "resume", "continue", "Continue from the latest checkpoint, or resume a sweep"),
        key(
            "Y", "inspect", "inspect", "Look inside the ranks, and name the one that holds them up"
        ),
        key(
            "Z",
            "checkpoints",
            "checkpoints",
            "List checkpoints: go back to one, or delete old ones",
        ),
        key("J", "timeline", "timeline", "Show where the run's time went, and what its guard did"),
        key("ampersand", "filter", "filter", "Filter the log by severity or rank"),
        key("F", "fold", "fold", "Fold the lines that many ranks print, or unfold them"),
        key("space", "mark", "mark", "Mark the job, to compare or export several"),
        key("C", "compare", "compare", "Compare the marked jobs"),
        key("E", "export", "CSV", "Export the job's metrics as CSV"),
        key(
            "O", "next_log", "other log", "Show the job's next log, such as its errors", hint=False
        ),
        key("w", "wrap", "wrap", "Wrap the log's long lines, or stop"),
        key("n", "find(False)", "next", "Next match", hint=False),
        key("N", "find(True)", "previous", "Previous match", hint=False),
        key("D", "delete", "delete", "Delete the job and its log"),
        key("y", "copy", "copy", "Copy the log's path"),
        key("enter", "focus_log", "log", "Go to the log", hint=False),
        key("escape", "back", "back", hint=False),
    ]

    def __init__(
        self,
        page: "JobPage",
        feed: JobFeed,
        board: Board | None = None,
        without: Sequence[str] = (),
    ) -> None:
        super().__init__(without)
        self._page, self.feed = page, feed
        self.jobs, self.board, self.log_view = JobList(), board or Board(), LogView()
        self.jobs.on_move = self._follow_cursor
        self.log_view.add_class("panel")
        self._notice = Paragraph(id="notice")
        self.job: Job | None = None
        self.snapshot: JobSnapshot | None = None
        self._log, self.mask = Path(), Masker()
        self._has_mask = False
        self._rows = ExactRows()

    def compose(self) -> ComposeResult:
        yield from (self.jobs, self._notice, *self._page.panels(), self.log_view)

    def on_mount(self) -> None:
        self.feed.listeners.append(self.show_index)

    def enter(self) -> None:
        self.action_back()
        self.show_index()
        self.feed.hurry()

    def reveal(self, job_id: str) -> None:
        self.jobs.select(job_id)
        if self.job and self.job.is_only_a_log:
            self.action_focus_log()

    def show_index(self) -> None:
        if not self._page.display:
            return
        index, listed = self.feed.index, self._page.listed()
        self._list(listed)
        self.set_class(not listed, "empty")
        if not listed:
            self.say(one_line(index.problem or self._page.IF_EMPTY))
        self._follow_cursor()

    def show_progress(self, job: Job, progress: Progress | None) -> None:
        if self._rows.take_progress(job, progress):
            self._list(self.jobs.jobs.values())

    def _list(self, jobs: Iterable[Job]) -> None:
        self.jobs.present(jobs, self._rows.summaries(self.feed), self._rows.alerts(self.feed))

    def _follow_cursor(self) -> None:
        job, watched = self.jobs.job, self.job
        every = enumerate(self.feed.index.jobs)
        self.feed.focus = next((n for n, each in every if each.id == job.id), 0) if job else None
        if job is None:
            self.workers.cancel_group(self, "watch")
        elif watched is None or watched.id != job.id:
            self.snapshot, self._log, self._has_mask = None, job.log, False
            self.log_view.open(None, self.mask)
            self.board.forget()
            self.follow(job)
        self.job = job

    @work(group="watch", exclusive=True)
    async def follow(self, job: Job) -> None:
        """With a new monitor. No line is shown before the job's secrets have been read."""
        if not self._has_mask:
            self.mask = await in_background(outputs.of_job(job).masker)
            self._has_mask = True
            self.log_view.open(self._log, self.mask)
        page, drawn = self._page, -math.inf
        monitor = page.monitor(job)
        prediction = Prediction(job)
        while True:
            if page.display:
                snapshot = await in_background(monitor.poll)
                self.snapshot = snapshot
                if snapshot.job.log != job.log:  # its script has opened a log of its own
                    job = snapshot.job
                    self.show_log(job.log)
                if self._rows.take(monitor, snapshot, self.mask):
                    self._list(self.jobs.jobs.values())
                self.say(page.present(snapshot))
                self.log_view.poll()
                is_flooded = snapshot.is_behind or (
                    snapshot.newly_read > _FLOOD and not snapshot.is_final
                )
                if not is_flooded or time.monotonic() - drawn > _DRAW_IN_A_FLOOD_S:
                    predicted = await in_background(partial(prediction.card, monitor, snapshot))
                    await self._show_board({**page.contents(snapshot), **predicted})
                    drawn = time.monotonic()
                if snapshot.is_behind:
                    continue
                if snapshot.is_final:
                    return
                if is_flooded:
                    await asyncio.sleep(_POLL_S)
            await asyncio.sleep(_POLL_S)

    def show_log(self, path: Path) -> None:
        if path != self._log:
            self._log = path
            if self._has_mask:
                self.log_view.open(path, self.mask)

    def action_next_log(self) -> None:
        job = self.snapshot.job if self.snapshot else self.chosen()
        if not job.other_logs:
            raise UserError("this job has one log")
        logs = [job.log, *job.other_logs]
        self.show_log(logs[(logs.index(self._log) + 1) % len(logs) if self._log in logs else 0])
        self.tell(str(self._log))

    async def _show_board(self, contents: Mapping[str, Chart | Drawing]) -> None:
        if any(isinstance(content, Chart) for content in contents.values()):
            await in_background(partial(importlib.import_module, "tui_app.widgets.plot"))
        await asyncio.shield(self.board.show(contents))  # never left half arranged

    def say(self, text: Text | None) -> None:
        self._notice.display = text is not None
        self._notice.set_class(text is not None and "\n" in text.plain, "lines")
        if text is not None and text != self._notice.content:
            self._notice.update(text)

    def chosen(self) -> Job:
        if self.job is None:
            raise UserError(self._page.IF_EMPTY)
        return self.job

    def marked_and_chosen(self) -> list[Job]:
        chosen = self.chosen()
        marked = [self.jobs.jobs[job_id] for job_id in self.jobs.marked if job_id in self.jobs.jobs]
        return marked if len(marked) > 1 or chosen.id in self.jobs.marked else [*marked, chosen]

    async def action_stop(self) -> None:
        await carry_out(self.app, partial(questions.stop, self.app, self.feed, self.chosen()))

    async def action_delete(self) -> None:
        await carry_out(self.app, partial(questions.delete, self.feed, self.chosen()))

    async def action_run_again(self) -> None:
        await self.app.push_screen(questions.run_again(self.chosen()))

    async def action_resume(self) -> None:
        failure = self.snapshot.failure if self.snapshot else None
        await carry_out(self.app, partial(questions.resume, self.chosen(), failure))

    async def action_inspect(self) -> None:
        await carry_out(self.app, partial(guarding.ranks, self.chosen()))

    async def action_checkpoints(self) -> None:
        await carry_out(self.app, partial(guarding.its_checkpoints, self.chosen()))

    async def action_timeline(self) -> None:
        await carry_out(self.app, partial(guarding.timeline, self.chosen()))

    async def action_export(self) -> None:
        await self.app.push_screen(questions.export(self.app, self.marked_and_chosen()))

    def action_mark(self) -> None:
        self.jobs.toggle_mark(self.chosen().id)

    async def action_compare(self) -> None:
        if len(jobs := self.marked_and_chosen()) < 2:
            raise UserError("mark a job with space, then choose another to compare it with")
        await self.app.push_screen(Comparison(jobs))

    def action_root_cause(self) -> None:
        self.chosen()
        snapshot = self.snapshot
        if snapshot and snapshot.failure:
            self.show_log(snapshot.failure.file or snapshot.job.log)
            self.jump_to(snapshot.failure.offset)
        elif snapshot and (places := [a.offset for a in snapshot.alerts if a.offset]):
            self.jump_to(places[0])
        elif snapshot is None or snapshot.is_behind:
            self.tell("Still reading the log.")
        else:
            self.tell("The log has no error to jump to.")

    def jump_to(self, offset: int) -> None:
        self.go_to(self.log_view)
        self.log_view.jump_to(offset)

    async def action_search(self) -> None:
        self.chosen()
        self.action_focus_log()
        await self.log_view.start_search()

    async def action_filter(self) -> None:
        self.chosen()
        await self.log_view.choose_filter()

    def action_fold(self) -> None:
        self.log_view.toggle_fold()

    def action_find(self, backwards: bool) -> None:
        self.log_view.find(backwards=backwards)

    async def action_turn(self, direction: int) -> None:
        await self.board.action_turn(direction)

    def action_wrap(self) -> None:
        self.log_view.toggle_wrap()

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")
        self.go_to(self.screen.focused or self.jobs)

    def go_to(self, panel: Widget) -> None:
        """A zoom leaves just the chosen panel, and whatever holds it."""
        for other in self.query(".panel, #middle"):
            other.set_class(other in panel.ancestors_with_self, "chosen")
        self._page.bring_forward(panel)
        self.screen.set_focus(panel)

    def action_copy(self) -> None:
        clipboard.copy(
            self.app, str(self._log if self.snapshot else self.chosen().log), "the log's path"
        )

    def action_focus_log(self) -> None:
        if self.job:
            self.go_to(self.log_view)

    def action_back(self) -> None:
        self.remove_class("zoomed")
        self.go_to(self.jobs)
