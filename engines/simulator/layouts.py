"""The layouts that a search may try, each as changes to a launch's flags."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from engines.findings import Fix
from engines.megatron import balancing, parameters
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import DISPATCHER
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.pipeline import (
    EMBEDDING,
    FIRST,
    LAST,
    LAYOUT,
    LOSS,
    PER_RANK,
    PER_STAGE,
)
from engines.megatron.rules.rule import CP, EP, ETP, PP, TP, Change, divisors, without
from engines.simulator.features import is_as

MAX_PP, MAX_CP, MAX_TP, MAX_ETP = 128, 64, 16, 8
_MICRO_BATCHES = (1, 2, 3, 4, 8, 16, 32)
_VIRTUAL_STAGES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
_LEAST_TOKENS_UNDER_CP = 1024
_MOST_TOKENS = 1 << 16  # in a microbatch of several sequences: no kernel gains from more
_GROUP = "microbatch-group-size-per-virtual-pipeline-stage"
NO_RECOMPUTE = without(
    *"""
    recompute-granularity recompute-method recompute-num-layers recompute-modules
    recompute-activations moe-layer-recompute distribute-saved-activations
    """.split()
)
NO_EP_OVERLAP = without(OVERLAP, "delay-wgrad-compute", "ep-overlap-early-attn-memory-release")
_NO_GRAPHS = without("cuda-graph-impl", "cuda-graph-modules")


class Grid(NamedTuple):
    """All of a layout that decides what one layer costs."""

    tp: int = 1
    cp: int = 1
    ep: int = 1
    etp: int = 1
    micro_batch: int = 1
    overlaps: bool = False  # EP traffic with another microbatch


def as_fix(run: MegatronConfig, *changes: Change) -> Fix:
    """Later changes win. Those that would change nothing are left out."""
    merged = {flag: value for change in changes for flag, value in change.items()}
    return {
        key_of(flag): True if value is True else None if value is None else str(value)
        for flag, value in merged.items()
        if not is_as(run, flag, value)
    }


def grids(run: MegatronConfig, domain: int) -> Iterator[Grid]:
    gpus, is_local = run.ranks, run.transformer_impl == "local"
    sizes = sorted({*divisors(gpus)})
    doublings = [size for size in sizes if size.bit_count() == 1]
    widths = [run.heads, *[run.ffn] * any(kind.block == "dense" for kind in parameters.census(run))]
    if run.has_shared_experts:
        widths.append(run.moe_shared_expert_intermediate_size or 0)
    mixers = {kind.mixer for kind in parameters.census(run)}
    recurrences = [parameters.recurrence(run, name) for name in mixers & {*parameters.RECURRENT}]
    split_heads = math.gcd(*(math.gcd(each.heads, each.key_heads) for each in recurrences))
    if mixers & {*parameters.COMPRESSED}:
        split_heads = 1
    widest = min(max(domain, 8), MAX_TP, run.query_groups if is_local else MAX_TP)
    tps = [n for n in sizes if n <= widest and not any(width % n for width in widths)]
    tps = [n for n in tps if run.query_groups % n == 0 or n % run.query_groups == 0]
    longest = 1 if is_local else min(max(run.sequence // _LEAST_TOKENS_UNDER_CP, 1), MAX_CP)
    eps, etps = [1], [1]
    if run.has_moe_layers:
        eps = [n for n in sizes if run.experts % n == 0]
        most = min(MAX_ETP, widest) if run.disable_bias_linear else 1
        etps = [n for n in doublings if n <= most and run.expert_ffn % n == 0]
    for tp, cp in itertools.product(tps, [n for n in doublings if n <= longest]):
        if gpus % (tp * cp) or run.sequence % (tp * cp) or (cp > 1 and run.sequence % (2 * cp)):
            continue
        if split_heads % (tp * cp) or (cp > 1 and "sparse" in mixers):
            continue
        if cp > 1 and run.cp_comm_type[0] == "a2a" and run.query_groups % (tp * cp):
            continue
        for size, ep, etp in itertools.product(_MICRO_BATCHES, eps, etps):
            is_useful = size == 1 or size * run.sequence <= _MOST_TOKENS * cp
            if is_useful and run.global_batch % size == 0 and gpus % (ep * etp) == 0:
                yield Grid(tp, cp, ep, etp if run.has_moe_layers else tp, size)


def pipelines(run: MegatronConfig, grid: Grid) -> Iterator[tuple[int, int]]:
    """Each PP that goes with the grid, and the microbatches that it comes to."""
    gpus, deepest = run.ranks, min(run.layers + 2, MAX_PP)
    dense, experts = gpus // (grid.tp * grid.cp), gpus // (grid.ep * grid.etp)
    if run.use_torch_fsdp2 or run.cpu_offloading_num_layers > 0:
        deepest = 1
    for pp in range(1, min(deepest, dense, experts) + 1):
        if dense % pp == 0 and experts % pp == 0:
            microbatches, rest = divmod(run.global_batch, grid.micro_batch * dense // pp)
            if not rest:
                yield pp, microbatches


def virtual_stages(run: MegatronConfig, pp: int, microbatches: int) -> list[int]:
    if pp < 2 + run.no_overlap_p2p_communication or not _group(pp, microbatches):
        return [1]
    return [count for count in _VIRTUAL_STAGES if count * pp <= run.layers + 2]


def _group(pp: int, microbatches: int) -> int | None:
    """The interleaved schedule takes microbatches in groups of at least PP."""
    return next((size for size in range(pp, 2 * pp) if microbatches % size == 0), None)


def of_grid(run: MegatronConfig, grid: Grid) -> Change:
    """On one pipeline stage, and without the flags that the grid would make Megatron refuse."""
    has_experts = "num-experts" in run.given
    change: dict[str, str | float | bool | None] = {
        TP: grid.tp,
        CP: grid.cp,
        PP: 1,
        EP: grid.ep if has_experts else None,
        ETP: grid.etp if has_experts else None,
        "micro-batch-size": grid.micro_batch,
        "sequence-parallel": grid.tp > 1 or None,
        **without(FIRST, LAST, EMBEDDING, LOSS, LAYOUT, PER_RANK, PER_STAGE, _GROUP),
    }
    if "hierarchical-context-parallel-sizes" in run.given:
        change |= without("hierarchical-context-parallel-sizes", "cp-comm-type")
    if run.hybrid_stages:
        change |= balancing.of_pattern(run, "".join(run.hybrid_stages))
    if grid.tp == 1:
        change["tp-comm-overlap"] = None
    if grid.ep == 1:
        change |= NO_EP_OVERLAP
    if grid.ep * grid.etp == 1 and run.given.get(DISPATCHER) == ["flex"]:
        change[DISPATCHER] = "alltoall"
        change |= without("moe-enable-deepep", "moe-flex-dispatcher-backend")
    return change


def of_pipeline(pp: int, vpp: int, microbatches: int) -> Change:
    change: dict[str, str | float | bool | None] = {PP: pp}
    if vpp == 1:
        change |= without(
            "overlap-p2p-communication-warmup-flush", "overlap-param-gather-with-optimizer-step"
        )
        change |= NO_EP_OVERLAP if pp > 1 else without("defer-embedding-wgrad-compute")
    elif microbatches % pp:
        change[_GROUP] = _group(pp, microbatches)
    return change


def recomputes(run: MegatronConfig) -> list[Change]:
    """From none to all, each saving more memory and taking more time than the one before."""
    is_local = run.transformer_impl == "local"
    is_light = not (is_local or (run.fp8_format and run.fp8_recipe == "delayed"))
    has_moe = run.has_moe_layers
    has_dense = any(kind.block == "dense" for kind in parameters.census(run))
    steps = [
        ["core_attn"] * (is_local or run.attention_backend in ("unfused", "local")),
        ["layernorm", *["moe_act"] * run.grouped_gemm] * (is_light and has_moe),
        ["mla_up_proj"] * run.multi_latent_attention,
        ["mlp"] * (has_dense and (run.disable_bias_linear or not is_local)),
        ["moe"] * has_moe,
    ]
    none = NO_RECOMPUTE
    rungs = [none]
    for modules in itertools.accumulate(filter(None, steps)):
        rung = {**none, "recompute-granularity": "selective"}
        if "moe" in modules:
            modules = [module for module in modules if module != "moe_act"]
            rung |= {**NO_EP_OVERLAP, **_NO_GRAPHS}
        rungs.append({**rung, "recompute-modules": " ".join(modules)})
    full = {"recompute-granularity": "full", "recompute-method": "uniform"}
    return [*rungs, {**none, **NO_EP_OVERLAP, **_NO_GRAPHS, **full, "recompute-num-layers": 1}]
