"""Fits the time model to runs that the user has measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engines.megatron.run import Run
from engines.simulator.estimate import estimate
from engines.simulator.fitting import least_squares
from engines.simulator.scenario import Scales, Scenario

# How far a cluster is expected to be from the published runs, as standard deviations of a log:
# in everything alike, and then in its kernels, its network and its hosts.
_PRIORS = (0.15, 0.08, 0.25, 0.25)
_NOISE = 0.01


@dataclass(frozen=True)
class Measurement:
    run: Run
    scenario: Scenario
    step_s: float


def fit(measurements: Sequence[Measurement]) -> Scales:
    """The least change that explains them. One run moves most what takes most of its time."""

    def scales(logs: Sequence[float]) -> Scales:
        kernels, network, host = (math.exp(logs[0] + own) for own in logs[1:])
        return Scales(kernels, network, host, len(measurements))

    def residuals(logs: Sequence[float]) -> list[float]:
        trial = scales(logs)
        times = (
            estimate(each.run, replace(each.scenario, scales=trial)).step_s / each.step_s
            for each in measurements
        )
        return [math.log(ratio) / _NOISE for ratio in times]

    return scales(least_squares(residuals, [0.0] * len(_PRIORS), _PRIORS))
