"""Top-k, groups, load balancing and capacity."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Problem, Problems, divisor, error, without

TOPK, GROUPS, GROUP_TOPK = "moe-router-topk", "moe-router-num-groups", "moe-router-group-topk"
BALANCING, COEFFICIENT = "moe-router-load-balancing-type", "moe-aux-loss-coeff"
_SCORES, _CAPACITY = "moe-router-score-function", "moe-expert-capacity-factor"
_QUANTILE = f"--{BALANCING} quantile_balancing"


@error
def topk_within_experts(run: MegatronConfig) -> Problems:
    if run.has_moe_layers and not 1 <= (topk := run.moe_router_topk) <= run.experts:
        yield Problem(
            [TOPK, "num-experts"],
            f"--{TOPK} {topk} is not between 1 and --num-experts {run.experts}",
            {TOPK: min(max(topk, 1), run.experts)},
        )


@error
def top_one_softmax(run: MegatronConfig) -> Problems:
    after = run.moe_router_score_function == "softmax" and not run.moe_router_pre_softmax
    is_checked = run.version >= (0, 11) or run.has_moe_layers
    if (
        run.moe_router_topk == 1
        and is_checked
        and after
        and run.moe_router_load_balancing_type != ("sinkhorn",)
    ):
        yield Problem(
            [TOPK, "moe-router-pre-softmax"],
            f"--{TOPK} 1 needs --moe-router-pre-softmax: the softmax of one score is always 1",
            {"moe-router-pre-softmax": True},
        )


@error
def probabilities_on_input(run: MegatronConfig) -> Problems:
    flag = "moe-apply-probs-on-input"
    if flag in run.given and run.has_moe_layers and run.moe_router_topk != 1:
        yield Problem(
            [flag, TOPK], f"--{flag} needs --{TOPK} 1, not {run.moe_router_topk}", without(flag)
        )


@error
def router_groups(run: MegatronConfig) -> Problems:
    if not (chosen := run.moe_router_group_topk):
        return
    groups = run.moe_router_num_groups
    if not groups or not run.experts:
        lacking = "num-experts" if groups else GROUPS
        yield Problem(
            [GROUP_TOPK, lacking], f"--{GROUP_TOPK} needs --{lacking}", without(GROUP_TOPK)
        )
    elif run.experts % groups:
        yield Problem(
            ["num-experts", GROUPS],
            f"--num-experts {run.experts} is not divisible by --{GROUPS} {groups}",
            divisor(GROUPS, groups, run.experts),
        )
    if groups and chosen > groups:
        yield Problem(
            [GROUP_TOPK, GROUPS],
            f"--{GROUP_TOPK} {chosen} is above --{GROUPS} {groups}",
            {GROUP_TOPK: groups},
        )


@error
def topk_within_groups(run: MegatronConfig) -> Problems:
    topk, groups, chosen = run.moe_router_topk, run.moe_router_num_groups, run.moe_router_group_topk
    if not (chosen and groups and run.has_moe_layers) or run.experts % groups or topk > run.experts:
        return
    if "sinkhorn" not in run.moe_router_load_balancing_type and (
        topk // chosen > (size := run.experts // groups)
    ):
        yield Problem(
            [TOPK, GROUP_TOPK, GROUPS],
            f"a group is scored by its best --{TOPK} {topk} // --{GROUP_TOPK} {chosen} = "
            f"{topk // chosen} experts, but each of --{GROUPS} {groups} has {size}",
            {GROUP_TOPK: -(-topk // max(size, 1))},
        )


@error
def expert_bias_scores(run: MegatronConfig) -> Problems:
    if run.moe_router_enable_expert_bias and run.moe_router_score_function == "softmax":
        yield Problem(
            ["moe-router-enable-expert-bias", _SCORES],
            f"--moe-router-enable-expert-bias needs --{_SCORES} sigmoid or sqrtsoftplus",
            {_SCORES: "sigmoid"},
        )


@error
def a_coefficient_for_each_loss(run: MegatronConfig) -> Problems:
    kinds, weights = run.moe_router_load_balancing_type, run.moe_aux_loss_coeff
    if len(kinds) > 1 and len(weights) != len(kinds):
        fitted = [weight or 0.01 for weight in weights + weights[-1:] * len(kinds)][: len(kinds)]
        yield Problem(
            [BALANCING, COEFFICIENT],
            f"--{BALANCING} has {len(kinds)} values, but --{COEFFICIENT} has {len(weights)}",
            {COEFFICIENT: " ".join(map(str, fitted))},
        )


@error
def sinkhorn_without_a_loss(run: MegatronConfig) -> Problems:
    routes = run.moe_router_load_balancing_type == ("sinkhorn",) and run.has_moe_layers
    if routes and any(run.moe_aux_loss_coeff):
        yield Problem(
            [BALANCING, COEFFICIENT],
            f"--{BALANCING} sinkhorn needs --{COEFFICIENT} 0",
            without(COEFFICIENT),
        )


@error
def quantile_routing(run: MegatronConfig) -> Problems:
    per_microbatch = run.moe_router_quantile_balancing_estimation_scope == "micro_batch"
    if run.moe_router_load_balancing_type == ("quantile_balancing",) and per_microbatch:
        given = [flag for flag in (GROUPS, GROUP_TOPK, "moe-router-fusion") if flag in run.given]
        if given and run.has_moe_layers:
            yield Problem(
                [BALANCING, *given], f"{_QUANTILE} excludes --{', --'.join(given)}", without(*given)
            )


@error
def quantile_balancing(run: MegatronConfig) -> Problems:
    kinds, name = run.moe_router_load_balancing_type, _QUANTILE
    if "quantile_balancing" not in kinds:
        return
    if any(run.moe_aux_loss_coeff):
        yield Problem(
            [BALANCING, COEFFICIENT], f"{name} needs --{COEFFICIENT} 0", without(COEFFICIENT)
        )
    if len(kinds) > 1:
        yield Problem([BALANCING], f"{name} cannot be combined with another kind")
    elif (run.experts or run.version >= (0, 21)) and not 0 < run.moe_router_topk < run.experts:
        yield Problem(
            [BALANCING, TOPK, "num-experts"],
            f"{name} needs --{TOPK} {run.moe_router_topk} below --num-experts {run.experts}",
        )


@error
def global_quantile_balancing(run: MegatronConfig) -> Problems:
    is_global = run.moe_router_quantile_balancing_estimation_scope == "global_batch"
    if not (is_global and run.moe_router_load_balancing_type == ("quantile_balancing",)):
        return
    name, smoothing = f"{_QUANTILE} over the global batch", "moe-router-quantile-balancing-ema"
    if run.moe_router_score_function != "sigmoid":
        yield Problem(
            [BALANCING, _SCORES], f"{name} needs --{_SCORES} sigmoid", {_SCORES: "sigmoid"}
        )
    if run.moe_router_quantile_balancing_ema:
        yield Problem([BALANCING, smoothing], f"{name} needs --{smoothing} 0", without(smoothing))
    if run.moe_router_qb_num_bins < 2:
        yield Problem(
            [BALANCING, "moe-router-qb-num-bins"], f"{name} needs --moe-router-qb-num-bins above 1"
        )
    switches = "moe-router-pre-softmax moe-router-enable-expert-bias moe-enable-routing-replay"
    if given := [flag for flag in (GROUPS, GROUP_TOPK, *switches.split()) if flag in run.given]:
        yield Problem(
            [BALANCING, *given], f"{name} excludes --{', --'.join(given)}", without(*given)
        )


@error
def capacity_and_balancing(run: MegatronConfig) -> Problems:
    kinds = run.moe_router_load_balancing_type
    refused = {"sinkhorn"} if run.capacity is None else {"sinkhorn", "quantile_balancing"}
    if _CAPACITY in run.given and (found := refused.intersection(kinds)):
        yield Problem(
            [_CAPACITY, BALANCING],
            f"--{_CAPACITY} excludes --{BALANCING} {min(found)}",
            without(_CAPACITY, "moe-pad-expert-input-to-capacity"),
        )


@error
def padding_needs_capacity(run: MegatronConfig) -> Problems:
    flag = "moe-pad-expert-input-to-capacity"
    if flag in run.given and run.capacity is None:
        yield Problem([flag, _CAPACITY], f"--{flag} needs --{_CAPACITY}", without(flag))
