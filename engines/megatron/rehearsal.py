"""A launch made small enough for the built-in trainer, with its layout and routing kept."""

import math
import re

from engines.megatron import parameters
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.trainer import support

STEPS = 5
_HIDDEN, _HEAD_WIDTH, _SEQUENCE, _VOCABULARY, _MICRO_BATCH = 64, 16, 64, 128, 2
_WIDTH_PER_RANK = 32
_LEARNING_RATE = "3e-3"  # high enough for the loss to fall within those steps
_OF_A_LONG_RUN = """
    lr-decay-iters lr-warmup-iters lr-warmup-fraction lr-decay-style lr-wsd-decay-iters
    lr-wsd-decay-style min-lr exit-interval eval-interval log-memory-interval
    make-vocab-size-divisible-by save save-interval load exit-duration-in-mins exit-signal-handler
""".split()
_BYTES_PER_RANK = 450 << 20  # torch and Megatron, before any model
_BYTES_PER_PARAMETER = 20  # weights, master weights, gradients and Adam's two moments


def shrink(run: MegatronConfig) -> MegatronConfig:
    """Raises Undecided if the launch lacks a size, or its ranks do not divide."""
    small = support.as_trained(run)
    small = small.changed({key_of(flag): None for flag in _OF_A_LONG_RUN})
    sizes = {**_widths(run), **_batch(run, small), "train-iters": STEPS}
    sizes |= {"log-interval": 1, "eval-iters": 0, "vocab-size": _VOCABULARY}
    changes = {key_of(flag): str(size) for flag, size in sizes.items()}
    changes[key_of("lr")] = _LEARNING_RATE
    if run.layout_stages and run.mtp_num_layers:
        stages = "|".join(_abbreviated(stage.replace("m", "")) for stage in run.layout_stages)
        changes[key_of("pipeline-model-parallel-layout")] = stages
    return small.changed(changes)


def _widths(run: MegatronConfig) -> dict[str, int]:
    """Each is the smallest that still has to be split as the real one is."""
    tp = run.tp
    sequence = min(run.sequence, -(-_SEQUENCE // tp) * tp)
    sizes = {
        "hidden-size": min(run.hidden, _HIDDEN),
        "num-attention-heads": min(run.heads, 2 * tp),
        "kv-channels": _HEAD_WIDTH,
        "ffn-hidden-size": 2 * _WIDTH_PER_RANK * tp,
        "seq-length": sequence,
        "max-position-embeddings": sequence,
    }
    if run.group_query_attention:
        sizes["num-query-groups"] = tp  # the plain attention needs one on each rank
    if run.experts:
        sizes["moe-ffn-hidden-size"] = _WIDTH_PER_RANK * run.etp
    if run.moe_shared_expert_intermediate_size:
        sizes["moe-shared-expert-intermediate-size"] = _WIDTH_PER_RANK * tp
    return sizes


def _batch(run: MegatronConfig, small: MegatronConfig) -> dict[str, int]:
    """Enough microbatches to reach the schedule's steady state."""
    group = run.microbatch_group if run.vpp > 1 else run.pp
    microbatches = min(run.microbatches, 2 * max(group, 1))
    micro_batch = min(run.micro_batch, _MICRO_BATCH)
    return {
        "micro-batch-size": micro_batch,
        "global-batch-size": microbatches * micro_batch * small.dp,
    }


def _abbreviated(stage: str) -> str:
    return re.sub(r"t{4,}", lambda layers: f"t*{len(layers[0])}", stage)


def changes(run: MegatronConfig, small: MegatronConfig) -> list[str]:
    """What differs, a line for each new value and for each reason to leave flags out."""

    def shown(of: MegatronConfig, flag: str) -> str:
        return " ".join(map(str, of.given[flag])) if flag in of.given else "unset"

    lines = [
        f"--{flag} {shown(run, flag)} -> {shown(small, flag)}"
        for flag in small.given
        if run.given.get(flag) != small.given[flag]
    ]
    reasons = support.not_honoured(run, otherwise="not in the built-in trainer")
    left_out: dict[str, list[str]] = {}
    for flag in run.given:
        if flag not in small.given:
            reason = reasons.get(flag, "the run is a few small steps")
            left_out.setdefault(reason, []).append(f"--{flag}")
    return lines + [f"left out, {reason}: {' '.join(flags)}" for reason, flags in left_out.items()]


def memory_bytes(small: MegatronConfig) -> int:
    """An upper estimate: every replica holds the whole model."""
    replicas = max(small.dp, small.expert_dp)
    return small.ranks * _BYTES_PER_RANK + parameters.total(small) * replicas * _BYTES_PER_PARAMETER


def fewest_ranks(run: MegatronConfig) -> int:
    """With no data parallelism beyond what the experts need."""
    return math.lcm(run.tp * run.cp, run.etp * run.ep) * run.pp
