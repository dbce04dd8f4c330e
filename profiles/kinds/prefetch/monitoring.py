"""Polls a run and one of its traces. Each poll reads files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.formats.registry import part_of
from engines.logs.formats.sweep_marks import SweepParser
from engines.logs.metrics.charts import Chart, Progress
from engines.prefetch import results, trace_file
from engines.prefetch.log_parser import LoggedRun
from engines.prefetch.trace_file import TraceFile
from engines.spans import Lane
from profiles.core import outputs
from profiles.core.monitoring import JobMonitor, JobSnapshot
from profiles.core.registry import PREFETCH

_READ_PER_POLL = 1 << 20

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Point:
    label: str
    rows: Rows
    state: str = ""  # of a sweep's step
    trace: Path | None = None


@dataclass(frozen=True)
class TraceSnapshot:
    path: Path
    lanes: list[Lane]
    end: float
    boundaries: list[float]
    rows: Rows
    step_times: Chart
    notes: list[str]
    problem: str


@dataclass(frozen=True, kw_only=True)
class PrefetchSnapshot(JobSnapshot):
    points: list[Point] = field(default_factory=list)
    trace: TraceSnapshot | None = None
    progress: Progress | None = None


def as_trace(job: Job) -> Job:
    """A path that was taken for a log may be a trace."""
    if job.is_only_a_log and job.record and trace_file.is_one(job.log):
        return replace(job, record=job.record.model_copy(update={"kind": PREFETCH.name}))
    return job


def traces_of(source: outputs.Output) -> list[tuple[str, Path]]:
    """With their names. Raises UserError unless there is one, and all can be read."""
    scan = source.scan()
    scan.advance(finished=True)
    runs = [run for run in results.runs(source.log, scan.parser) if run.trace]
    if not runs:
        raise UserError(f"{source.log} is not a prefetch trace, and names none")
    traces = [(run.label or Path(run.trace or "").name, Path(run.trace or "")) for run in runs]
    for _, path in traces:
        TraceFile(path).read_whole()
    return traces


class PrefetchMonitor(JobMonitor):
    def __init__(self, job: Job, point: int | None = None) -> None:
        """With no `point`, it reads the trace of whichever is the newest."""
        super().__init__(job)
        self._point = point
        self._file: TraceFile | None = None

    def poll(self) -> PrefetchSnapshot:
        snapshot = super().poll()
        points = self._points(results.runs(snapshot.job.log, self.parser), snapshot.job)
        newest = next((point for point in reversed(points) if point.trace), None)
        wanted = (
            newest if self._point is None or self._point >= len(points) else points[self._point]
        )
        trace, is_behind = self._read(wanted.trace) if wanted and wanted.trace else (None, False)
        snapshot = replace(snapshot, is_behind=snapshot.is_behind or is_behind)
        return PrefetchSnapshot(
            **vars(snapshot), points=points, trace=trace, progress=self.parser.progress
        )

    def _points(self, runs: list[LoggedRun], job: Job) -> list[Point]:
        points = [
            Point(run.label, run.rows, "", Path(run.trace) if run.trace else None) for run in runs
        ]
        if not ((parser := part_of(self.parser, SweepParser)) and parser.sweep.steps and points):
            return points
        by_label = {point.label: point for point in points}
        return [
            replace(
                by_label.get(step.label) or Point(step.label, []),
                state="stopped" if step.state == "running" and not job.is_live else step.state,
            )
            for step in parser.sweep.steps.values()
        ]

    def _read(self, path: Path) -> tuple[TraceSnapshot, bool]:
        if self._file is None or self._file.path != path:
            self._file = TraceFile(path)
        problem, is_behind = "", False
        try:
            is_behind = self._file.advance(_READ_PER_POLL)
        except UserError as error:
            problem = str(error)
        analysis, lanes = self._file.analysis, self._file.lanes
        curves = {mode: totals.step_ms for mode, totals in sorted(analysis.modes.items())}
        times = Chart("History", "Step time, ms", {m: c for m, c in curves.items() if c.points})
        notes = [
            "older steps are summed but not drawn" * (not lanes.is_whole),
            f"{analysis.dropped:,} events were lost" * bool(analysis.dropped),
            analysis.note,
        ]
        snapshot = TraceSnapshot(
            path,
            lanes.lanes,
            lanes.end,
            [*lanes.boundaries],
            analysis.rows(),
            times.copy(),
            [*filter(None, notes)],
            problem,
        )
        return snapshot, is_behind
