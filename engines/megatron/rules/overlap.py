"""Hiding expert traffic behind another microbatch's work, which few settings allow."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import DISPATCHER
from engines.megatron.rules.pipeline import PER_RANK
from engines.megatron.rules.rule import Problem, Problems, error, without

OVERLAP = "overlap-moe-expert-parallel-comm"
_OFF = without(OVERLAP, "delay-wgrad-compute", "ep-overlap-early-attn-memory-release")


@error
def ep_overlap_layout(run: MegatronConfig) -> Problems:
    if OVERLAP in run.given:
        if run.ep == 1:
            yield Problem(f"--{OVERLAP} needs EP above 1", _OFF)
        if run.pp > 1 and run.vpp == 1:
            yield Problem(f"--{OVERLAP} with PP {run.pp} needs virtual stages", {PER_RANK: 2}, _OFF)


@error
def ep_overlap_settings(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given:
        return
    if run.moe_token_dispatcher_type == "allgather":
        message = f"--{OVERLAP} needs --{DISPATCHER} alltoall or flex, not allgather"
        yield Problem(message, {DISPATCHER: "alltoall"})
    if not (run.bf16 or run.fp16):
        yield Problem(f"--{OVERLAP} needs --bf16 or --fp16", {"bf16": True})
    for flag in ("moe-shared-expert-overlap", "overlap-dispatch-backward-with-experts-wgrad"):
        if flag in run.given:
            yield Problem(f"--{OVERLAP} excludes --{flag}", without(flag))
    if (run.mtp_num_layers or 0) > 1 and run.mtp_use_repeated_layer:
        yield Problem(f"--{OVERLAP} excludes --mtp-use-repeated-layer at several depths", _OFF)


@error
def ep_overlap_recompute(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given:
        return
    if "moe" in run.recompute_modules or run.moe_layer_recompute:
        others = " ".join(name for name in run.recompute_modules if name != "moe")
        yield Problem(
            f"--{OVERLAP} excludes moe in --recompute-modules",
            {"recompute-modules": others or None, "moe-layer-recompute": None},
        )
    for flag in ("recompute-method", "recompute-num-layers"):
        if flag in run.given and run.recompute != "full":
            message = f"--{OVERLAP} allows --{flag} only with --recompute-granularity full"
            yield Problem(message, without(flag))


@error
def ep_overlap_full_recompute(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given or run.recompute != "full":
        return
    both = f"--{OVERLAP} with --recompute-granularity full"
    if run.attention_dropout or run.hidden_dropout:
        yield Problem(
            f"{both} needs no dropout, but --attention-dropout is {run.attention_dropout} "
            f"and --hidden-dropout is {run.hidden_dropout}",
            {"attention-dropout": 0.0, "hidden-dropout": 0.0},
        )
    excluded = {
        "--fp8-recipe delayed": run.fp8_format and run.fp8_recipe == "delayed",
        "--cuda-graph-impl": run.cuda_graph_impl != "none",
        "--distribute-saved-activations": run.distribute_saved_activations,
        "--fine-grained-activation-offloading": run.fine_grained_activation_offloading,
        "--moe-paged-stash": run.moe_paged_stash,
        "--mtp-num-layers above 1": (run.mtp_num_layers or 0) > 1,
    }
    for setting, present in excluded.items():
        if present:
            yield Problem(f"{both} excludes {setting}", _OFF)


@error
def needs_ep_overlap(run: MegatronConfig) -> Problems:
    for flag in ("delay-wgrad-compute", "ep-overlap-early-attn-memory-release"):
        if flag in run.given and OVERLAP not in run.given:
            yield Problem(f"--{flag} needs --{OVERLAP}", without(flag))
