"""Speedup against the number of ranks, and against time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engines.dts.log_runs import Launch
from engines.dts.verdict import Limit, judge
from engines.logs.formats.sweep_marks import SweepLog
from engines.logs.metrics.curve import Curve


@dataclass(frozen=True)
class Point:
    ranks: int
    policy: str | None  # None on one rank
    wall_s: float
    speedup: float | None
    limit: Limit

    @property
    def row(self) -> dict[str, Any]:
        speedup = self.speedup and round(self.speedup, 4)
        efficiency = self.speedup and round(self.speedup / self.ranks, 4)
        wall_s = round(self.wall_s, 4)
        return vars(self) | {"wall_s": wall_s, "speedup": speedup, "efficiency": efficiency}


def measured(launches: Sequence[Launch], sweep: SweepLog) -> list[Point]:
    """The finished steps of a scaling run, against the time of its step on one rank."""
    finished = {step.start for step in sweep.steps.values() if step.state == "succeeded"}
    steps = [launch for launch in launches if launch.step in finished and launch.runs]
    serial_s = next((_wall_s(launch) for launch in steps if launch.world_size == 1), None)
    return [_point(launch, serial_s) for launch in steps]


def summed(launches: Sequence[Launch]) -> list[Point]:
    """Against each launch's own sum of task times, which flatters ranks that share cores."""
    return [
        _point(launch, sum(run.exec_s for run in launch.own_runs))
        for launch in launches
        if launch.runs
    ]


def by_run(launch: Launch) -> Curve:
    """From the summaries alone: each run's speedup, for as long as that run took."""
    curve, elapsed_s = Curve(), 0.0
    for run in launch.own_runs:
        if run.speedup is not None:
            curve.add(elapsed_s + run.wall_s / 100, run.speedup)
            curve.add(elapsed_s + run.wall_s, run.speedup)
        elapsed_s += run.wall_s
    return curve


def _wall_s(launch: Launch) -> float:
    return sum(run.wall_s for run in launch.own_runs)


def _point(launch: Launch, serial_s: float | None) -> Point:
    runs, wall_s = launch.own_runs, _wall_s(launch)
    policy = next((run.mode for run in runs if run.speedup is not None), None)
    speedup = serial_s / wall_s if serial_s and wall_s else None
    return Point(runs[0].world_size, policy, wall_s, speedup, judge(r.figures for r in runs).limit)
