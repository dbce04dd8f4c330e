"""Fits three scales to the latencies of a load test."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from engines.serving.estimate import Estimate
from engines.serving.traffic import Traffic
from engines.serving.tuning import UNSCALED, Scales

_TOGETHER = 0.02  # draws the scales towards each other, where the points cannot tell them apart
_TTFT_WEIGHT = 0.5
_MOST_TRIALS = 600


class Sample(NamedTuple):
    estimate: Estimate
    traffic: Traffic
    ttft_s: float
    tpot_s: float


def fit(samples: Sequence[Sample]) -> Scales:
    """A pattern search on the logarithms, from the one scale that fits best."""

    def scales_of(logs: Sequence[float]) -> Scales:
        return Scales(*(math.exp(max(-20, min(20, each))) for each in logs))

    def cost(logs: Sequence[float]) -> float:
        ratios = _ratios(samples, scales_of(logs))
        misses = (
            _TTFT_WEIGHT * math.log(first) ** 2 + math.log(each) ** 2 for first, each in ratios
        )
        return statistics.fmean(misses) + _TOGETHER * statistics.pvariance(logs)

    start = -statistics.fmean(math.log(each) for _, each in _ratios(samples, UNSCALED))
    logs, step, trials = [start] * len(UNSCALED), 1.0, 0
    least = cost(logs)
    while step > 0.01 and trials < _MOST_TRIALS:
        moves = [
            [each + sign * step * (place == moved) for place, each in enumerate(logs)]
            for moved in range(len(logs))
            for sign in (1, -1)
        ]
        trials += len(moves)
        found, best = min((cost(move), move) for move in moves)
        least, logs, step = (found, best, step) if found < least else (least, logs, step / 2)
    return scales_of(logs)


def median_error(samples: Sequence[Sample], scales: Scales = UNSCALED) -> float:
    return statistics.median(abs(ratio - 1) for pair in _ratios(samples, scales) for ratio in pair)


def _ratios(samples: Sequence[Sample], scales: Scales) -> list[tuple[float, float]]:
    """Predicted over measured."""
    scaled = {id(each.estimate): replace(each.estimate, scales=scales) for each in samples}
    found = ((scaled[id(each.estimate)].latency(each.traffic), each) for each in samples)
    return [(ours.ttft_s / each.ttft_s, ours.tpot_s / each.tpot_s) for ours, each in found]
