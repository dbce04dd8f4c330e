"""Running and past jobs."""

from collections.abc import Iterable

from rich.text import Text

from engines.jobs.job import Job
from engines.jobs.store import SHORT_ID_LENGTH
from engines.logs.reading import Progress
from tui_app import wording
from tui_app.widgets.table import Table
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
_ROOMY = 120  # columns from which the start time, host and a progress bar are shown too


class JobList(Table):
    def __init__(self) -> None:
        super().__init__(classes="panel")
        self.border_title = "Jobs"
        self.jobs: dict[str, Job] = {}
        self._progress: dict[str, Progress | None] = {}

    @property
    def job(self) -> Job | None:
        return self.jobs.get(self.current or "")

    def present(self, jobs: Iterable[Job], progress: dict[str, Progress | None]) -> None:
        self.jobs, self._progress = {job.id: job for job in jobs}, progress
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_data_table_row_highlighted(self) -> None:
        self.border_subtitle = f"{self.cursor_row + 1} of {len(self.jobs)}" if self.jobs else ""

    def redraw(self) -> None:
        roomy = self.size.width >= _ROOMY
        widths = {"Id": SHORT_ID_LENGTH, "Name": 0, "State": 14, "Elapsed": 7}
        widths |= {"Progress": 13 + (_BAR + 1) * roomy, "Left": 7}
        widths |= {"Started": 16, "Host": 16} if roomy else {}
        widths["Name"] = max(8, self.room_for(len(widths)) - sum(widths.values()))
        rows = {job.id: self._row(job, widths) for job in self.jobs.values()}
        self.show(list(widths.items()), rows)

    def _row(self, job: Job, widths: dict[str, int]) -> tuple[Text, ...]:
        mark, colour = _LOOKS[job.state]
        progress, record = self._progress.get(job.id), job.record
        cells = {
            "Id": one_line(job.id[-SHORT_ID_LENGTH:], "dim"),
            "Name": one_line(job.name, width=widths["Name"]),
            "State": Text(f"{mark} {wording.state(job)}", colour),
            "Elapsed": Text(wording.duration(job.elapsed_s)),
            "Progress": _progress(progress, widths["Progress"]) if progress else Text(),
            "Left": Text(wording.duration(progress.left_s) if progress and job.is_live else ""),
            "Started": Text(wording.moment(record.created) if record else ""),
            "Host": one_line(record.host if record else "", width=16),
        }
        return tuple(cells[heading] for heading in widths)


def _progress(progress: Progress, width: int) -> Text:
    share = min(1, progress.done / progress.total) if progress.total else 0
    filled = round(share * _BAR)
    bar = (
        Text.assemble("━" * filled, ("┄" * (_BAR - filled), "dim"), " ") if width > _BAR else Text()
    )
    counts = f"{progress.done}/{progress.total}"
    return bar + Text(counts if len(bar) + len(counts) <= width else f"{share:.1%}")
