"""The Jobs pane, with the jobs of one kind."""

from functools import partial

from engines import home
from engines.jobs.job import Job
from engines.logs.metrics.charts import Progress
from profiles.core import outputs
from profiles.core.kind import Kind
from tui_app.job_feed import JobFeed
from tui_app.panes.jobs.pane import JobsPane
from tui_app.widgets.dialogs import Dialog, Prompt, Waiting
from tui_app.widgets.keys import key
from tui_app.widgets.text import one_line


class KindRuns(JobsPane):
    BINDINGS = [
        key("o", "open", "open", "Open a log or results from elsewhere"),
        key("c", "resume", "resume", "Resume the sweep: run what it failed or did not reach"),
    ]
    OPENS = "Path of a log:"

    def __init__(self, kind: Kind, feed: JobFeed) -> None:
        super().__init__(feed)
        self._kind = kind
        self._opened: dict[str, Job] = {}
        self._exact: dict[str, Progress | None] = {}  # from all of a log, rather than its end
        self.jobs.border_title = "Runs · t profiles"

    def listed(self) -> list[Job]:
        own = (
            job
            for job in self._feed.index.jobs
            if job.is_only_a_log or (job.record and job.record.kind == self._kind.name)
        )
        return [*{job.id: job for job in (*reversed(self._opened.values()), *own)}.values()]

    def find(self, reference: str) -> Job:
        return outputs.find_job(reference)

    async def action_open(self) -> None:
        def accept(typed: str) -> Dialog:
            path = home.typed_path(typed.strip())
            return Waiting(f"Reading {path}", partial(self.find, str(path)), show)

        def show(job: Job) -> None:
            self._opened[job.id] = job
            self._show_index()
            self.jobs.select(job.id)

        await self.app.push_screen(Prompt("Open", self.OPENS, accept))

    def _show_progress(self, job: Job, progress: Progress | None) -> None:
        if (exact := {job.id: progress}) != self._exact:
            self._exact = exact
            self.jobs.present(self.jobs.jobs.values(), self._feed.index.progress | exact)

    def _show_index(self) -> None:
        if not self.display:
            return
        index, listed = self._feed.index, self.listed()
        self.jobs.present(listed, index.progress | self._exact)
        self.set_class(not listed, "empty")
        if not listed:
            hint = "No runs yet. Press t for the profiles and r to run one, or o to open results."
            self._set_notice(one_line(index.problem or hint))
        self._follow_cursor()
        ids = [job.id for job in index.jobs]
        self._feed.focus = ids.index(self.jobs.current) if self.jobs.current in ids else None
