"""Running and past jobs."""

from collections.abc import Iterable

from rich.text import Text

from engines.jobs.job import Job
from engines.jobs.store import SHORT_ID_LENGTH
from engines.logs.metrics.charts import Progress
from tui_app import wording
from tui_app.widgets.table import LazyRows, Table
from tui_app.widgets.text import one_line

_LOOKS = {
    "queued": ("…", "yellow"),
    "running": ("▶", "cyan"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "stopped": ("■", "yellow"),
    "lost": ("?", "magenta"),
}
_BAR = 16
_COUNTS = 13
_ROOMY = 120  # columns from which the start time, host and a progress bar are shown too


class JobList(Table):
    def __init__(self) -> None:
        super().__init__(header=True, classes="panel")
        self.border_title = "Jobs"
        self.jobs: dict[str, Job] = {}
        self.marked: list[str] = []
        self._progress: dict[str, Progress | None] = {}

    @property
    def job(self) -> Job | None:
        return self.jobs.get(self.current or "")

    def present(self, jobs: Iterable[Job], progress: dict[str, Progress | None]) -> None:
        self.jobs, self._progress = {job.id: job for job in jobs}, progress
        self.redraw()

    def toggle_mark(self, job_id: str) -> None:
        if job_id in self.marked:
            self.marked.remove(job_id)
        else:
            self.marked.append(job_id)
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        roomy = self.size.width >= _ROOMY
        unusual = [job for job in self.jobs.values() if job.is_live or job.reason]
        state = min(
            max([14, *(len(wording.state(job)) + 2 for job in unusual)]), 36 if roomy else 22
        )
        ids = max([SHORT_ID_LENGTH, *(len(_id(j)) for j in self.jobs.values() if not j.own_folder)])
        widths = {"Id": ids, "Name": None, "State": state, "Elapsed": 7}
        widths |= {"Progress": _COUNTS + (_BAR + 1) * roomy, "Left": 7}
        widths |= {"Started": 16, "Host": 16} if roomy else {}
        jobs, headings = self.jobs, list(widths)
        self.show(list(widths.items()), LazyRows(jobs, lambda k: self._cells(jobs[k], headings)))

    def _cells(self, job: Job, headings: list[str]) -> tuple[Text, ...]:
        mark, colour = ("≡", "dim") if job.is_only_a_log else _LOOKS[job.state]
        progress, record = self._progress.get(job.id), job.record
        cells = {
            "Id": one_line(_id(job), "dim"),
            "Name": Text.assemble(
                ("● " * (job.id in self.marked), "bold"),
                "↳ " * bool(record and record.continues),
                one_line(job.name),
            ),
            "State": one_line(f"{mark} {wording.state(job)}", colour),
            "Elapsed": Text(wording.duration(job.elapsed_s)),
            "Progress": _progress(progress, with_bar=self.size.width >= _ROOMY)
            if progress
            else Text(),
            "Left": Text(wording.duration(progress.left_s) if progress and job.is_live else ""),
            "Started": Text(wording.moment(record.created) if record and record.created else ""),
            "Host": one_line(job.place),
        }
        return tuple(cells[heading] for heading in headings)


def _id(job: Job) -> str:
    return job.id[-SHORT_ID_LENGTH:] if job.own_folder else job.slurm_id or ""


def _progress(progress: Progress, *, with_bar: bool) -> Text:
    share = min(1, progress.done / progress.total) if progress.total else 0
    counts = f"{progress.done}/{progress.total}"
    label = counts if len(counts) <= _COUNTS else f"{share:.1%}"
    filled = round(share * _BAR)
    bar = ("━" * filled, ("┄" * (_BAR - filled), "dim"), " ") if with_bar else ()
    return Text.assemble(*bar, label)
