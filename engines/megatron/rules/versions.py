"""Launches that Megatron 0.21 accepts and 0.16 refuses."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import DISPATCHER
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Problem, Problems, warning

_NEED_ALL_TO_ALL = (OVERLAP, "moe-shared-expert-overlap", "moe-router-padding-for-quantization")


@warning
def default_differs(run: MegatronConfig) -> Problems:
    if not run.experts:
        return
    needing = [flag for flag in _NEED_ALL_TO_ALL if flag in run.given]
    if needing and DISPATCHER not in run.given:
        yield Problem(
            f"--{needing[0]} relies on the default --{DISPATCHER} of Megatron 0.21; "
            "0.16 has allgather, and refuses",
            {DISPATCHER: "alltoall"},
        )
    if "moe_act" in run.recomputed and run.grouped_gemm and not run.moe_grouped_gemm:
        yield Problem(
            "moe_act in --recompute-modules relies on --moe-grouped-gemm, which is on in "
            "Megatron 0.21 and off in 0.16",
            {"moe-grouped-gemm": True},
        )


@warning
def needs_recent_megatron(run: MegatronConfig) -> Problems:
    overlaps, depths = OVERLAP in run.given, run.mtp_num_layers or 0
    recent = {
        f"--moe-shared-expert-overlap with --{DISPATCHER} flex": (
            run.moe_shared_expert_overlap and run.moe_token_dispatcher_type == "flex"
        ),
        f"--{OVERLAP} with --recompute-granularity full": overlaps and run.recompute == "full",
        f"--{OVERLAP} with --mtp-num-layers {depths} and PP {run.pp}": (
            overlaps and (depths > 1 or depths == run.pp == 1)
        ),
        "--moe-router-score-function sqrtsoftplus": run.moe_router_score_function == "sqrtsoftplus",
    }
    for setting, present in recent.items():
        if present:
            yield Problem(f"Megatron 0.21 accepts {setting}, but 0.16 does not")
