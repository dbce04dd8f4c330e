"""Warnings about a run that has not failed, or not yet. Those about its loss are made here."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Literal

Step = tuple[int, float, int]  # an iteration, its loss, and the offset of its line

KEPT = 1000  # logged steps, after which a spike or NaN is old news
_LEVEL, _NOISE, _FEWEST = 10, 40, 6  # logged steps that each is judged by
_LEAST_RISE, _NOISES = 0.15, 8  # a spike exceeds both: a share of the loss, and its usual changes


@dataclass(frozen=True)
class Alert:
    kind: Literal["stall", "spike", "nan", "slowdown", "drift", "routing"]
    message: str
    offset: int | None  # of the line that it is about
    step: int | None = None  # where the plots mark it
    layer: int | None = None


@dataclass
class Losses:
    """The latest, unthinned."""

    latest: list[Step] = field(default_factory=list)

    def extend(self, iterations: list[int], losses: list[float], offsets: list[int]) -> None:
        self.latest += zip(iterations, losses, offsets, strict=True)
        del self.latest[:-KEPT]

    def alerts(self) -> list[Alert]:
        steps: list[Step] = []
        for step in self.latest:
            while steps and steps[-1][0] >= step[0]:  # a restart went over them again
                steps.pop()
            steps.append(step)
        return [alert for alert in (_nan(steps), _spike(steps)) if alert]


def _nan(latest: list[Step]) -> Alert | None:
    is_finite = [math.isfinite(loss) for _, loss, _ in latest]
    if all(is_finite):
        return None
    first = max(at for at, fine in enumerate(is_finite) if not fine)
    while first and not is_finite[first - 1]:
        first -= 1
    iteration, _, offset = latest[first]
    if is_finite[-1]:
        said = f"The loss was NaN at iteration {iteration}, and recovered"
        return Alert("nan", said, offset, iteration)
    return Alert("nan", f"The loss is NaN since iteration {iteration}", offset, iteration)


def _spike(latest: list[Step]) -> Alert | None:
    """The latest one, at its peak."""
    steps = [step for step in latest if math.isfinite(step[1])]
    losses = [loss for _, loss, _ in steps]
    for at in reversed(range(_FEWEST, len(losses))):
        before = losses[max(0, at - _LEVEL) : at]
        if losses[at] <= max(before):
            continue
        level = median(before)
        noise = median(abs(b - a) for a, b in pairwise(losses[max(0, at - _NOISE) : at]))
        # Few steps say little about the noise, and near zero any change is a large share.
        margin = max(_LEAST_RISE * max(level, 1), _NOISES * noise * max(1, 2 - at / _NOISE))
        if losses[at] > level + margin:
            iteration, peak, offset = steps[at]
            since = ", and recovered" if losses[-1] < level + margin / 2 else ""
            said = f"The loss jumped from {level:.3g} to {peak:.3g} at iteration {iteration}"
            return Alert("spike", said + since, offset, iteration)
    return None
