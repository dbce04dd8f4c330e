"""What Megatron accepts at start-up, and its user would regret."""

from engines.megatron import schedule, stages
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.pipeline import FIRST, LAST, LAYOUT, PER_RANK, other_end_sizes
from engines.megatron.rules.router import BALANCING, COEFFICIENT, GROUP_TOPK, GROUPS, TOPK
from engines.megatron.rules.rule import (
    CP,
    ETP,
    PP,
    TP,
    Problem,
    Problems,
    divisor,
    warning,
    without,
)

LARGE_BUBBLE = 0.25


@warning
def starved_experts(run: MegatronConfig) -> Problems:
    topk, groups, chosen = run.moe_router_topk, run.moe_router_num_groups, run.moe_router_group_topk
    if run.has_moe_layers and groups and chosen and 0 < topk < chosen < groups:
        idle = run.experts - run.experts // groups * chosen
        yield Problem(
            [TOPK, GROUP_TOPK],
            f"{idle} of {run.experts} experts get no tokens: a group is scored by its best "
            f"--{TOPK} {topk} // --{GROUP_TOPK} {chosen} = 0 experts, so all groups tie",
            {GROUP_TOPK: topk},
        )


@warning
def topk_beyond_chosen_groups(run: MegatronConfig) -> Problems:
    topk, groups, chosen = run.moe_router_topk, run.moe_router_num_groups, run.moe_router_group_topk
    if run.has_moe_layers and groups and chosen and groups > 0:
        size = run.experts // groups
        if topk // chosen <= size and topk > (reachable := chosen * size):
            yield Problem(
                [TOPK, GROUP_TOPK, GROUPS],
                f"--{TOPK} {topk} is above the {reachable} experts in --{GROUP_TOPK} {chosen} of "
                f"--{GROUPS} {groups}, so masked experts are chosen too",
                {GROUP_TOPK: chosen + 1},
            )


@warning
def forced_routing(run: MegatronConfig) -> Problems:
    """Generated data with nothing saved marks a benchmark."""
    is_real = not run.mock_data or "save" in run.given
    for flag in ("moe-router-force-load-balancing", "moe-router-force-biased"):
        if flag in run.given and run.has_moe_layers and is_real:
            message = f"--{flag} routes at random, so the model cannot learn: it is for benchmarks"
            yield Problem([flag], message, without(flag))


@warning
def unbalanced_routing(run: MegatronConfig) -> Problems:
    losses = [kind for kind in run.moe_router_load_balancing_type if kind.endswith("aux_loss")]
    balanced = any(run.moe_aux_loss_coeff) or run.moe_router_enable_expert_bias
    if run.has_moe_layers and BALANCING in run.given and losses and not balanced:
        yield Problem(
            [BALANCING, COEFFICIENT],
            f"--{BALANCING} {losses[0]} balances nothing while --{COEFFICIENT} is 0",
            {COEFFICIENT: 0.01},
        )


@warning
def expert_bias_fusion(run: MegatronConfig) -> Problems:
    fused = (
        run.transformer_impl == "transformer_engine" and run.grouped_gemm and run.version >= (0, 15)
    )
    if fused and run.has_moe_layers and not (run.disable_bias_linear or run.no_bias_dropout_fusion):
        yield Problem(
            ["disable-bias-linear", "no-bias-dropout-fusion"],
            "Transformer Engine's grouped experts stop the job unless it has "
            "--disable-bias-linear or --no-bias-dropout-fusion",
            {"no-bias-dropout-fusion": True},
        )


@warning
def negative_stage(run: MegatronConfig) -> Problems:
    if run.is_uneven and (fewest := min(counts := stages.layer_counts(run))) < 0:
        ends = [flag for flag in (LAST, FIRST) if flag in run.given]
        yield Problem(
            [*reversed(ends), "num-layers"],
            f"--{' and --'.join(reversed(ends))} leave a stage {fewest} layers "
            f"({_split(counts)}), so the model is not the {run.layers} of --num-layers",
            *(other_end_sizes(run, flag) for flag in ends),
            without(*ends),
        )


@warning
def dropped_layers(run: MegatronConfig) -> Problems:
    if run.is_uneven and run.pp == 1 and (built := sum(stages.layer_counts(run))) != run.layers:
        yield Problem(
            [PP, FIRST, LAST, "num-layers"],
            f"with PP 1, --{FIRST} and --{LAST} build {built} of --num-layers {run.layers}",
            without(FIRST, LAST),
        )
    elif run.version < (0, 10) and not run.is_uneven and (left := run.layers % run.pp):
        yield Problem(
            ["num-layers", PP],
            f"{run.megatron.name} drops {left} of --num-layers {run.layers} on PP {run.pp}",
            divisor(PP, run.pp, run.layers),
        )


@warning
def capped_split(run: MegatronConfig) -> Problems:
    for flag, size in ((TP, run.tp), (PP, run.pp)) if run.version < (0, 9) else ():
        if (asked := run.whole_number(flag)) and asked > size:
            message = f"{run.megatron.name} cuts --{flag} {asked} to {size}, for lack of ranks"
            yield Problem([flag], message, {flag: size})


@warning
def empty_stage(run: MegatronConfig) -> Problems:
    for rank, chunks in enumerate(stages.split(run) if run.layout_stages else []):
        for number, stage in enumerate(chunks):
            if not (stage.layers or stage.embedding or stage.loss or stage.mtp_layers):
                yield Problem(
                    [LAYOUT], f"--{LAYOUT} leaves stage {number} of pipeline rank {rank} empty"
                )
                return


@warning
def rank_without_layers(run: MegatronConfig) -> Problems:
    if run.pp > 1 and (run.layout_stages or run.slots > run.layers):
        counts = stages.layer_counts(run)
        idle = [str(rank) for rank in range(run.pp) if not any(counts[rank :: run.pp])][:8]
        if idle:
            yield Problem(
                [PP],
                f"pipeline rank {', '.join(idle)} of PP {run.pp} holds no layer: {_split(counts)}",
            )


@warning
def even_uneven_split(run: MegatronConfig) -> Problems:
    if run.is_uneven and run.pp > 1 and len({*(counts := stages.layers_per_rank(run))}) == 1:
        ends = [flag for flag in (FIRST, LAST) if flag in run.given]
        yield Problem(
            [*ends],
            f"the uneven split of --{' and --'.join(ends)} is even: {_split(counts)}",
            without(*ends),
        )


def _split(counts: list[int]) -> str:
    return "/".join(map(str, counts[:16])) + "/..." * (len(counts) > 16)


@warning
def tp_across_nodes(run: MegatronConfig) -> Problems:
    each = run.ranks_per_node
    if each is None or run.ranks <= each:
        return
    sizes = {"TP": run.tp} | ({"ETP": run.etp} if run.experts and run.etp != run.tp else {})
    for name, size in sizes.items():
        if each % size:
            yield Problem(
                [TP if name == "TP" else ETP],
                f"{name} {size} spans nodes of {each} ranks, so each layer waits on the network",
                divisor(TP, size, each) if name == "TP" else [],
            )


@warning
def large_bubble(run: MegatronConfig) -> Problems:
    share = schedule.bubble(run.pp, run.vpp, run.microbatches)
    if share > LARGE_BUBBLE:
        count = run.microbatches
        yield Problem(
            [PP, "global-batch-size", PER_RANK],
            f"the pipeline bubble idles {share:.0%} of each step: PP {run.pp} with {count} "
            f"microbatch{'es' * (count > 1)}; raise --global-batch-size or --{PER_RANK}",
        )


@warning
def cp_all_to_all_heads(run: MegatronConfig) -> Problems:
    if run.cp > 1 and "a2a" in run.cp_comm_type and run.query_groups % (run.tp * run.cp):
        yield Problem(
            ["cp-comm-type", TP, CP],
            f"--cp-comm-type a2a splits {run.query_groups} key heads over TP {run.tp} x "
            f"CP {run.cp}, which Transformer Engine refuses at the first step",
            without("cp-comm-type"),
        )


@warning
def incomplete_run(run: MegatronConfig) -> Problems:
    """Megatron meets these only after it has built the model."""
    if run.skip_train:
        return
    if run.lr is None:
        yield Problem(["lr"], "--lr is not set, so Megatron stops when it builds the optimizer")
    if not (run.train_iters or run.train_samples or "train-full-dataset" in run.given):
        yield Problem(
            ["train-iters", "train-samples"],
            "neither --train-iters nor --train-samples is set, so nothing is trained",
        )
    if (
        run.lr_decay_style == "WSD"
        and not {"lr-wsd-decay-iters", "lr-wsd-decay-samples", "max-steps"} & run.given.keys()
    ):
        yield Problem(
            ["lr-decay-style", "lr-wsd-decay-iters"],
            "--lr-decay-style WSD stops the job unless it has --lr-wsd-decay-iters",
        )
    steps = run.lr_decay_iters or run.train_iters
    if steps and run.lr_warmup_iters >= steps > 0 and "max-steps" not in run.given:
        yield Problem(
            ["lr-warmup-iters"],
            f"--lr-warmup-iters {run.lr_warmup_iters} is not below the {steps} steps of the "
            "schedule, so Megatron stops when it builds the optimizer",
        )


@warning
def no_data(run: MegatronConfig) -> Problems:
    if not run.mock_data and not any(
        flag.endswith(("data-path", "data-args-path")) for flag in run.given
    ):
        outcome = "trains on generated tokens" if run.version >= (0, 21) else "has no data"
        yield Problem(
            ["data-path", "mock-data"],
            f"neither --data-path nor --mock-data is set: {run.megatron.name} {outcome}",
        )
