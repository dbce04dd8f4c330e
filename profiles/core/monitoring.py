"""Polls jobs. Each poll reads files, so a front end takes it off its own thread."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from engines.errors import UserError
from engines.jobs import lookup
from engines.jobs.job import Job
from engines.jobs.slurm import node_use
from engines.jobs.slurm.node_use import NodeUse
from engines.jobs.usage import ProcessUse, UsageSampler
from engines.logs.diagnosis import log_tail
from engines.logs.diagnosis.failure import Failure
from engines.logs.io.file import last_written
from engines.logs.metrics import drift
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Chart, ExpertLoad
from engines.logs.metrics.curve import Curve
from engines.logs.parser import LogParser
from engines.logs.scan import LogScan
from profiles.core import outputs, run_files
from profiles.core.routing import Routing, RoutingReader

_PIECE = 4 << 20
# The plots of a huge log fill in as it is read, but drawing them must not take most of the time.
_FIRST_POLL_S, _LONGEST_POLL_S = 0.1, 1.0
_LOG_ARRIVES_S = 90
_MANY_FILES_EVERY_S = 10
_NODES_EVERY_S = 3  # there is a file for each node


@dataclass(frozen=True)
class JobSnapshot:
    job: Job
    charts: list[Chart]
    expert_load: ExpertLoad | None
    failure: Failure | None
    is_behind: bool  # there is more of the log to read
    share_read: float = 1
    newly_read: int = 0  # bytes
    segments: int = 1
    processes: list[ProcessUse] = field(default_factory=list)
    nodes: list[NodeUse] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # as `report` has them
    routing: Routing = field(default_factory=Routing)
    checkpoints: list[int] = field(default_factory=list)  # steps
    restarts: list[int] = field(default_factory=list)

    @property
    def is_final(self) -> bool:
        """A Slurm job may yet be requeued, and the end of its log may reach NFS after its end."""
        job = self.job
        if job.slurm_id is None:
            return not job.is_live
        return job.is_settled and time.time() - (job.ended or 0) > _LOG_ARRIVES_S


class JobMonitor:
    """Follows one job. Its charts begin with those of the jobs that it continues."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._segments: list[tuple[Job, LogScan]] = []
        self._read_to_the_end: set[str] = set()
        self._poll_s = _FIRST_POLL_S
        self._routing = RoutingReader()
        self._usage = UsageSampler(job.own_folder) if job.own_folder else None
        self._nodes: tuple[float, list[NodeUse]] = (-_NODES_EVERY_S, [])
        self._known: tuple[float, Failure | None] | None = None  # and when it was looked for

    @property
    def parser(self) -> LogParser:
        """Of the job's own log, as the last poll left it. The next poll changes it."""
        return self._segments[-1][1].parser

    def poll(self) -> JobSnapshot:
        if not self._segments:
            self._segments = [(j, outputs.of_job(j).scan()) for j in lookup.segments(self._job)]
        before = self._segments[-1][1].offset
        deadline, numbers = time.monotonic() + self._poll_s, range(len(self._segments))
        is_behind = any(self._read_on(number, deadline) for number in reversed(numbers))
        self._poll_s = min(3 * self._poll_s, _LONGEST_POLL_S)
        job, scan = self._segments[-1]
        source = outputs.of_job(job)
        failure = self._early_failure(source) if is_behind else self._failure(source, scan)
        charts = _joined([each.parser.charts for _, each in self._segments])
        routing = Routing() if is_behind else self._routing.poll(job, scan.parser, self._poll_s)
        trends = [] if is_behind else [*routing.alerts, *drift.alerts(charts)]
        return JobSnapshot(
            job=job,
            charts=charts,
            expert_load=scan.parser.expert_load,
            failure=failure,
            is_behind=is_behind or routing.is_behind,
            share_read=scan.share,
            newly_read=scan.offset - before,
            segments=len(self._segments),
            processes=self._usage.sample() if self._usage and job.runs_here else [],
            nodes=self._node_use(job),
            alerts=source.alerts(scan, failure) + trends,
            routing=routing,
            tables=scan.parser.tables(),
            checkpoints=[n for _, s in self._segments for n in s.parser.timing.checkpoint.seen_at],
            restarts=[n for _, each in self._segments for n in each.parser.timing.restarts],
        )

    def _early_failure(self, source: outputs.Output) -> Failure | None:
        """From the end of a large log, while the rest is read."""
        job = source.job
        if self._known is None and (job is None or job.state in ("failed", "lost")):
            with suppress(UserError):
                self._known = -_MANY_FILES_EVERY_S, log_tail.early_failure(source.log)
        return self._known[1] if self._known else None

    def _failure(self, source: outputs.Output, scan: LogScan) -> Failure | None:
        is_costly = len(source.others) > run_files.FEW
        if not (
            is_costly and self._known and time.monotonic() - self._known[0] < _MANY_FILES_EVERY_S
        ):
            failure = source.failure(scan)
            self._known = time.monotonic(), failure
        return self._known[1]

    def _read_on(self, number: int, deadline: float) -> bool:
        job, scan = self._segments[number]
        if job.id in self._read_to_the_end:
            return False
        job, is_behind = lookup.refreshed(job), False
        if job.log != scan.path:  # its script has opened a log of its own
            scan = outputs.of_job(job).scan()
        self._segments[number] = job, scan
        with suppress(UserError):  # whoever shows the log says why it cannot be read
            finished = _is_whole(job)
            while scan.advance(finished=finished, limit=_PIECE):
                if is_behind := time.monotonic() > deadline:
                    break
        if job.is_settled and not is_behind and number < len(self._segments) - 1:
            self._read_to_the_end.add(job.id)
        return is_behind

    def _node_use(self, job: Job) -> list[NodeUse]:
        if not (job.own_folder and job.slurm_id and job.started):
            return []
        if time.monotonic() - self._nodes[0] >= _NODES_EVERY_S:
            self._nodes = time.monotonic(), node_use.read(job.folder.path, since=job.started)
        return self._nodes[1]


def _is_whole(job: Job) -> bool:
    """Whether a last line with no line break is complete."""
    with suppress(OSError):
        if job.is_only_a_log:
            return time.time() - last_written(job.log) > _LOG_ARRIVES_S
    return not job.is_live


def whole(job: Job) -> JobSnapshot:
    """Once all of the log has been read."""
    monitor = JobMonitor(job)
    while (snapshot := monitor.poll()).is_behind:
        pass
    return snapshot


def _joined(segments: list[list[Chart]]) -> list[Chart]:
    """Copies. Where a later segment goes over steps again, its values count."""
    joined: dict[str, Chart] = {}
    for chart in (chart for charts in segments for chart in charts):
        curves = joined.setdefault(chart.name, Chart(chart.name, chart.title)).curves
        for label, curve in chart.curves.items():
            if curve.points:
                before = curves[label].points if label in curves else []
                curves[label] = Curve(
                    [*(p for p in before if p[0] < curve.points[0][0]), *curve.points]
                )
    return [*joined.values()]
