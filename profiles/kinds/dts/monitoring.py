"""Polls a job that uses the scheduler: its log, and the event files that it names."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from engines.dts import scaling
from engines.dts.log_parser import OWN_LINES, DtsParser
from engines.dts.log_runs import Launch, Summary
from engines.dts.scaling import Point
from engines.dts.trace import Trace
from engines.dts.verdict import Figures, Verdict, judge
from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.formats.registry import part_of
from engines.logs.io.file import open_log
from engines.logs.metrics.charts import Progress
from engines.logs.metrics.curve import Curve
from engines.logs.scan import LogScan
from engines.spans import Lane
from profiles.core.monitoring import JobMonitor, JobSnapshot

_PEEK = 64 << 10
_PIECE = 32 << 20  # of a log, at a time


@dataclass(frozen=True)
class Shown:
    """One launch: a step of a scaling run, or all that a plain job did."""

    number: int
    of: int
    world_size: int
    mode: str
    runs: list[Figures]
    speedup: Curve  # over time
    summaries: list[Summary]
    tasks: int  # submitted so far
    lanes: list[Lane] = field(default_factory=list)
    roomy_lanes: list[Lane] = field(default_factory=list)
    boundaries: list[float] = field(default_factory=list)
    end: float = 0
    problem: str | None = None
    cpu_share: float | None = None

    @property
    def done(self) -> int:
        return sum(run.tasks for run in self.runs)

    @property
    def verdict(self) -> Verdict:
        return judge(self.runs, self.cpu_share)

    @property
    def progress(self) -> Progress | None:
        each_s = sum(run.wall_s for run in self.runs) / self.done if self.done else None
        return Progress(self.done, self.tasks, each_s) if self.tasks else None


@dataclass(frozen=True, kw_only=True)
class DtsSnapshot(JobSnapshot):
    shown: Shown | None
    points: list[Point]
    are_measured: bool  # against a run on one rank, rather than against summed task time
    progress: Progress | None


class DtsMonitor(JobMonitor):
    def __init__(self, job: Job, chosen: int | None = None) -> None:
        """`chosen` is the number of a launch. Without one it follows the latest."""
        super().__init__(job)
        self._chosen = chosen
        self._trace: Trace | None = None
        self._scan: LogScan | None = None

    def poll(self) -> DtsSnapshot:
        snapshot = super().poll()
        if not (parser := part_of(self.parser, DtsParser)):
            parser, is_unread = self._read_again(snapshot.job)
            snapshot = replace(
                snapshot, is_behind=snapshot.is_behind or is_unread, tables=parser.tables()
            )
        launches = parser.launches
        number = min(len(launches) - 1, len(launches) if self._chosen is None else self._chosen)
        is_behind = bool(launches) and self._follow(launches[number])
        if self._trace and not (is_behind or snapshot.job.is_live or snapshot.job.is_only_a_log):
            self._trace.break_off()
        shown = self._shown(launches, number) if launches else None
        tasks_done = shown.progress if shown else None
        measured = scaling.measured(launches, parser.sweep)
        are_measured = any(point.speedup for point in measured)
        return DtsSnapshot(
            **vars(replace(snapshot, is_behind=snapshot.is_behind or is_behind)),
            shown=shown,
            points=measured if are_measured else scaling.summed(launches),
            are_measured=are_measured,
            progress=parser.progress or tasks_done,
        )

    def _read_again(self, job: Job) -> tuple[DtsParser, bool]:
        """The log of another kind of job is parsed only in that kind's format."""
        if not self._scan or self._scan.path != job.log:
            self._scan = LogScan(job.log, DtsParser, remember=False)
        is_behind = False
        with suppress(UserError):  # whoever shows the log says why it cannot be read
            is_behind = self._scan.advance(finished=not job.is_live, limit=_PIECE)
        assert isinstance(self._scan.parser, DtsParser)
        return self._scan.parser, is_behind

    def _follow(self, launch: Launch) -> bool:
        if not launch.events:
            self._trace = None
        elif not self._trace or self._trace.folder != Path(launch.events):
            self._trace = Trace(Path(launch.events))
        return bool(self._trace and self._trace.advance())

    def _shown(self, launches: list[Launch], number: int) -> Shown | None:
        launch, trace = launches[number], self._trace
        place, summaries = (number, len(launches)), launch.own_runs
        logged = [run.figures for run in summaries]
        if trace and (run := trace.latest):
            # A finished run is judged by its summary, so that the pane and the report agree.
            runs = [*logged, *trace.figures()[len(logged) :]]
            return Shown(
                *place,
                run.world_size,
                run.mode,
                runs,
                trace.speedup(),
                summaries,
                tasks=max(trace.tasks, sum(each.tasks for each in runs)),
                lanes=trace.lanes(with_room=False),
                roomy_lanes=trace.lanes(with_room=True),
                boundaries=trace.boundaries,
                end=trace.end,
                problem=trace.problem,
                cpu_share=launch.cpu_share,
            )
        if not summaries:
            return None
        mode = next((s.mode for s in summaries if s.speedup is not None), summaries[0].mode)
        return Shown(
            *place,
            summaries[0].world_size,
            mode,
            logged,
            scaling.by_run(launch),
            summaries,
            tasks=sum(each.tasks for each in summaries),
            problem=(trace.problem or f"{trace.folder} has no events") if trace else None,
            cpu_share=launch.cpu_share,
        )


class LogSearch:
    """For the scheduler's lines in a log that is being watched, however far back they are."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def advance(self) -> bool:
        """Whether the next piece has one."""
        with suppress(UserError, OSError), open_log(self._path) as log:
            start = max(0, self._offset - max(map(len, OWN_LINES)))
            start = start if self._offset <= log.size else 0
            piece = log.read(start, _PIECE)
            self._offset = start + len(piece)
            return any(keyword in piece for keyword in OWN_LINES)
        return False


def uses_the_scheduler(job: Job) -> bool:
    """A glance, for a job of another kind: it has event files, or a summary near its log's end."""
    with suppress(UserError, OSError):
        if job.own_folder and (job.folder.path / "dts").is_dir():
            return True
        with open_log(job.log) as log:
            end = log.read(max(0, log.size - _PEEK), _PEEK)
        return any(keyword in end for keyword in OWN_LINES)
    return False
