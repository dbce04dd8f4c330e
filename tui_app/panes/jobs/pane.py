"""Lays out the Jobs pane, routes its keys, and keeps the chosen job's view fresh."""

import asyncio
import importlib
import math
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.widget import Widget
from textual.widgets import Static

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from engines.masking import Masker
from profiles.core import outputs
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.job_feed import JobFeed
from tui_app.panes.base import Pane
from tui_app.panes.jobs import cards, notice, questions
from tui_app.panes.jobs.board import Board, Drawing
from tui_app.panes.jobs.compare import Comparison
from tui_app.panes.jobs.job_list import JobList
from tui_app.panes.simulator.estimate_cards import Prediction
from tui_app.widgets import clipboard
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import key
from tui_app.widgets.log_view import LogView
from tui_app.widgets.text import one_line

_POLL_S = 0.5
_FLOOD = 256 << 10  # bytes between two polls; nobody can read that, so half as many polls do
_DRAW_IN_A_FLOOD_S = 3
_NO_JOBS = "No jobs yet. Press 1 for the profiles, then r to run one."


class JobsPane(Pane):
    """A kind's own page shows more of a job through `follow`, `present` and `contents`."""

    DEFAULT_CSS = """
    JobsPane JobList { height: auto; max-height: 28%; }
    JobsPane Board { height: 2fr; }
    JobsPane LogView { height: 1fr; min-height: 7; }
    JobsPane #notice { height: auto; max-height: 3; padding: 0 1; display: none; }
    JobsPane #notice.lines { text-wrap: nowrap; text-overflow: ellipsis; }
    JobsPane.empty Board, JobsPane.empty LogView { display: none; }
    JobsPane.zoomed .panel { display: none; }
    JobsPane.zoomed .panel.chosen { display: block; }
    JobsPane.zoomed JobList { height: 1fr; max-height: 100%; }
    """
    BINDINGS = [
        key("x", "stop", "stop", "Stop the job"),
        key("r", "run_again", "run again", "Run the job again, as it was launched"),
        key("right_square_bracket", "turn(1)", "plots", "Next page of plots"),
        key("left_square_bracket", "turn(-1)", "plots", "Previous page of plots", hint=False),
        key("e", "root_cause", "cause", "Jump to the root cause in the log"),
        key("slash", "search", "find", "Find text or a regular expression in the log"),
        key("z", "zoom", "zoom", "Zoom the focused panel to the whole screen, or back"),
        key("c", "resume", "continue", "Continue the job from its latest checkpoint"),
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

    def __init__(self, feed: JobFeed) -> None:
        super().__init__()
        self._feed = feed
        self.jobs, self.board, self.log_view = JobList(), Board(), LogView()
        self.jobs.on_move = self._follow_cursor
        self.log_view.add_class("panel")
        self._notice = Static(id="notice")
        self._watched: Job | None = None
        self._snapshot: JobSnapshot | None = None
        self._log, self._mask = Path(), Masker()
        self._has_mask = False

    def compose(self) -> ComposeResult:
        yield from (self.jobs, self._notice, self.board, self.log_view)

    def on_mount(self) -> None:
        self._feed.listeners.append(self._show_index)

    def enter(self) -> None:
        self.action_back()
        self._show_index()
        self._feed.hurry()

    def reveal(self, job_id: str) -> None:
        self.jobs.select(job_id)
        if self._watched and self._watched.is_only_a_log:
            self.action_focus_log()

    def follow(self, job: Job) -> JobMonitor:
        """Its polls are taken off the event loop."""
        return JobMonitor(job)

    def present(self, snapshot: JobSnapshot, mask: Masker) -> Text | None:
        """Bring the page's own widgets up to date. Returns the lines to show under the list."""
        return notice.of(snapshot, self._feed.index, mask)

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        """Of the board."""
        return cards.of(snapshot)

    def _show_index(self) -> None:
        if not self.display:
            self._feed.focus = None
            return
        index = self._feed.index
        self.jobs.present(index.jobs, index.progress)
        self.set_class(not index.jobs, "empty")
        if not index.jobs:
            self._set_notice(one_line(index.problem or _NO_JOBS))
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        job, watched = self.jobs.job, self._watched
        self._feed.focus = self.jobs.cursor
        self.jobs.border_subtitle = (
            f"{self.jobs.cursor + 1} of {len(self.jobs.jobs)}" if job else ""
        )
        if job is None:
            self.workers.cancel_group(self, "watch")
        elif watched is None or watched.id != job.id:
            self._snapshot, self._log, self._has_mask = None, job.log, False
            self.log_view.open(None, self._mask)
            self.board.forget()
            self._open(job)
        self._watched = job

    @work(group="watch", exclusive=True)
    async def _open(self, job: Job) -> None:
        """No line is shown before the job's secrets have been read."""
        self._mask = mask = await in_background(outputs.of_job(job).masker)
        self._has_mask = True
        self.log_view.open(self._log, mask)
        await self._watch(job, mask)

    async def _watch(self, job: Job, mask: Masker) -> None:
        monitor, drawn = self.follow(job), -math.inf
        prediction = Prediction(job)
        while True:
            if self.display:
                snapshot = await in_background(monitor.poll)
                self._snapshot = snapshot
                if snapshot.job.log != job.log:  # its script has opened a log of its own
                    job = snapshot.job
                    self._show_log(job.log)
                self._set_notice(self.present(snapshot, mask))
                self.log_view.poll()
                is_flooded = snapshot.is_behind or (
                    snapshot.newly_read > _FLOOD and not snapshot.is_final
                )
                if not is_flooded or time.monotonic() - drawn > _DRAW_IN_A_FLOOD_S:
                    predicted = await in_background(partial(prediction.card, monitor, snapshot))
                    await self._show_board({**self.contents(snapshot), **predicted})
                    drawn = time.monotonic()
                if snapshot.is_behind:
                    continue
                if snapshot.is_final:
                    return
                if is_flooded:
                    await asyncio.sleep(_POLL_S)
            await asyncio.sleep(_POLL_S)

    def _show_log(self, path: Path) -> None:
        if path != self._log:
            self._log = path
            if self._has_mask:
                self.log_view.open(path, self._mask)

    def action_next_log(self) -> None:
        job = self._snapshot.job if self._snapshot else self._chosen()
        if not job.other_logs:
            raise UserError("this job has one log")
        logs = [job.log, *job.other_logs]
        self._show_log(logs[(logs.index(self._log) + 1) % len(logs) if self._log in logs else 0])
        self.tell(str(self._log))

    async def _show_board(self, contents: Mapping[str, Chart | Drawing]) -> None:
        if any(isinstance(content, Chart) for content in contents.values()):
            await in_background(partial(importlib.import_module, "tui_app.widgets.plot"))
        await asyncio.shield(self.board.show(contents))  # never left half arranged

    def _set_notice(self, text: Text | None) -> None:
        self._notice.display = text is not None
        self._notice.set_class(text is not None and "\n" in text.plain, "lines")
        if text is not None and text != self._notice.content:
            self._notice.update(text)

    def _chosen(self) -> Job:
        if self._watched is None:
            raise UserError(_NO_JOBS)
        return self._watched

    def _marked_and_chosen(self) -> list[Job]:
        chosen = self._chosen()
        marked = [self.jobs.jobs[job_id] for job_id in self.jobs.marked if job_id in self.jobs.jobs]
        return marked if len(marked) > 1 or chosen.id in self.jobs.marked else [*marked, chosen]

    async def action_stop(self) -> None:
        await self.app.push_screen(questions.stop(self.app, self._feed, self._chosen()))

    async def action_delete(self) -> None:
        await self.app.push_screen(questions.delete(self._feed, self._chosen()))

    async def action_run_again(self) -> None:
        await self.app.push_screen(questions.run_again(self._chosen()))

    async def action_resume(self) -> None:
        failure = self._snapshot.failure if self._snapshot else None
        await self.app.push_screen(questions.resume(self._chosen(), failure))

    async def action_export(self) -> None:
        await self.app.push_screen(questions.export(self.app, self._marked_and_chosen()))

    def action_mark(self) -> None:
        self.jobs.toggle_mark(self._chosen().id)

    async def action_compare(self) -> None:
        if len(jobs := self._marked_and_chosen()) < 2:
            raise UserError("mark a job with space, then choose another to compare it with")
        await self.app.push_screen(Comparison(jobs))

    def action_root_cause(self) -> None:
        self._chosen()
        if self._snapshot and self._snapshot.failure:
            self._show_log(self._snapshot.failure.file or self._snapshot.job.log)
            self.action_focus_log()
            self.log_view.jump_to(self._snapshot.failure.offset)
        elif (
            places := [a.offset for a in self._snapshot.alerts if a.offset]
            if self._snapshot
            else []
        ):
            self.action_focus_log()
            self.log_view.jump_to(places[0])
        elif self._snapshot is None or self._snapshot.is_behind:
            self.tell("Still reading the log.")
        else:
            self.tell("No line of the log names a failure.")

    async def action_search(self) -> None:
        self._chosen()
        self.action_focus_log()
        await self.log_view.start_search()

    async def action_filter(self) -> None:
        self._chosen()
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
        self._go_to(self.screen.focused or self.jobs)

    def _go_to(self, panel: Widget) -> None:
        """A zoom leaves just the chosen panel, and whatever holds it."""
        for other in self.query(".panel, #middle"):
            other.set_class(other in panel.ancestors_with_self, "chosen")
        self.screen.set_focus(panel)

    def action_copy(self) -> None:
        clipboard.copy(
            self.app, str(self._log if self._snapshot else self._chosen().log), "the log's path"
        )

    def action_focus_log(self) -> None:
        if self._watched:
            self._go_to(self.log_view)

    def action_back(self) -> None:
        self.remove_class("zoomed")
        self.screen.set_focus(self.jobs)
