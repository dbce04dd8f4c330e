"""Guesses a layer's experts, by giving its router the input of an earlier layer's experts."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from engines.prefetch.workload.loading import Block

Scorer = Callable[[mx.array], mx.array]  # from tokens' hidden states to a score for each expert


def scorer(block: Block) -> Scorer | None:
    """Families name their routers differently, but each has one matrix with a row for an expert."""
    routers = [
        module
        for name, child in block.parent.children().items()
        if ("gate" in name or "router" in name)
        and "shared" not in name
        and hasattr(child, "modules")
        for module in child.modules()
    ]
    matrices = (module for module in routers if "weight" in module and module.weight.ndim == 2)
    router = next((module for module in matrices if len(module.weight) == block.experts), None)
    if router is None:
        return None
    # DeepSeek and its kin balance the load with a bias that only the choice of experts sees.
    held = (item for module in (block.parent, *routers) for item in module.items())
    balance = next((v for k, v in held if k in ("e_score_correction_bias", "expert_bias")), None)
    matrix = _matrix(router)
    mx.eval(matrix)

    def scores(hidden: mx.array) -> mx.array:
        logits = hidden @ matrix.T + router.get("bias", 0)
        return logits if balance is None else mx.sigmoid(logits) + balance

    # Where experts work in a narrower space than the router, their input is of no use to it.
    return scores if matrix.shape[1] == _inputs(block.switch) else None


def ranked(scores: mx.array, width: int) -> mx.array:
    """Each token's best guess comes first, then each token's second, and so on."""
    return mx.argsort(-scores.T, axis=0)[:width]


def _matrix(router: Any) -> mx.array:
    if "scales" not in router:
        return router.weight
    packing = router.group_size, router.bits, router.mode
    return mx.dequantize(router.weight, router.scales, router.get("biases"), *packing)


def _inputs(switch: Any) -> int:
    return int((switch.up_proj if "up_proj" in switch else switch.fc1).input_dims)
