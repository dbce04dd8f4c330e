"""How the ranks divide into groups."""

import math

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    CP,
    EP,
    ETP,
    PP,
    TP,
    Problem,
    Problems,
    divisor,
    error,
    multiple,
    without,
)


@error
def ranks_by_layout(run: MegatronConfig) -> Problems:
    sizes = {TP: run.tp, PP: run.pp, CP: run.cp}
    if run.ranks % (product := math.prod(sizes.values())):
        yield Problem(
            [TP, PP, CP],
            f"{run.ranks} ranks are not divisible by "
            f"TP {run.tp} x PP {run.pp} x CP {run.cp} = {product}",
            *(divisor(flag, size, run.ranks) for flag, size in _suspects(run, sizes)),
        )


@error
def ranks_by_expert_layout(run: MegatronConfig) -> Problems:
    if run.version < (0, 10):  # whose experts are spread within DP
        if run.dp % run.ep:
            message = f"before 0.10, DP {run.dp} must be divisible by EP {run.ep}"
            yield Problem([EP], message, divisor(EP, run.ep, run.dp))
        return
    sizes = {EP: run.ep, ETP: run.etp, PP: run.pp}
    only_repeats = run.ep == 1 and run.etp == run.tp
    if run.ranks % (product := math.prod(sizes.values())) and not only_repeats:
        follows_tp = run.expert_tensor_parallel_size is None and run.tp > 1
        yield Problem(
            [ETP, EP, PP],
            f"{run.ranks} ranks are not divisible by ETP {run.etp} x EP {run.ep} x PP {run.pp} "
            f"= {product}{' (unset, ETP is TP)' if follows_tp else ''}",
            [{ETP: 1}] if follows_tp else [],
            *(divisor(flag, size, run.ranks) for flag, size in _suspects(run, sizes)),
        )


def _suspects(run: MegatronConfig, sizes: dict[str, int]) -> list[tuple[str, int]]:
    """First the sizes that do not divide the ranks even on their own."""
    above_one = [(flag, size) for flag, size in sizes.items() if size > 1]
    return sorted(above_one, key=lambda pair: run.ranks % pair[1] == 0)


@error
def rank_order(run: MegatronConfig) -> Problems:
    if run.use_tp_pp_dp_mapping and run.version < (0, 11) and run.cp * run.ep > 1:
        message = "before 0.11, --use-tp-pp-dp-mapping needs CP 1 and EP 1"
        yield Problem(["use-tp-pp-dp-mapping", CP, EP], message, without("use-tp-pp-dp-mapping"))
    elif run.use_tp_pp_dp_mapping and run.pp > 1 and run.expert_dp != run.dp:
        yield Problem(
            ["use-tp-pp-dp-mapping", PP],
            f"--use-tp-pp-dp-mapping with PP {run.pp} needs equal DP for experts and "
            f"the rest, not {run.expert_dp} and {run.dp}",
            without("use-tp-pp-dp-mapping"),
        )


@error
def sequence_by_cp(run: MegatronConfig) -> Problems:
    if run.cp > 1 and run.sequence % (2 * run.cp):
        yield Problem(
            ["seq-length", CP],
            f"--seq-length {run.sequence} is not divisible by 2 x CP {run.cp}",
            divisor(CP, run.cp, run.sequence // 2),
            multiple("seq-length", run.sequence, 2 * run.cp),
        )


@error
def sequence_by_tp(run: MegatronConfig) -> Problems:
    if run.uses_sequence_parallel and (share := run.sequence // run.cp) % run.tp:
        yield Problem(
            ["sequence-parallel", "seq-length", CP, TP],
            f"--sequence-parallel splits {share} tokens (--seq-length {run.sequence} / "
            f"CP {run.cp}) over TP {run.tp}, which does not divide them",
            multiple("seq-length", run.sequence, run.tp * run.cp),
            divisor(TP, run.tp, share),
        )


@error
def cp_hierarchy(run: MegatronConfig) -> Problems:
    flag, levels = "hierarchical-context-parallel-sizes", run.hierarchical_context_parallel_sizes
    if levels and math.prod(levels) != run.cp:
        product = " x ".join(map(str, levels))
        yield Problem([flag, CP], f"--{flag} {product} does not make CP {run.cp}", without(flag))
    if not levels and "a2a+p2p" in run.cp_comm_type:
        yield Problem(
            ["cp-comm-type", flag],
            f"--cp-comm-type a2a+p2p needs --{flag}",
            without("cp-comm-type"),
        )


@error
def cp_types_per_layer(run: MegatronConfig) -> Problems:
    kinds = run.cp_comm_type
    if (run.cp > 1 or run.version < (0, 12)) and len(kinds) not in (1, run.layers):
        yield Problem(
            ["cp-comm-type"],
            f"--cp-comm-type has {len(kinds)} values: give one, or one for each of "
            f"{run.layers} layers",
            {"cp-comm-type": kinds[0]},
        )


@error
def tp_overlap_needs_sp(run: MegatronConfig) -> Problems:
    # Before 0.10 it is checked before TP 1 switches sequence parallelism off.
    is_split = run.sequence_parallel if run.version < (0, 10) else run.uses_sequence_parallel
    if run.tp_comm_overlap and not is_split:
        yield Problem(
            ["tp-comm-overlap", "sequence-parallel", TP],
            f"--tp-comm-overlap needs --sequence-parallel and TP above 1; TP is {run.tp}",
            {"sequence-parallel": True},
            without("tp-comm-overlap"),
        )


@error
def optimizer_instances(run: MegatronConfig) -> Problems:
    flag, count = "num-distributed-optimizer-instances", run.num_distributed_optimizer_instances
    if count < 2:
        return
    if run.version < (0, 13):
        replicas = run.dp * (run.cp if run.version >= (0, 11) else 1)
        if replicas % count:
            message = f"--{flag} {count} must divide the {replicas} replicas"
            yield Problem([flag], message, divisor(flag, count, replicas))
    elif (shared := math.gcd(run.dp * run.cp, run.expert_dp)) % count:
        yield Problem(
            [flag, CP],
            f"--{flag} {count} must divide both DP x CP = {run.dp * run.cp} "
            f"and expert DP {run.expert_dp}",
            divisor(flag, count, shared),
        )
