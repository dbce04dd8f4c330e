"""Hiding expert traffic behind another microbatch's work, which few settings allow."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import DISPATCHER
from engines.megatron.rules.pipeline import PER_RANK
from engines.megatron.rules.rule import EP, PP, Problem, Problems, error, holding, valued, without

OVERLAP = "overlap-moe-expert-parallel-comm"
_OFF = without(OVERLAP, "delay-wgrad-compute", "ep-overlap-early-attn-memory-release")


@error
def ep_overlap_layout(run: MegatronConfig) -> Problems:
    if OVERLAP in run.given:
        if run.ep == 1:
            yield Problem([OVERLAP, EP], f"--{OVERLAP} needs EP above 1", _OFF)
        if run.pp > 1 and run.vpp == 1:
            yield Problem(
                [OVERLAP, PP],
                f"--{OVERLAP} with PP {run.pp} needs virtual stages",
                {PER_RANK: 2},
                _OFF,
            )


@error
def ep_overlap_settings(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given:
        return
    if run.moe_token_dispatcher_type == "allgather":
        message = f"--{OVERLAP} needs --{DISPATCHER} alltoall or flex, not allgather"
        yield Problem([OVERLAP, DISPATCHER], message, {DISPATCHER: "alltoall"})
    if not (run.bf16 or run.fp16):
        yield Problem(
            [OVERLAP, "bf16", "fp16"], f"--{OVERLAP} needs --bf16 or --fp16", {"bf16": True}
        )
    for flag in ("moe-shared-expert-overlap", "overlap-dispatch-backward-with-experts-wgrad"):
        if flag in run.given:
            yield Problem([OVERLAP, flag], f"--{OVERLAP} excludes --{flag}", without(flag))
    if (run.mtp_num_layers or 0) > 1 and run.mtp_use_repeated_layer:
        yield Problem(
            [OVERLAP, "mtp-use-repeated-layer"],
            f"--{OVERLAP} excludes --mtp-use-repeated-layer at several depths",
            _OFF,
        )


@error
def ep_overlap_recompute(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given:
        return
    if run.version >= (0, 17) and ("moe" in run.recompute_modules or run.moe_layer_recompute):
        others = " ".join(name for name in run.recompute_modules if name != "moe")
        yield Problem(
            [OVERLAP, "recompute-modules"],
            f"--{OVERLAP} excludes moe in --recompute-modules",
            {"recompute-modules": others or None, "moe-layer-recompute": None},
        )
    for flag in ("recompute-method", "recompute-num-layers"):
        if flag in run.given and run.recompute != "full":
            message = f"--{OVERLAP} allows --{flag} only with --recompute-granularity full"
            yield Problem([OVERLAP, flag, "recompute-granularity"], message, without(flag))


@error
def ep_overlap_full_recompute(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given or run.recompute != "full":
        return
    flags, both = (
        [OVERLAP, "recompute-granularity"],
        f"--{OVERLAP} with --recompute-granularity full",
    )
    if run.version < (0, 21):
        yield Problem(flags, f"{both} needs Megatron 0.21", _OFF)
        return
    if run.attention_dropout or run.hidden_dropout:
        yield Problem(
            [*flags, "attention-dropout", "hidden-dropout"],
            f"{both} needs no dropout, but --attention-dropout is {run.attention_dropout} "
            f"and --hidden-dropout is {run.hidden_dropout}",
            {"attention-dropout": 0.0, "hidden-dropout": 0.0},
        )
    for other in holding(
        valued(run.fp8_format and run.fp8_recipe == "delayed", "fp8-recipe", "delayed"),
        valued(run.cuda_graph_impl != "none", "cuda-graph-impl"),
        valued(run.distribute_saved_activations, "distribute-saved-activations"),
        valued(run.fine_grained_activation_offloading, "fine-grained-activation-offloading"),
        valued(run.moe_paged_stash, "moe-paged-stash"),
        valued((run.mtp_num_layers or 0) > 1, "mtp-num-layers", "above 1"),
    ):
        yield Problem([*flags, *other.flags], f"{both} excludes {other.text}", _OFF)


@error
def ep_overlap_mtp(run: MegatronConfig) -> Problems:
    if OVERLAP not in run.given or not (depths := run.mtp_num_layers):
        return
    flags = [OVERLAP, "mtp-num-layers"]
    if depths > 1 and run.version < (0, 21):
        yield Problem(
            flags, f"--{OVERLAP} with --mtp-num-layers {depths} needs Megatron 0.21", _OFF
        )
    elif run.pp == 1 and (0, 16) <= run.version < (0, 18):
        message = f"in {run.megatron.name}, --{OVERLAP} with --mtp-num-layers needs PP above 1"
        yield Problem([*flags, PP], message, _OFF)


@error
def needs_ep_overlap(run: MegatronConfig) -> Problems:
    for flag in ("delay-wgrad-compute", "ep-overlap-early-attn-memory-release"):
        if flag in run.given and run.version >= (0, 14) and OVERLAP not in run.given:
            yield Problem([flag, OVERLAP], f"--{flag} needs --{OVERLAP}", without(flag))
