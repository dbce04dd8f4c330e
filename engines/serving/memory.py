"""Weights and cache on the tightest GPU, as vLLM counts them at start-up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from engines.serving.deployment import Deployment
from engines.serving.shard import Kept, Stage
from engines.serving.storage import ServedModel
from engines.serving.tuning import MEMORY, MemoryTuning

GIB = 2**30
_DRIVER_GIB = 0.45  # of what nvidia-smi shows, CUDA does not


class Memory(NamedTuple):
    """Bytes on one GPU. Counts are for one DP engine, as each prints its own."""

    usable: float
    weights: float
    overhead: float  # activations, CUDA graphs, and what lies outside PyTorch
    cache: float
    request: float  # the cache of one request of the longest length
    tokens: int
    max_concurrency: float  # of such requests
    stage: Stage  # the one with least room

    @property
    def fits(self) -> bool:
        return self.max_concurrency >= 1

    def requests_of(self, tokens: float, deployment: Deployment) -> float:
        """How many of this length the cache holds while they decode."""
        return self.cache / request_bytes(self.stage.kept, tokens, deployment, at_peak=False)


def usable_bytes(gpu_gib: float, share: float) -> float:
    return max(0, gpu_gib - _DRIVER_GIB) * share * GIB


def of(
    served: ServedModel,
    deployment: Deployment,
    stages: Sequence[Stage],
    gpu_gib: float,
    tuning: MemoryTuning = MEMORY,
) -> Memory:
    usable = usable_bytes(gpu_gib, deployment.share)
    each = [_of_stage(served, deployment, stage, usable, tuning) for stage in stages]
    tightest = min(each, key=lambda memory: (memory.max_concurrency, -memory.weights))
    return tightest._replace(weights=max(memory.weights for memory in each))


def request_bytes(
    kept: Sequence[Kept], tokens: float, deployment: Deployment, *, at_peak: bool = True
) -> float:
    """At its peak, a window also holds the tokens being prefilled, and a state has copies."""
    block, in_flight = deployment.block_tokens, deployment.tokens_in_flight * at_peak
    if states := [each.state for each in kept if each.state]:
        # A block is made as large as a state, so that both kinds of layer can share pages.
        per_token = max(each.per_token for each in kept)
        block = max(block, 16 * math.ceil(max(states) / per_token / 16)) if per_token else block
    whole, size = math.ceil(tokens / block) * block, 0.0
    for each in kept:
        held = min(whole, each.window + in_flight + block) if each.window else whole
        growing = each.per_token * held + each.per_past_token * whole
        size += each.layers * (growing + each.state * (1 + each.copies * at_peak))
    return max(size, 1)


def longest_request(memory: Memory, deployment: Deployment) -> int:
    """That the cache holds, in whole blocks."""
    block = deployment.block_tokens
    fewest, most = 0, deployment.max_length // block
    while fewest < most:
        blocks = (fewest + most + 1) // 2
        size = request_bytes(memory.stage.kept, blocks * block, deployment)
        fewest, most = (blocks, most) if size <= memory.cache else (fewest, blocks - 1)
    return fewest * block


def _of_stage(
    served: ServedModel, deployment: Deployment, stage: Stage, usable: float, tuning: MemoryTuning
) -> Memory:
    weights = max(0, stage.weight_bytes - deployment.offloaded_gib * GIB)
    overhead, block = _overhead(served, deployment, stage, tuning), deployment.block_tokens
    cache = room = max(0, usable - weights - overhead)
    page = max((each.per_token + each.per_past_token for each in stage.kept), default=0)
    if deployment.cache_blocks:
        full = sum(each.layers for each in stage.kept if each.per_token and not each.window)
        cache = deployment.cache_blocks * block * deployment.dcp * page * (full or stage.layers)
    elif deployment.cache_bytes:
        cache = deployment.cache_bytes
    if deployment.cache_bytes:  # which sets the share aside
        usable /= deployment.share
        room = usable - weights - overhead
    cache = cache if cache <= room else 0
    length = deployment.max_length
    request = request_bytes(stage.kept, length, deployment)
    memory = Memory(usable, weights, overhead, cache, request, 0, cache / request, stage)
    if (
        deployment.fits_length
        and not memory.fits
        and (length := longest_request(memory, deployment))
    ):
        request = request_bytes(stage.kept, length, deployment)
    tokens = cache / request * length
    if deployment.version < (0, 21) and page:  # it counted every layer as full attention
        uniform = len({(each.window, bool(each.state)) for each in stage.kept}) == 1
        tokens = tokens if uniform else cache / page / sum(each.layers for each in stage.kept)
    return memory._replace(request=request, tokens=int(tokens), max_concurrency=cache / request)


def _overhead(
    served: ServedModel, deployment: Deployment, stage: Stage, tuning: MemoryTuning
) -> float:
    model, version = served.model, deployment.version
    copies = tuning.logit_copies if version >= (0, 17) else tuning.old_logit_copies
    logits = deployment.max_sequences * model.vocabulary * 4 * copies * bool(stage.head_bytes)
    hidden = deployment.batched_tokens * model.hidden * deployment.element_bytes
    others = tuning.context_gib + tuning.collectives_gib * (deployment.gpus > 1)
    others += tuning.graphs_gib * (version >= (0, 21) and not deployment.is_eager)
    return max(logits, hidden * tuning.hidden_copies) + others * GIB
