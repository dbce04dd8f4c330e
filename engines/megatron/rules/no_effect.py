"""Flags that do nothing as the others stand."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from engines.megatron.args import FLAGS
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.pipeline import PER_RANK
from engines.megatron.rules.router import BALANCING
from engines.megatron.rules.rule import CP, PP, TP, Problem, Problems, warning, without


class _Need(NamedTuple):
    text: str
    flag: str
    is_met: Callable[[MegatronConfig], object]


def _given(flag: str) -> _Need:
    return _Need(f"--{flag}", flag, lambda run: flag in run.given)


def _set_to(flag: str, value: str) -> _Need:
    attribute = flag.replace("-", "_")
    return _Need(f"--{flag} {value}", flag, lambda run: getattr(run, attribute) == value)


def _derived(flag: str, is_met: Callable[[MegatronConfig], object]) -> _Need:
    return _Need(f"--{flag}", flag, is_met)


def _rotates(run: MegatronConfig) -> bool:
    return run.positions in ("rope", "yarn", "mrope") or run.multi_latent_attention


def _has_a_loss(run: MegatronConfig) -> bool:
    kinds = run.moe_router_load_balancing_type
    return not any(run.moe_aux_loss_coeff) or any(kind.endswith("aux_loss") for kind in kinds)


def _captures(run: MegatronConfig) -> bool:
    return run.cuda_graph_impl != "none" or "full_iteration" in run.cuda_graph_modules


_POSITIONS, _RECOMPUTE = "position-embedding-type", "recompute-granularity"
# By what they need, the flags that need it. The first need that is not met counts.
_NEEDS = {
    _derived("num-experts", lambda run: run.experts): " ".join(
        name for name in FLAGS if name.startswith("moe-")
    ),
    _Need("TP above 1", TP, lambda run: run.tp > 1): "sequence-parallel",
    _Need("CP above 1", CP, lambda run: run.cp > 1): "cp-comm-type",
    _Need("PP above 1", PP, lambda run: run.pp > 1): """
        account-for-embedding-in-pipeline-split account-for-loss-in-pipeline-split
        pipeline-model-parallel-comm-backend""",
    _Need(
        "virtual stages", PER_RANK, lambda run: run.vpp > 1
    ): "microbatch-group-size-per-virtual-pipeline-stage",
    _given("group-query-attention"): "num-query-groups",
    _given("multi-latent-attention"): """
        q-lora-rank kv-lora-rank qk-head-dim qk-pos-emb-head-dim v-head-dim""",
    _given("mtp-num-layers"): "mtp-loss-scaling-factor mtp-use-repeated-layer",
    _Need(f"a rotary --{_POSITIONS}", _POSITIONS, _rotates): "rotary-base rotary-percent",
    _given("moe-shared-expert-intermediate-size"): """
        moe-shared-expert-gate moe-shared-expert-overlap""",
    _given("moe-router-group-topk"): "moe-router-num-groups",
    _set_to("moe-router-score-function", "softmax"): "moe-router-pre-softmax",
    _given("moe-router-enable-expert-bias"): "moe-router-bias-update-rate",
    _given("moe-expert-capacity-factor"): "moe-token-drop-policy",
    _Need(f"a loss in --{BALANCING}", BALANCING, _has_a_loss): "moe-aux-loss-coeff",
    _set_to("moe-token-dispatcher-type", "flex"): """
        moe-flex-dispatcher-backend moe-flex-dispatcher-num-sms moe-deepep-num-sms
        moe-hybridep-num-sms""",
    _derived(_RECOMPUTE, lambda run: run.recompute): "recompute-method recompute-num-layers",
    _Need(f"--{_RECOMPUTE} selective", _RECOMPUTE, lambda run: run.recomputed): "recompute-modules",
    _derived("fp8-format", lambda run: run.fp8_format or run.fp4_format): """
        fp8-recipe first-last-layers-bf16""",
    _given("fine-grained-activation-offloading"): "offload-modules",
    _derived("cuda-graph-impl", _captures): "cuda-graph-modules",
    _set_to("lr-decay-style", "WSD"): "lr-wsd-decay-iters lr-wsd-decay-samples lr-wsd-decay-style",
    _given("save"): "async-save",
}
_FLAGS_NEEDING = {need: frozenset(flags.split()) for need, flags in _NEEDS.items()}


@warning
def no_effect(run: MegatronConfig) -> Problems:
    unreported = set(run.given)
    for need, flags in _FLAGS_NEEDING.items():
        if (present := flags & unreported) and not _is_met(run, need):
            unreported -= present
            idle = [flag for flag in run.given if flag in present]
            named = ", ".join(f"--{flag}" for flag in idle[:3])
            more = f" and {len(idle) - 3} more" if len(idle) > 3 else ""
            verb = "has" if len(idle) == 1 else "have"
            message = f"{named}{more} {verb} no effect without {need.text}"
            yield Problem([*idle[:3], need.flag], message, without(*idle))


def _is_met(run: MegatronConfig, need: _Need) -> bool:
    with suppress(Undecided):
        return bool(need.is_met(run))
    return True
