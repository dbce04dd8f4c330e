"""Flags that do nothing as the others stand."""

from collections.abc import Callable
from contextlib import suppress

from engines.megatron.args import FLAGS
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.rule import Problem, Problems, warning, without

# By what they need, the flags that need it. The first need that is not met counts.
_NEEDS = {
    "--num-experts": " ".join(name for name in FLAGS if name.startswith("moe-")),
    "TP above 1": "sequence-parallel",
    "CP above 1": "cp-comm-type",
    "PP above 1": """
        account-for-embedding-in-pipeline-split account-for-loss-in-pipeline-split
        pipeline-model-parallel-comm-backend""",
    "virtual stages": "microbatch-group-size-per-virtual-pipeline-stage",
    "--group-query-attention": "num-query-groups",
    "--multi-latent-attention": """
        q-lora-rank kv-lora-rank qk-head-dim qk-pos-emb-head-dim v-head-dim""",
    "--mtp-num-layers": "mtp-loss-scaling-factor mtp-use-repeated-layer",
    "a rotary --position-embedding-type": "rotary-base rotary-percent",
    "--moe-shared-expert-intermediate-size": "moe-shared-expert-gate moe-shared-expert-overlap",
    "--moe-router-group-topk": "moe-router-num-groups",
    "--moe-router-score-function softmax": "moe-router-pre-softmax",
    "--moe-router-enable-expert-bias": "moe-router-bias-update-rate",
    "--moe-expert-capacity-factor": "moe-token-drop-policy",
    "a loss in --moe-router-load-balancing-type": "moe-aux-loss-coeff",
    "--moe-token-dispatcher-type flex": """
        moe-flex-dispatcher-backend moe-flex-dispatcher-num-sms moe-deepep-num-sms
        moe-hybridep-num-sms""",
    "--recompute-granularity": "recompute-method recompute-num-layers",
    "--recompute-granularity selective": "recompute-modules",
    "--fp8-format": "fp8-recipe first-last-layers-bf16",
    "--fine-grained-activation-offloading": "offload-modules",
    "--cuda-graph-impl": "cuda-graph-modules",
    "--lr-decay-style WSD": "lr-wsd-decay-iters lr-wsd-decay-samples lr-wsd-decay-style",
    "--save": "async-save",
}
# A need that is not here is met by giving the flag that it names, with the value if it names one.
_IS_MET: dict[str, Callable[[MegatronConfig], object]] = {
    "--num-experts": lambda run: run.experts,
    "TP above 1": lambda run: run.tp > 1,
    "CP above 1": lambda run: run.cp > 1,
    "PP above 1": lambda run: run.pp > 1,
    "virtual stages": lambda run: run.vpp > 1,
    "a rotary --position-embedding-type": lambda run: (
        run.positions in ("rope", "yarn", "mrope") or run.multi_latent_attention
    ),
    "a loss in --moe-router-load-balancing-type": lambda run: (
        not any(run.moe_aux_loss_coeff)
        or any(kind.endswith("aux_loss") for kind in run.moe_router_load_balancing_type)
    ),
    "--recompute-granularity": lambda run: run.recompute,
    "--recompute-granularity selective": lambda run: run.recomputed,
    "--fp8-format": lambda run: run.fp8_format or run.fp4_format,
    "--cuda-graph-impl": lambda run: (
        run.cuda_graph_impl != "none" or "full_iteration" in run.cuda_graph_modules
    ),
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
            yield Problem(f"{named}{more} {verb} no effect without {need}", without(*idle))


def _is_met(run: MegatronConfig, need: str) -> bool:
    with suppress(Undecided):
        if need in _IS_MET:
            return bool(_IS_MET[need](run))
        flag, _, value = need.removeprefix("--").partition(" ")
        return getattr(run, flag.replace("-", "_")) == value if value else flag in run.given
    return True
