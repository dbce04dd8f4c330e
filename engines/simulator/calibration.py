"""Fits the time model to runs that the user has measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean

from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import estimate
from engines.simulator.scenario import Scales, Scenario

# How far a cluster's kernels, network and hosts may each be from those of the published runs,
# as standard deviations of a log.
_SPREADS = (0.1, 0.4, 0.4)
_NOISE = 0.005
# Among the published runs of one cluster, misses differ far more by model than they have in common.
_MODEL_OVER_CLUSTER = 3  # the ratio of their variances
_MOST_OF_A_MODEL = 0.3  # of a miss, as a log; the rest is the cluster's

Signature = tuple[int, int, int, int]


@dataclass(frozen=True)
class Measurement:
    run: MegatronConfig
    scenario: Scenario
    step_s: float

    def miss(self, scales: Scales) -> float:
        predicted = estimate(self.run, replace(self.scenario, scales=scales)).step_s
        return math.log(predicted / self.step_s)


@dataclass(frozen=True)
class Calibration:
    scales: Scales
    models: frozenset[Signature]  # that it has seen

    def knows(self, run: MegatronConfig) -> bool:
        return signature(run) in self.models

    def for_run(self, run: MegatronConfig) -> Scales:
        """Part of a miss belongs to the measured models, and does not carry over."""
        if self.knows(run):
            return self.scales

        def carried(scale: float) -> float:
            own = math.log(scale) * _MODEL_OVER_CLUSTER / (len(self.models) + _MODEL_OVER_CLUSTER)
            return scale / math.exp(min(max(own, -_MOST_OF_A_MODEL), _MOST_OF_A_MODEL))

        return Scales(*map(carried, self.scales))


def signature(run: MegatronConfig) -> Signature:
    """The same for a model that is cut to fewer layers."""
    return run.hidden, run.heads, run.experts, run.expert_ffn


def fit(measurements: Sequence[Measurement]) -> Calibration:
    """The least change that explains them. One run moves most what takes most of its time."""
    from engines.simulator.fitting import least_squares  # numpy, which an estimate does without

    def scales(logs: Sequence[float]) -> Scales:
        return Scales(*(math.exp(logs[0] + own) for own in logs[1:]))

    def residuals(logs: Sequence[float]) -> list[float]:
        return [each.miss(scales(logs)) / _NOISE for each in measurements]

    # A large miss is more likely to lie in everything than in one part.
    overall = 0.05 + 3 * mean(each.miss(Scales()) for each in measurements) ** 2
    logs = least_squares(residuals, [0.0] * 4, (overall, *_SPREADS))
    return Calibration(scales(logs), frozenset(signature(each.run) for each in measurements))
