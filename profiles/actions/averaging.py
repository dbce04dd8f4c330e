"""Runs' metrics over the same steps. One step's value is noisy, and runs end at different ones."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from engines.errors import UserError
from engines.jobs import lookup
from engines.jobs.job import Job
from engines.logs.formats import registry, rereading
from engines.logs.formats.steps import StepParser
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve, Point
from engines.logs.scan import LogScan
from profiles.core import outputs

_LOGGED_STEPS = 100  # at most, in a mean
_NEVER_THINNED = 8  # points; memory has so few, at the far end of the log
_SHARE = 0.2  # at most, of the steps that the runs share: the early ones say little of the end


@dataclass(frozen=True)
class Mean:
    first_step: int | None  # None if the runs share no step, so that each has its own last ones
    last_step: int | None
    values: list[float | None]  # for each job
    noises: list[float | None]  # standard errors


class _Run:
    def __init__(self, job: Job) -> None:
        self._segments: list[tuple[LogScan, StepParser]] = []
        self._read: dict[tuple[int, int], list[rereading.Values]] = {}
        for segment in lookup.segments(job):
            scan = outputs.of_job(segment).scan()
            with suppress(UserError):  # a queued job has no log
                scan.advance(finished=not segment.is_live or segment.is_only_a_log)
            if (trainer := registry.trainer_of(scan.parser)) and trainer.steps_seen:
                self._segments.append((scan, trainer))
        self.stride = max((each.timing.stride or 1 for _, each in self._segments), default=1)

    def values(self, title: str, curve: Curve, steps: tuple[int, int]) -> list[float]:
        first, last = steps
        if steps not in self._read and len(curve.points) > _NEVER_THINNED:
            self._read[steps] = [
                rereading.values_between(scan.path, scan.offset, trainer, first, last)
                for scan, trainer in self._segments
            ]
        read = self._read.get(steps, [])
        exact = {x: y for each in read for x, y in each.get(title, {}).items()}
        inside = sorted(exact.items()) or [p for p in curve.points if first <= p[0] <= last]
        return [y for _, y in inside] or [_between(curve.points, last)]


def means(jobs: Mapping[str, Job], overlays: Sequence[Chart]) -> dict[str, Mean]:
    """By the title of each overlay, whose curves have the jobs' labels."""
    runs = {label: _Run(job) for label, job in jobs.items()} if overlays else {}
    found = {}
    for chart in overlays:
        curves = _far_enough(chart.curves, jobs)
        stride = max(runs[label].stride for label in curves)
        shared = _last_steps([*curves.values()], stride)
        values, noises = {}, {}
        for label, curve in curves.items():
            if steps := shared or _last_steps([curve], stride):
                own = runs[label].values(chart.title, curve, steps)
                values[label], noises[label] = sum(own) / len(own), _standard_error(own)
        first, last = shared or (None, None)
        found[chart.title] = Mean(first, last, [*map(values.get, jobs)], [*map(noises.get, jobs)])
    return found


def _far_enough(curves: dict[str, Curve], jobs: Mapping[str, Job]) -> dict[str, Curve]:
    """A crash, or a run that has just begun, would have the rest judged by their first steps."""
    reached = {label: curve.points[-1][0] for label, curve in curves.items()}
    sound = [label for label in curves if jobs[label].state not in ("failed", "lost")]
    ended = [label for label in sound if jobs[label].is_only_a_log or not jobs[label].is_live]
    judges = ended if ended[1:] else sound
    least = min(reached[label] for label in judges) / 2 if judges[1:] else 0
    return {label: curve for label, curve in curves.items() if reached[label] >= least}


def _standard_error(values: list[float]) -> float | None:
    """From the changes between steps, so that the curve's slope does not count as noise."""
    changes = [after - before for before, after in pairwise(values)]
    if len(changes) < 2:
        return None
    slope = sum(changes) / len(changes)
    spread = math.hypot(*(change - slope for change in changes))
    return spread / math.sqrt(2 * (len(changes) - 1) * len(values))


def _last_steps(curves: Sequence[Curve], stride: int) -> tuple[int, int] | None:
    """A whole number of logging intervals, since each line is a mean over its own."""
    start = max(curve.points[0][0] for curve in curves)
    last = int(min(curve.points[-1][0] for curve in curves))
    if start > last:
        return None
    logged = max(1, min(_LOGGED_STEPS, int(_SHARE * (last - start + stride) / stride)))
    return max(1, last - logged * stride + 1) if last else 0, last


def _between(points: Sequence[Point], step: float) -> float:
    """For a curve with few points, such as validation's, that has none at these steps."""
    after = min(bisect(points, step, key=lambda point: point[0]), len(points) - 1)
    (x0, y0), (x1, y1) = points[max(0, after - 1)], points[after]
    return y0 if x0 == x1 else y0 + (y1 - y0) * (step - x0) / (x1 - x0)
