"""Polls a sweep, a server or a folder of results. Each may read files or a socket."""

import os
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from engines.errors import UserError
from engines.jobs import external
from engines.jobs.job import Job
from engines.logs.formats.registry import part_of
from engines.logs.metrics.charts import Chart, Progress
from engines.masking import Masker
from engines.vllm import folders, metrics
from engines.vllm.log_parser import VllmParser
from engines.vllm.results import Result
from engines.vllm.serve_results import ServeFigures
from profiles.core import outputs
from profiles.core.monitoring import JobMonitor, JobSnapshot
from profiles.core.profile import profile_of
from profiles.core.registry import VLLM
from profiles.kinds.vllm.setting_checks import is_loopback
from profiles.kinds.vllm.spec import VllmSpec

_METRICS_EVERY_S = 2
_RETRY_EVERY_S = 10
_EVERY_ADDRESS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Server:
    address: str | None = None  # as a user on this machine would write it
    is_ready: bool = False
    since: str | None = None  # by the log's clock
    problem: str = ""  # why its metrics cannot be had


@dataclass(frozen=True, kw_only=True)
class VllmSnapshot(JobSnapshot):
    results: list[Result] = field(default_factory=list)
    progress: Progress | None = None  # in points
    folder: str | None = None
    server: Server | None = None


def find(reference: str) -> Job:
    return as_stored(outputs.find_job(reference))


def as_stored(job: Job) -> Job:
    """A path that was taken for a log may be a folder of results, or a result file."""
    if not (job.is_only_a_log and job.record and folders.holds_results(job.log)):
        return job
    folders.read(job.log)  # which says so if there are none
    job = external.of_log(Path(os.path.abspath(job.log)))  # noqa: PTH100
    assert job.record
    return replace(job, record=job.record.model_copy(update={"kind": VLLM.name}))


def is_stored(job: Job) -> bool:
    """Whether `as_stored` found result files."""
    return job.is_only_a_log and job.record is not None and job.record.kind == VLLM.name


def whole(job: Job) -> VllmSnapshot:
    """Once all of the log has been read."""
    monitor = VllmMonitor(job)
    while (snapshot := monitor.poll()).is_behind:
        pass
    return snapshot


class VllmMonitor(JobMonitor):
    def __init__(self, job: Job, history: metrics.History | None = None) -> None:
        """A server is asked for its metrics only if there is a `history` to keep them in."""
        super().__init__(job)
        self._history, self._problem, self._next_fetch = history, "", 0.0
        self._spec: VllmSpec | None = None
        self._mask: Masker | None = None
        self._stored: tuple[object, list[Result]] = (None, [])

    def poll(self) -> VllmSnapshot:
        if self._mask is None:
            self._mask, self._spec = outputs.of_job(self._job).masker(), _spec_of(self._job)
        if is_stored(self._job):
            return self._poll_files()
        snapshot, parser = super().poll(), part_of(self.parser, VllmParser)
        if parser is None:
            return VllmSnapshot(**vars(snapshot))
        mode = self._spec.mode if self._spec else None
        if mode == "serve" or (parser.address and mode != "load" and not parser.results):
            return self._poll_server(snapshot, parser)
        results = self._with_the_rest(self._masked(parser.results), snapshot.job)
        progress = _in_points(parser.progress, results) if parser.progress or self._spec else None
        folder = parser.sweep.folder
        return VllmSnapshot(**vars(snapshot), results=results, progress=progress, folder=folder)

    def _masked(self, results: list[Result]) -> list[Result]:
        mask = self._mask or str
        return [replace(r, cause=mask(r.cause)) if r.cause else r for r in results]

    def _with_the_rest(self, results: list[Result], job: Job) -> list[Result]:
        """The points that the log has not come to."""
        if not job.is_live:
            results = [replace(r, state="stopped") if r.state == "running" else r for r in results]
        spec, left = self._spec, Counter(result.place for result in results)
        for model in spec.active.values() if spec else ():
            for point in model.points(paired=bool(spec and spec.is_paired)):
                left[model.name, model.tp, *point] -= 1
                if left[model.name, model.tp, *point] < 0:
                    waiting = Result(model.name, model.tp, *point, state="waiting")
                    is_load = spec and spec.mode == "load"
                    results.append(replace(waiting, served=ServeFigures() if is_load else None))
        return results

    def _poll_files(self) -> VllmSnapshot:
        job = self._job
        try:
            if (version := folders.version(job.log)) != self._stored[0]:
                self._stored = version, self._masked(folders.read(job.log))
        except UserError as error:
            job = replace(job, problem=str(error))
        results = self._stored[1]
        return VllmSnapshot(job, [], None, None, False, results=results, folder=str(job.log))

    def _poll_server(self, snapshot: JobSnapshot, parser: VllmParser) -> VllmSnapshot:
        job, history, address = snapshot.job, self._history, parser.address
        is_asked = bool(address and history and job.own_folder and job.state == "running")
        if address and history and is_asked and time.monotonic() >= self._next_fetch:
            try:
                history.add(job.elapsed_s or 0, metrics.fetch(*_reachable(address, job)))
                self._problem = ""
            except UserError as error:
                self._problem = str(error)
            is_hopeless = self._problem and parser.is_ready and not history.load.charts
            self._next_fetch = time.monotonic() + (
                _RETRY_EVERY_S if is_hopeless else _METRICS_EVERY_S
            )
        answers = is_asked and not self._problem
        sampled = [chart.copy() for chart in history.load.charts] if history else []
        charts: dict[str, Chart] = {chart.name: chart for chart in sampled}
        charts |= {} if answers else {chart.name: chart for chart in snapshot.charts}
        server = Server(
            address and _as_seen_from_here(address, job),
            parser.is_ready or answers,
            parser.since,
            self._problem if is_asked else "",
        )
        return VllmSnapshot(**vars(replace(snapshot, charts=[*charts.values()])), server=server)


def _spec_of(job: Job) -> VllmSpec | None:
    with suppress(UserError):
        return spec if isinstance(spec := profile_of(job).spec(), VllmSpec) else None
    return None


def _in_points(steps: Progress | None, results: list[Result]) -> Progress:
    """A script that takes lists runs many points in one step."""
    done = sum(result.state in ("succeeded", "failed", "missing") for result in results)
    total = max(len(results), steps.total if steps else 0)
    point_s = steps.step_s * steps.total / total if steps and steps.step_s is not None else None
    return Progress(done, total, point_s)


def _as_seen_from_here(address: str, job: Job) -> str:
    host, port = _split(address)
    if host in _EVERY_ADDRESS and job.place:
        return f"{address.partition(':')[0]}://{job.place}:{port}"
    return address


def _reachable(address: str, job: Job) -> tuple[str, int]:
    """Raises UserError, since the same port on this machine's loopback is someone else's."""
    host, port = _split(address)
    is_here = job.runs_here or job.place == socket.gethostname().partition(".")[0]
    if is_loopback(host) and not is_here:
        raise UserError(f"it listens only on the loopback of {job.place or 'its node'}")
    if host in _EVERY_ADDRESS:
        return "localhost" if is_here else job.place, port
    return host, port


def _split(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(address)
        return parts.hostname or "", parts.port or 80
    return "", 0
