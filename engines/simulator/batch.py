"""A global batch and a learning rate for a run that has none.

Both follow the scaling laws of DeepSeek LLM (arXiv 2401.02954), in the run's FLOPs.
"""

import math

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import flops_per_token

_TOKENS_PER_PARAMETER = 20  # if there is no budget
_HIGHEST_RATE = 3e-3  # the law was not fitted to tiny runs


def _flops(run: MegatronConfig, tokens: float | None) -> float:
    return flops_per_token(run) * (tokens or _TOKENS_PER_PARAMETER * parameters.total(run))


def global_batch(run: MegatronConfig, tokens: float | None, gpus: int) -> int:
    """Two or more sequences for each GPU, and a power of two, so that any layout divides it."""
    sequences = 0.292 * _flops(run, tokens) ** 0.3271 / run.sequence
    return gpus << max(round(math.log2(sequences / gpus)), 1)


def learning_rate(run: MegatronConfig, tokens: float) -> float:
    return float(f"{min(0.3118 * _flops(run, tokens) ** -0.125, _HIGHEST_RATE):.1e}")
