"""Each layer's balance over a run of any length, in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import median
from typing import NamedTuple

Counts = Mapping[int, Sequence[int]]  # by layer, counted from 1, and then by expert
MOST_LAYERS, MOST_EXPERTS = 1024, 16_384
_KEPT, _RECENT = 1024, 256  # readings of a layer; the recent ones are never thinned


class Reading(NamedTuple):
    step: int
    value: float


@dataclass
class Measure:
    """One figure of each layer."""

    layers: dict[int, list[Reading]] = field(default_factory=dict)

    def add(self, step: int, layer: int, value: float) -> None:
        if not (math.isfinite(value) and 0 < layer <= MOST_LAYERS):
            return
        readings = self.layers.setdefault(layer, [])
        while readings and readings[-1].step >= step:  # a restart went over them again
            readings.pop()
        readings.append(Reading(step, value))
        if len(readings) > _KEPT:
            readings[:-_RECENT] = _evenly(readings[:-_RECENT], (_KEPT - _RECENT) // 2)

    def latest(self, layer: int) -> float | None:
        return self.layers[layer][-1].value if layer in self.layers else None

    @cached_property
    def medians(self) -> list[Reading]:
        """Over the layers, at each step that most of them have. It is for a copy."""
        by_step: dict[int, list[float]] = defaultdict(list)
        for step, value in chain(*self.layers.values()):
            by_step[step].append(value)
        shared = (step for step in sorted(by_step) if 2 * len(by_step[step]) > len(self.layers))
        return [Reading(step, median(by_step[step])) for step in shared]

    def copy(self) -> "Measure":
        return Measure({layer: [*readings] for layer, readings in sorted(self.layers.items())})


@dataclass
class Balance:
    step: int = 0  # of `tokens`
    tokens: dict[int, Sequence[int]] = field(default_factory=dict)
    max_violation: Measure = field(default_factory=Measure)
    dead_experts: Measure = field(default_factory=Measure)
    aux_loss: Measure = field(default_factory=Measure)

    def count(self, step: int, tokens: Counts) -> None:
        for layer, counts in tokens.items():
            if any(counts) and len(counts) <= MOST_EXPERTS and 0 < layer <= MOST_LAYERS:
                self.step, self.tokens[layer] = step, counts
                self.max_violation.add(step, layer, max_violation(counts))
                self.dead_experts.add(step, layer, counts.count(0))


def max_violation(counts: Sequence[int]) -> float:
    """The busiest expert's load over the mean, less 1."""
    return max(counts) * len(counts) / sum(counts) - 1


def _evenly(readings: list[Reading], count: int) -> list[Reading]:
    first, width = readings[0].step, (readings[-1].step - readings[0].step) / count
    return [*{(each.step - first) // width: each for each in reversed(readings)}.values()][::-1]
