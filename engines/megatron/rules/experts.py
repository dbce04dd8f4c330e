"""The experts themselves: how many, how wide, and in which layers."""

import re

from engines.megatron import layer_patterns
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    EP,
    ETP,
    TP,
    Problem,
    Problems,
    divisor,
    error,
    split_or_size,
    without,
)

_FREQ, _WIDTH = "moe-layer-freq", "moe-ffn-hidden-size"
SHARED = "moe-shared-expert-intermediate-size"


@error
def experts_by_ep(run: MegatronConfig) -> Problems:
    if run.ep > 1 and not run.experts:
        yield Problem([EP, "num-experts"], f"EP {run.ep} needs --num-experts", without(EP))
    elif run.experts % run.ep:
        yield Problem(
            ["num-experts", EP],
            f"--num-experts {run.experts} is not divisible by EP {run.ep}",
            divisor(EP, run.ep, run.experts),
        )


@error
def needs_experts(run: MegatronConfig) -> Problems:
    if run.experts:
        return
    if run.num_experts == 0 and (0, 10) <= run.version < (0, 14):
        message = f"{run.megatron.name} refuses --num-experts 0; a dense model leaves it out"
        yield Problem(["num-experts"], message, without("num-experts"))
    if run.moe_latent_size is not None:
        yield Problem(
            ["moe-latent-size", "num-experts"],
            "--moe-latent-size needs --num-experts",
            without("moe-latent-size"),
        )
    is_let_be = run.version < (0, 13) or (
        run.version >= (0, 18) and _has_dense_layers(run.moe_layer_freq)
    )
    if run.moe_ffn_hidden_size is not None and not is_let_be:
        yield Problem([_WIDTH, "num-experts"], f"--{_WIDTH} needs --num-experts", without(_WIDTH))


def _has_dense_layers(freq: str) -> bool:
    try:
        pattern = layer_patterns.per_layer(freq)
    except ValueError:
        return True
    return pattern > 1 if isinstance(pattern, int) else 0 in pattern


@error
def moe_layer_pattern(run: MegatronConfig) -> Problems:
    text = run.moe_layer_freq
    try:
        pattern = layer_patterns.per_layer(text)
    except ValueError as cause:
        yield Problem([_FREQ], str(cause))
        return
    if not run.experts and run.version < (0, 21):  # a dense model never looks at it
        return
    if isinstance(pattern, int):
        if pattern == 0:
            yield Problem([_FREQ], f"--{_FREQ} cannot be 0", without(_FREQ))
    elif odd := re.search(r"[^\d,+*()\[\]]", text):
        yield Problem([_FREQ], f"--{_FREQ} cannot hold {odd[0]!r}", {_FREQ: "".join(text.split())})
    elif others := {*pattern} - {0, 1}:
        yield Problem(
            [_FREQ], f"--{_FREQ} holds {min(others)}, but a layer is 0 (dense) or 1 (MoE)"
        )
    elif len(pattern) != run.layers:
        fitted = (pattern + (pattern[-1:] or [1]) * run.layers)[: run.layers]
        yield Problem(
            [_FREQ, "num-layers"],
            f"--{_FREQ} describes {len(pattern)} layers, but --num-layers is {run.layers}",
            {_FREQ: layer_patterns.spell(fitted)},
        )


@error
def expert_width_by_etp(run: MegatronConfig) -> Problems:
    if not run.has_moe_layers:
        return
    if (width := run.moe_ffn_hidden_size) is not None and width < 1:
        yield Problem([_WIDTH], f"--{_WIDTH} must be at least 1, not {width}", without(_WIDTH))
    elif run.expert_ffn % run.etp:
        yield Problem(
            [_WIDTH, ETP],
            f"--{_WIDTH} {run.expert_ffn} is not divisible by ETP {run.etp}",
            split_or_size(ETP if ETP in run.given else TP, run.etp, _WIDTH, run.expert_ffn),
        )


@error
def shared_expert_width(run: MegatronConfig) -> Problems:
    width = run.moe_shared_expert_intermediate_size
    if width is not None and width < 1:
        yield Problem([SHARED], f"--{SHARED} must be at least 1, not {width}", without(SHARED))
    elif width and run.has_moe_layers and width % run.tp:
        yield Problem(
            [SHARED, TP],
            f"--{SHARED} {width} is not divisible by TP {run.tp}",
            split_or_size(TP, run.tp, SHARED, width),
        )


@error
def expert_bias_terms(run: MegatronConfig) -> Problems:
    if run.experts and not run.disable_bias_linear:
        if (0, 12) <= run.version < (0, 15):
            message = f"in {run.megatron.name}, --num-experts needs --disable-bias-linear"
            yield Problem(
                ["num-experts", "disable-bias-linear"], message, {"disable-bias-linear": True}
            )
        elif run.etp > 1 and run.version >= (0, 15):
            message = f"experts with ETP {run.etp} need --disable-bias-linear"
            yield Problem([ETP, "disable-bias-linear"], message, {"disable-bias-linear": True})
        elif run.has_shared_experts:
            yield Problem(
                [SHARED, "disable-bias-linear"],
                f"--{SHARED} needs --disable-bias-linear",
                {"disable-bias-linear": True},
            )


@error
def moe_with_tp_needs_sp(run: MegatronConfig) -> Problems:
    is_checked = run.has_moe_layers or (run.ep > 1 and run.version < (0, 15))
    if is_checked and run.tp > 1 and not run.sequence_parallel:
        yield Problem(
            [TP, "sequence-parallel"],
            f"experts with TP {run.tp} need --sequence-parallel",
            {"sequence-parallel": True},
        )


@error
def latent_norm(run: MegatronConfig) -> Problems:
    flag = "moe-use-norm-before-up-proj"
    if flag in run.given and run.moe_latent_size is None:
        yield Problem([flag, "moe-latent-size"], f"--{flag} needs --moe-latent-size", without(flag))


@error
def upcycling_needs_save(run: MegatronConfig) -> Problems:
    if run.moe_use_upcycling and "save" not in run.given:
        yield Problem(
            ["moe-use-upcycling", "save"],
            "--moe-use-upcycling needs --save",
            without("moe-use-upcycling"),
        )


@error
def grouped_weights(run: MegatronConfig) -> Problems:
    tensor, weight, bias = (
        "moe-use-grouped-tensor",
        "moe-single-grouped-weight",
        "moe-single-grouped-bias",
    )
    has_tensor = run.moe_use_grouped_tensor or run.use_transformer_engine_op_fuser
    for flag in (tensor, weight, bias):
        if flag in run.given and not run.grouped_gemm:
            yield Problem(
                [flag, "no-moe-grouped-gemm"],
                f"--{flag} excludes --no-moe-grouped-gemm",
                without(flag),
            )
        elif flag in run.given and not has_tensor:
            yield Problem([flag, tensor], f"--{flag} needs --{tensor}", {tensor: True})
    if run.moe_single_grouped_bias and run.disable_bias_linear:
        yield Problem(
            [bias, "disable-bias-linear"], f"--{bias} excludes --disable-bias-linear", without(bias)
        )
    if run.moe_single_grouped_weight and run.fp8_format and run.fp8_recipe != "mxfp8":
        yield Problem(
            [weight, "fp8-recipe"],
            f"--{weight} needs --fp8-recipe mxfp8, not {run.fp8_recipe}",
            without(weight),
        )


@error
def interleaved_gate(run: MegatronConfig) -> Problems:
    flag = "moe-mlp-glu-interleave-size"
    if flag in run.given and run.is_gated and not (run.bf16 or run.fp16):
        yield Problem([flag, "bf16", "fp16"], f"--{flag} needs --bf16 or --fp16", without(flag))


@error
def experts_in_half_precision(run: MegatronConfig) -> Problems:
    if run.version >= (0, 16):
        return
    bf16 = {"bf16": True, "fp16": None}
    if run.moe_grouped_gemm and not run.bf16:
        yield Problem(
            ["moe-grouped-gemm", "bf16"], "before 0.16, --moe-grouped-gemm needs --bf16", bf16
        )
    elif run.ep > 1 and run.fp16:
        yield Problem([EP, "fp16"], f"before 0.16, EP {run.ep} excludes --fp16", bf16)


@error
def width_of_plain_experts(run: MegatronConfig) -> Problems:
    is_plain = run.has_moe_layers and not run.moe_grouped_gemm
    if (0, 10) <= run.version < (0, 12) and is_plain and run.expert_ffn != run.ffn:
        message = f"before 0.12, a --{_WIDTH} other than --ffn-hidden-size needs --moe-grouped-gemm"
        yield Problem(
            [_WIDTH, "moe-grouped-gemm", "ffn-hidden-size"], message, {"moe-grouped-gemm": True}
        )
