"""A page for the jobs of one kind."""

from functools import partial
from typing import ClassVar

from engines import home
from engines.jobs.job import Job
from profiles.core import outputs
from profiles.core.kind import Kind
from tui_app.job_feed import JobFeed
from tui_app.panes.jobs.board import Board
from tui_app.panes.jobs.page import JobPage
from tui_app.panes.jobs.view import JobView
from tui_app.widgets.dialogs import Dialog, Prompt, Waiting
from tui_app.widgets.keys import key


class KindRuns(JobPage):
    BINDINGS = [key("o", "open", "open", "Open a log or results from elsewhere")]
    IF_EMPTY = "No runs yet. Press t for the profiles and r to run one, or o to open results."
    OPENS = "Path of a log:"
    BOARD: ClassVar[type[Board]] = Board
    OWN_ACTIONS: ClassVar[tuple[str, ...]] = ()  # in place of the view's

    def __init__(self, kind: Kind, feed: JobFeed) -> None:
        super().__init__()
        self.kind = kind
        self.opened: dict[str, Job] = {}
        self.view = JobView(self, feed, self.BOARD(), self.OWN_ACTIONS)
        self.view.jobs.title = "Runs · t profiles"

    def listed(self) -> list[Job]:
        own = (
            job
            for job in self.view.feed.index.jobs
            if job.is_only_a_log or (job.record and job.record.kind == self.kind.name)
        )
        return [*{job.id: job for job in (*reversed(self.opened.values()), *own)}.values()]

    def find(self, reference: str) -> Job:
        return outputs.find_job(reference)

    async def action_open(self) -> None:
        def accept(typed: str) -> Dialog:
            path = home.typed_path(typed.strip())
            return Waiting(f"Reading {path}", partial(self.find, str(path)), show)

        def show(job: Job) -> None:
            self.opened[job.id] = job
            self.view.show_index()
            self.view.jobs.select(job.id)

        await self.app.push_screen(Prompt("Open", self.OPENS, accept))
