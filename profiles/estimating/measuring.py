"""What a run really took, and calibrations made of that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.formats.megatron.parser import MegatronParser
from engines.logs.formats.registry import part_of
from engines.logs.parser import LogParser
from engines.simulator import calibration
from engines.simulator.estimate import estimate
from engines.simulator.scenario import Scales
from profiles.core import outputs
from profiles.core.profile import Profile, profile_of
from profiles.estimating import calibrations, cases
from profiles.estimating.calibrations import Sample, Stored

MAX_RUNS = 200
_FARTHEST = 10_000  # times the estimate, either way
_FARTHEST_TYPED = 10  # beyond this, a wrong unit is likelier than a slow cluster


@dataclass(frozen=True)
class Measured:
    name: str
    profile: Profile
    step_s: float
    is_certain: bool = True  # a log or `--force` vouches for the time


def profile_or_dump(job: Job) -> Profile:
    """Its own if it has one, and else the one that its log's dump of arguments gives."""
    if job.record and job.record.kind in cases.KINDS and job.own_folder:
        return profile_of(job)
    from profiles.kinds.train import log_dump

    (launch,) = log_dump.read(job.log).launches
    return Profile(launch.name, launch.values, {})


def steady_step_s(parser: LogParser) -> float | None:
    """The median of the last logged steps. The very first also compiles and allocates."""
    if (megatron := part_of(parser, MegatronParser)) is None:
        return None
    times = megatron.timing.step_times
    steady = times[1:] if megatron.steps_seen <= len(times) else times
    return median(steady) if steady else None


def of_job(job: Job) -> Measured:
    scan = outputs.of_job(job).scan()
    scan.advance(finished=True)
    name = str(job.log) if job.is_only_a_log else job.id
    step_s = steady_step_s(scan.parser)
    if step_s is None and scan.parser.timing.step_times:
        raise UserError(f"{name} logs only its first step, which also warms up: let it run longer")
    if step_s is None:
        raise UserError(f"{name} logs no step time; for a profile or script, give it with --step-s")
    try:
        return Measured(name, profile_or_dump(job), step_s)
    except UserError as error:
        raise UserError(f"{error}. Name its profile or script with --step-s {step_s:.4g}") from None


def calibrate(
    runs: Sequence[Measured], gpu: str | None, name: str, *, may_replace: bool = False
) -> tuple[Stored, Path]:
    calibrations.path_of(name)
    if not may_replace:
        calibrations.require_free(name)
    if len(runs) > MAX_RUNS:
        raise UserError(f"a calibration takes up to {MAX_RUNS} runs, not {len(runs)}")
    measurements = [_measurement(each, gpu) for each in runs]
    if len(gpus := sorted({each.scenario.gpu.name for each in measurements})) > 1:
        raise UserError(f"the runs are on {' and '.join(gpus)}: a calibration is for one GPU")
    fitted = calibration.fit(measurements)

    def predicted(each: calibration.Measurement, scales: Scales) -> float:
        return estimate(each.run, replace(each.scenario, scales=scales)).step_s

    samples = [
        Sample(
            name=run.name,
            measured_s=run.step_s,
            before_s=predicted(each, Scales()),
            after_s=predicted(each, fitted.scales),
        )
        for run, each in zip(runs, measurements, strict=True)
    ]
    scales = fitted.scales._asdict()
    stored = Stored(gpu=gpus[0], models=sorted(fitted.models), runs=samples, **scales)
    return stored, calibrations.save(name, stored, may_replace=may_replace)


def _measurement(run: Measured, gpu: str | None) -> calibration.Measurement:
    try:
        profile = run.profile.overridden([], ["simulator.calibration"])
        found = cases.of(profile, gpu).forecast().estimate
    except UserError as error:
        raise UserError(f"{run.name}: {error}") from None
    if not 1 / _FARTHEST < run.step_s / found.step_s < _FARTHEST:
        raise UserError(
            f"{run.name}: a step of {run.step_s:g} s is too far from the estimate of "
            f"{found.step_s:.3g} s to be of the same run"
        )
    if not (run.is_certain or 1 / _FARTHEST_TYPED < run.step_s / found.step_s < _FARTHEST_TYPED):
        raise UserError(
            f"{run.name}: a step of {run.step_s:g} s is {run.step_s / found.step_s:.3g} times the "
            f"estimate of {found.step_s:.3g} s. --step-s is in seconds, and Megatron logs "
            "milliseconds. If the time and the GPU are right, add --force"
        )
    return calibration.Measurement(found.run, found.scenario, run.step_s)
