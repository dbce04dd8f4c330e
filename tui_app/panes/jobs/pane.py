"""Lays out the Jobs pane, routes its keys, and keeps the chosen job's view fresh."""

import asyncio
import importlib
import threading
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.widget import Widget
from textual.widgets import Static

from engines.errors import UserError
from engines.jobs import store
from engines.jobs.job import Job
from engines.masking import Masker
from profiles import actions, outputs
from profiles.watching import Sight, Watch
from tui_app import wording
from tui_app.job_feed import JobFeed
from tui_app.panes.base import Pane
from tui_app.panes.jobs.board import Board
from tui_app.panes.jobs.job_list import JobList
from tui_app.widgets import clipboard
from tui_app.widgets.dialogs import Confirm, Prompt
from tui_app.widgets.keys import key
from tui_app.widgets.log_view import LogView
from tui_app.widgets.review import Review
from tui_app.widgets.text import one_line

_POLL_S = 0.5
_NO_JOBS = "No jobs yet. Press 1 for the profiles, then r to run one."


class JobsPane(Pane):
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
        key("z", "zoom", "zoom", "Zoom the focused panel to the whole screen, or back"),
        key("w", "wrap", "wrap", "Wrap the log's long lines, or stop"),
        key("slash", "search", "find", "Find text in the log"),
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
        self._sight: Sight | None = None

    def compose(self) -> ComposeResult:
        yield from (self.jobs, self._notice, self.board, self.log_view)

    def on_mount(self) -> None:
        self._feed.listeners.append(self._show_roster)

    def enter(self) -> None:
        self.action_back()
        self._show_roster()
        self._feed.hurry()

    def reveal(self, job_id: str) -> None:
        self.jobs.select(job_id)

    def _show_roster(self) -> None:
        if not self.display:
            self._feed.focus = None
            return
        roster = self._feed.roster
        self.jobs.present(roster.jobs, roster.progress)
        self.set_class(not roster.jobs, "empty")
        if not roster.jobs:
            self._set_notice(one_line(roster.problem or _NO_JOBS))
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
            self._sight, mask = None, outputs.of_job(job).masker()
            self.log_view.open(job.log, mask)
            self.run_worker(self._watch(job, mask), group="watch", exclusive=True)
        self._watched = job

    async def _watch(self, job: Job, mask: Masker) -> None:
        watch = Watch(job)
        while True:
            if self.display:
                sight = await asyncio.to_thread(watch.look)
                if sight.charts:
                    await asyncio.to_thread(importlib.import_module, "tui_app.widgets.plot")
                self._sight = sight
                self._set_notice(_notice(sight, mask))
                self.log_view.poll()
                await asyncio.shield(self.board.show(sight))  # never left half arranged
                if sight.is_behind:
                    continue
                if not sight.job.is_live:
                    return
            await asyncio.sleep(_POLL_S)

    def _set_notice(self, text: Text | None) -> None:
        self._notice.display = text is not None
        self._notice.set_class(text is not None and "\n" in text.plain, "lines")
        if text is not None and text != self._notice.content:
            self._notice.update(text)

    def _chosen(self) -> Job:
        if self._watched is None:
            raise UserError(_NO_JOBS)
        return self._watched

    async def action_stop(self) -> None:
        job = self._chosen()
        question = (
            f"Every process of {job.id} gets SIGTERM, and SIGKILL {store.GRACE_S:.0f} s later."
        )
        if not job.is_live:
            question = f"It has ended already. This ends any process that {job.id} left behind."

        def accept() -> None:
            self.tell(f"Stopping {job.name}…")
            # Quitting need not wait for this: the stop itself goes on without us.
            threading.Thread(target=self._stop, args=[job], daemon=True).start()

        await self.app.push_screen(Confirm(f"Stop {job.name}?", question, accept))

    def _stop(self, job: Job) -> None:
        try:
            store.stop(job)
        except UserError as error:
            self.notify(one_line(str(error)).plain, severity="error", markup=False)

    async def action_delete(self) -> None:
        job = self._chosen()
        if job.runs_here:
            raise UserError(f"{job.name} is still running: x stops it")

        def accept() -> None:
            store.delete(job)
            self._feed.publish(self._feed.roster.without(job))

        question = f"This deletes the record and log of {job.id} for good. Checkpoints stay."
        if job.is_live and job.record:
            question += f"\nIt may still run on {job.record.host}, and this does not stop it."
        await self.app.push_screen(Confirm(f"Delete {job.name}?", question, accept))

    async def action_run_again(self) -> None:
        job = self._chosen()
        await self.app.push_screen(Review(f"{job.name} again", partial(actions.profile_of, job)))

    def action_root_cause(self) -> None:
        self._chosen()
        if self._sight and self._sight.failure:
            self.action_focus_log()
            self.log_view.jump_to(self._sight.failure.offset)
        elif self._sight is None or self._sight.is_behind:
            self.tell("Still reading the log.")
        else:
            self.tell("No line of the log names a failure.")

    async def action_search(self) -> None:
        self._chosen()
        self.action_focus_log()
        about = "Letter case counts only if you type a capital."
        await self.app.push_screen(Prompt("Find in the log", about, self.log_view.find))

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
        for other in (self.jobs, self.board, self.log_view):
            other.set_class(other is panel, "chosen")
        self.screen.set_focus(panel)

    def action_copy(self) -> None:
        clipboard.copy(self.app, str(self._chosen().log), "the log's path")

    def action_focus_log(self) -> None:
        if self._watched:
            self._go_to(self.log_view)

    def action_back(self) -> None:
        self.remove_class("zoomed")
        self.screen.set_focus(self.jobs)


def _notice(sight: Sight, mask: Masker) -> Text | None:
    if failure := sight.failure:
        where = one_line(f"✗ {wording.whereabouts(failure)}", "bold red")
        said = one_line(mask(failure.text).strip())
        return Text.assemble(
            where, ("  e jumps there\n", "dim"), said, "\n", one_line(mask(failure.advice), "dim")
        )
    return one_line(f"? {sight.job.problem}", "magenta") if sight.job.problem else None
