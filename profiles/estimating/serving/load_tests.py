"""A load test's points beside their limits and the estimate, and the calibration that they give."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.formats.registry import part_of
from engines.logs.parser import LogParser
from engines.serving import calibration
from engines.serving.calibration import Sample
from engines.serving.search import Limits
from engines.serving.traffic import Latency, Traffic
from engines.vllm.log_parser import VllmParser
from engines.vllm.results import Result
from profiles.core.profile import Profile, profile_of
from profiles.core.registry import VLLM
from profiles.estimating.serving import calibrations, cases
from profiles.estimating.serving.cases import Case
from profiles.kinds.vllm import monitoring
from profiles.kinds.vllm.monitoring import VllmMonitor, VllmSnapshot
from profiles.kinds.vllm.spec import LoadTable, VllmSpec


@dataclass(frozen=True)
class LoadSummary:
    measured: list[Result]
    statistic: str
    limits: Limits
    gpu: str | None = None  # that the estimates are for
    estimates: dict[tuple[Any, ...], Latency] = field(default_factory=dict)  # by a result's place

    @property
    def has_limits(self) -> bool:
        return any(self.limits)

    @property
    def limits_text(self) -> str:
        named = zip(("TTFT", "TPOT"), self.limits, strict=True)
        return f"{self.statistic} " + ", ".join(f"{name} {ms:g} ms" for name, ms in named if ms)

    def is_within(self, result: Result) -> bool:
        """A latency that has a limit, and was not printed, is not."""
        first, each = (result.latency(self.statistic, name) for name in ("ttft", "tpot"))
        return self.limits.allow(*(float("inf") if ms is None else ms for ms in (first, each)))

    @cached_property
    def best(self) -> dict[tuple[Any, ...], Result]:
        """For each pair of lengths, the point with the most users that is within the limits."""
        within = sorted(filter(self.is_within, self.measured), key=lambda each: each.batch or 0)
        return {result.place[3:]: result for result in within}


@dataclass(frozen=True, kw_only=True)
class LoadSnapshot(VllmSnapshot):
    load: LoadSummary


class LoadMonitor(VllmMonitor):
    """As its parent, for a job that is no load test."""

    _subject: tuple[LoadTable, Case | None] | None = None

    def poll(self) -> VllmSnapshot:
        snapshot = super().poll()
        if not any(result.served for result in snapshot.results):
            return snapshot
        self._subject = self._subject or _subject_of(snapshot.job)
        return LoadSnapshot(**vars(snapshot), load=_summary(*self._subject, snapshot.results))


def is_one(job: Job) -> bool:
    if job.is_only_a_log or not (job.record and job.record.kind == VLLM.name):
        return False
    with suppress(UserError):
        return _spec(profile_of(job)).mode == "load"
    return False


def tables(job: Job, parser: LogParser) -> dict[str, list[dict[str, Any]]]:
    """What `moetui report` says beside the points."""
    own = part_of(parser, VllmParser)
    load = _summary(*_subject_of(job), own.results if own else [])
    summary = [
        {
            "prompt": lengths[0],
            "completion": lengths[1],
            "limits": load.limits_text,
            "concurrency": best and best.batch,
            "output_tokens_per_s": best and best.output_tokens_per_s,
        }
        for lengths in dict.fromkeys(result.place[3:] for result in load.measured)
        for best in [load.best.get(lengths)] * load.has_limits
    ]
    estimates = [
        {
            "concurrency": result.batch,
            "prompt": result.prompt,
            "completion": result.completion,
            "gpu": load.gpu,
            "output_tokens_per_s": found.output_tokens_per_s,
            "ttft_ms": found.ttft_s * 1000,
            "measured_ttft_ms": result.latency("mean", "ttft"),
            "tpot_ms": found.tpot_s * 1000,
            "measured_tpot_ms": result.latency("mean", "tpot"),
        }
        for result in load.measured
        if (found := load.estimates.get(result.place))
    ]
    return {"load_summary": summary, "load_estimate": estimates}


def calibrate(
    jobs: Sequence[Job], gpu: str | None, name: str, *, may_replace: bool = False
) -> tuple[calibrations.Stored, Path]:
    samples: list[Sample] = []
    for job in jobs:
        if not is_one(job):
            raise UserError(f'{job.name} is not a load test: run its profile with mode = "load"')
        (case,) = cases.of(_uncalibrated(profile_of(job)), gpu)
        case.require_speed()
        for result in _measured(monitoring.whole(job).results):
            ttft_ms, tpot_ms = (result.latency("mean", each) for each in ("ttft", "tpot"))
            if (traffic := _traffic(result)) and ttft_ms and tpot_ms:
                samples.append(Sample(case.estimate, traffic, ttft_ms / 1000, tpot_ms / 1000))
    if not samples:
        raise UserError("no point of the load test has been measured")
    if len(gpus := {sample.estimate.gpu.name for sample in samples}) > 1:
        raise UserError(f"the jobs are of {' and '.join(sorted(gpus))}: --gpu says which they had")
    scales = calibration.fit(samples)
    stored = calibrations.Stored(
        gpu=gpus.pop(),
        **scales._asdict(),
        families=sorted({sample.estimate.served.model.family for sample in samples}),
        points=len(samples),
        error_before=calibration.median_error(samples),
        error_after=calibration.median_error(samples, scales),
    )
    return stored, calibrations.save(name, stored, may_replace=may_replace)


def _spec(profile: Profile) -> VllmSpec:
    return cast("VllmSpec", profile.spec())


def _uncalibrated(profile: Profile) -> Profile:
    values = {key: v for key, v in profile.values.items() if key != ("simulator", "calibration")}
    return replace(profile, values=values)


def _subject_of(job: Job) -> tuple[LoadTable, Case | None]:
    """A log that is not of our job has neither limits nor an estimate."""
    if not is_one(job):
        return LoadTable(statistic="p99"), None
    profile = profile_of(job)
    with suppress(UserError):
        (case,) = cases.of(profile, may_download=False)
        return case.spec.load, case if case.knows_speed and case.estimate.memory.fits else None
    return _spec(profile).load, None


def _measured(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.served and result.state == "succeeded"]


def _traffic(result: Result) -> Traffic | None:
    """With the lengths that were really sent, which a data set decides."""
    served, users = result.served, result.batch
    names = ("requests", "input_tokens", "output_tokens")
    requests, prompts, outputs = (served.count(name) if served else None for name in names)
    if not (users and requests and prompts and outputs):
        return None
    lengths = (max(1, round(tokens / requests)) for tokens in (prompts, outputs))
    return Traffic(next(lengths), next(lengths), users, max(1, round(requests / users)))


def _summary(table: LoadTable, case: Case | None, results: Sequence[Result]) -> LoadSummary:
    load = LoadSummary(_measured(results), table.statistic, Limits(table.ttft_ms, table.tpot_ms))
    if case is None:
        return load
    loads = {result.place: _traffic(result) for result in load.measured}
    estimates = {place: case.estimate.latency(each) for place, each in loads.items() if each}
    return replace(load, gpu=case.estimate.gpu.name, estimates=estimates)
