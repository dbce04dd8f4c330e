"""Attention, MLPs and position embeddings."""

import math

from engines.megatron import layer_patterns
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    CP,
    TP,
    Problem,
    Problems,
    divisor,
    error,
    multiple,
    split_or_size,
    without,
)

_HEADS, _GROUPS = "num-attention-heads", "num-query-groups"


@error
def hidden_by_heads(run: MegatronConfig) -> Problems:
    if run.kv_channels is None and run.hidden % run.heads:
        yield Problem(
            ["hidden-size", _HEADS],
            f"--hidden-size {run.hidden} is not divisible by --{_HEADS} {run.heads}",
            divisor(_HEADS, run.heads, run.hidden),
            multiple("hidden-size", run.hidden, run.heads),
        )


@error
def heads_by_tp(run: MegatronConfig) -> Problems:
    if run.heads % run.tp:
        yield Problem(
            [_HEADS, TP],
            f"--{_HEADS} {run.heads} is not divisible by TP {run.tp}",
            divisor(TP, run.tp, run.heads),
        )


@error
def heads_by_query_groups(run: MegatronConfig) -> Problems:
    groups = run.num_query_groups
    if run.group_query_attention and (groups < 1 or run.heads % groups):
        yield Problem(
            [_HEADS, _GROUPS],
            f"--{_HEADS} {run.heads} is not divisible by --{_GROUPS} {groups}",
            divisor(_GROUPS, groups, run.heads),
        )


@error
def query_groups_and_tp(run: MegatronConfig) -> Problems:
    if not run.group_query_attention or not (groups := run.query_groups) % run.tp:
        return
    if run.tp % groups:
        message = f"--{_GROUPS} {groups} is neither a multiple nor a divisor of TP {run.tp}"
        yield Problem([_GROUPS, TP], message, divisor(TP, run.tp, groups))
    elif run.version < (0, 16):
        message = f"before 0.16, --{_GROUPS} {groups} cannot be below TP {run.tp}"
        yield Problem([_GROUPS, TP], message, divisor(TP, run.tp, groups))


@error
def projection_by_tp(run: MegatronConfig) -> Problems:
    if run.multi_latent_attention or run.heads % run.tp:
        return
    if (width := (run.heads + 2 * run.query_groups) * run.head_width) % run.tp:
        yield Problem(
            [_GROUPS, TP],
            f"queries, keys and values are {width} wide with --{_GROUPS} {run.query_groups}, "
            f"not divisible by TP {run.tp}",
            divisor(TP, run.tp, math.gcd(width, run.heads)),
        )


@error
def mlp_by_tp(run: MegatronConfig) -> Problems:
    if all(run.moe_layers):
        return
    if (width := run.ffn_hidden_size) is not None and width < 1:
        yield Problem(
            ["ffn-hidden-size"],
            f"--ffn-hidden-size must be at least 1, not {width}",
            without("ffn-hidden-size"),
        )
    elif run.ffn % run.tp:
        yield Problem(
            ["ffn-hidden-size", TP],
            f"--ffn-hidden-size {run.ffn} is not divisible by TP {run.tp}",
            split_or_size(TP, run.tp, "ffn-hidden-size", run.ffn),
        )


@error
def mla_excludes(run: MegatronConfig) -> Problems:
    if run.multi_latent_attention:
        for flag in (
            "group-query-attention",
            "rotary-interleaved",
            "attention-output-gate",
            "qk-l2-norm",
        ):
            if flag in run.given and (run.version >= (0, 16) or flag != "group-query-attention"):
                yield Problem(
                    ["multi-latent-attention", flag],
                    f"--multi-latent-attention excludes --{flag}",
                    without(flag),
                )


@error
def needs_mla(run: MegatronConfig) -> Problems:
    if not run.multi_latent_attention:
        if run.mla_down_proj_fusion:
            message = "--mla-down-proj-fusion needs --multi-latent-attention"
            yield Problem(
                ["mla-down-proj-fusion", "multi-latent-attention"],
                message,
                without("mla-down-proj-fusion"),
            )
        if run.rope_type == "yarn":
            yield Problem(
                ["rope-type", "multi-latent-attention"],
                "--rope-type yarn needs --multi-latent-attention",
                without("rope-type"),
            )


@error
def mla_rope_fusion(run: MegatronConfig) -> Problems:
    if not run.multi_latent_attention or run.positions != "rope" or run.no_rope_fusion:
        return
    mla, off = "multi-latent-attention", "no-rope-fusion"
    if run.rope_type == "rope":
        yield Problem(
            [mla, "rope-type", off], f"--{mla} with --rope-type rope needs --{off}", {off: True}
        )
    elif (0, 11) <= run.version < (0, 13):
        yield Problem([mla, off], f"in {run.megatron.name}, --{mla} needs --{off}", {off: True})


@error
def interleaved_rope_fusion(run: MegatronConfig) -> Problems:
    is_fused = not run.no_rope_fusion and (run.positions == "rope" or run.version < (0, 10))
    if run.version < (0, 14) and run.rotary_interleaved and is_fused:
        message = "before 0.14, --rotary-interleaved needs --no-rope-fusion"
        yield Problem(["rotary-interleaved", "no-rope-fusion"], message, {"no-rope-fusion": True})


@error
def one_activation(run: MegatronConfig) -> Problems:
    for other in ("squared-relu", "quick-geglu"):
        if run.swiglu and other in run.given:
            yield Problem(["swiglu", other], f"--swiglu excludes --{other}", without(other))


@error
def activation_fusion(run: MegatronConfig) -> Problems:
    fused = not (run.disable_bias_linear or run.no_bias_gelu_fusion)
    if run.squared_relu and not run.swiglu and fused:
        message = "--squared-relu with biases needs --no-bias-gelu-fusion"
        yield Problem(
            ["squared-relu", "no-bias-gelu-fusion"], message, {"no-bias-gelu-fusion": True}
        )


@error
def learned_positions(run: MegatronConfig) -> Problems:
    longest = run.max_position_embeddings
    is_checked = run.positions == "learned_absolute" or run.version < (0, 21)
    if not is_checked or longest is None:
        return
    flag, length = "decoder-seq-length", run.whole_number("decoder-seq-length") or 0
    if length <= longest:
        flag, length = "seq-length", run.sequence
    if longest < length:
        yield Problem(
            ["max-position-embeddings", flag],
            f"--max-position-embeddings {longest} is below --{flag} {length}",
            {"max-position-embeddings": length},
        )


@error
def position_type(run: MegatronConfig) -> Problems:
    flag, kind = "position-embedding-type", run.positions
    seen = run.position_embedding_type if run.version >= (0, 17) else kind
    if run.mtp_num_layers and seen not in ("rope", "none"):
        yield Problem(
            ["mtp-num-layers", flag],
            f"--mtp-num-layers needs --{flag} rope or none, not {seen}",
            {flag: "rope"},
        )
    if run.no_position_embedding and kind != "rope":
        yield Problem(
            ["no-position-embedding", flag],
            f"--no-position-embedding needs --{flag} rope, not {kind}",
            {flag: "rope"},
        )
    if kind == "mrope" and not run.mrope_section:
        yield Problem([flag, "mrope-section"], f"--{flag} mrope needs --mrope-section")
    if kind == "relative" and run.transformer_impl != "transformer_engine":
        yield Problem(
            [flag, "transformer-impl"],
            f"--{flag} relative needs --transformer-impl transformer_engine",
        )


@error
def layers_without_rope(run: MegatronConfig) -> Problems:
    if run.no_rope_freq is None:
        return
    try:
        pattern = layer_patterns.per_layer(run.no_rope_freq, "no-rope-freq")
    except ValueError as cause:
        yield Problem(["no-rope-freq"], str(cause))
        return
    if pattern and (
        run.layers % pattern if isinstance(pattern, int) else len(pattern) != run.layers
    ):
        yield Problem(
            ["no-rope-freq", "num-layers"],
            f"--no-rope-freq {run.no_rope_freq} does not fit --num-layers {run.layers}",
        )


@error
def mtp_and_cp(run: MegatronConfig) -> Problems:
    if run.mtp_num_layers and run.cp > 1 and run.version < (0, 14):
        message = f"before 0.14, --mtp-num-layers excludes CP {run.cp}"
        yield Problem(["mtp-num-layers", CP], message, without(CP))


@error
def mla_and_tp(run: MegatronConfig) -> Problems:
    if run.multi_latent_attention and run.tp > 1 and run.version == (0, 10):
        message = f"in Megatron 0.10, --multi-latent-attention excludes TP {run.tp}"
        yield Problem(["multi-latent-attention", TP], message, without(TP, "sequence-parallel"))
