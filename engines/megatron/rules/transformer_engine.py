"""What Transformer Engine refuses in the first step. It has no GPU-free way to ask it.

The limits are those of `assert_dim_for_fp8_exec`, its quantizers and `get_attention_backend`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.experts import SHARED
from engines.megatron.rules.rule import (
    CP,
    ETP,
    TP,
    Problem,
    Problems,
    divisor,
    error,
    holding,
    multiple,
    setting,
    valued,
    warning,
    without,
)

_BACKEND = "attention-backend"
_WIDEST_FLASH_HEAD = 256


class _Width(NamedTuple):
    flag: str
    size: int
    split: str = TP
    parts: int = 1


def _block(run: MegatronConfig) -> tuple[str, str, int] | None:
    """The flag that quantizes, the format's name, and what a matrix's width must divide by."""
    if run.transformer_impl != "transformer_engine" or run.unmodelled:
        return None
    if run.fp8_format:
        return (
            ("fp8-format", "MXFP8", 32) if run.fp8_recipe == "mxfp8" else ("fp8-format", "FP8", 16)
        )
    return ("fp4-format", "FP4", 16) if run.fp4_format else None


def _widths(run: MegatronConfig) -> Iterator[_Width]:
    """Those that are the input of a quantized product."""
    yield _Width("hidden-size", run.hidden)
    if not all(run.moe_layers):
        yield _Width("ffn-hidden-size", run.ffn, TP, run.tp)
    if run.has_moe_layers:
        flag = "moe-ffn-hidden-size" if run.version >= (0, 10) else "ffn-hidden-size"
        yield _Width(flag, run.expert_ffn, ETP if ETP in run.given else TP, run.etp)
        yield _Width(SHARED, run.moe_shared_expert_intermediate_size or 0, TP, run.tp)
        yield _Width("moe-latent-size", run.moe_latent_size or 0)
    if run.multi_latent_attention:
        yield _Width("q-lora-rank", run.q_lora_rank or 0)
        yield _Width("kv-lora-rank", run.kv_lora_rank)


@error
def quantized_widths(run: MegatronConfig) -> Problems:
    if not (found := _block(run)):
        return
    cause, name, block = found
    off = without(
        cause, "fp8-recipe", "fp8-param-gather", "fp4-param-gather", "first-last-layers-bf16"
    )
    for flag, size, split, parts in dict.fromkeys(_widths(run)):
        if size % parts == 0 and size // parts % block:
            share = f" leaves {size // parts} on each of {parts} ranks, which" * (parts > 1)
            yield Problem(
                [flag, cause, *[split] * (parts > 1)],
                f"--{flag} {size}{share} is no multiple of {block}, as {name} (--{cause}) needs",
                divisor(split, parts, size // block) if size % block == 0 else [],
                multiple(flag, size, block * parts),
                off,
            )
    width = run.v_head_dim if run.multi_latent_attention else run.head_width
    if run.heads % run.tp == 0 and (each := run.heads // run.tp * width) % block:
        message = (
            f"a rank's heads are {each} wide, no multiple of {block}, as {name} (--{cause}) needs"
        )
        yield Problem(["num-attention-heads", TP, cause], message, divisor(TP, run.tp, run.tp), off)


@error
def quantized_tokens(run: MegatronConfig) -> Problems:
    if not (found := _block(run)):
        return
    cause, name, block = found
    block = 8 if name == "FP8" else block
    parts = run.cp * (run.tp if run.uses_sequence_parallel else 1)
    if run.sequence % parts == 0 and (tokens := run.micro_batch * run.sequence // parts) % block:
        yield Problem(
            ["seq-length", "micro-batch-size", cause],
            f"--seq-length {run.sequence} gives a rank {tokens} tokens in a microbatch, "
            f"no multiple of {block}, as {name} (--{cause}) needs",
            multiple("seq-length", run.sequence, 2 * block * parts),
        )


@error
def attention_backend(run: MegatronConfig) -> Problems:
    """A backend that is forced leaves Transformer Engine none to fall back on."""
    if run.transformer_impl != "transformer_engine" or (kind := run.attention_backend) == "auto":
        return
    is_flash, is_half = kind == "flash", run.bf16 or run.fp16
    for feature in holding(
        setting(
            kind in ("flash", "fused") and not is_half,
            "FP32, without --bf16 or --fp16",
            "bf16",
            "fp16",
        ),
        setting(kind == "unfused" and run.cp > 1, f"CP {run.cp}", CP),
        valued(is_flash and run.softmax_type != "vanilla", "softmax-type", run.softmax_type),
        setting(kind == "local" and "spec" not in run.given, "without --spec local", "spec"),
    ):
        message = f"--{_BACKEND} {kind} cannot do {feature.text}"
        yield Problem([_BACKEND, *feature.flags], message, without(_BACKEND))


@warning
def flash_attention_heads(run: MegatronConfig) -> Problems:
    """FlashAttention 3 and 4, and the latest Transformer Engine, lift some of this."""
    if run.attention_backend != "flash" or run.transformer_impl != "transformer_engine":
        return
    if run.multi_latent_attention:
        keys, values = run.qk_head_dim + run.qk_pos_emb_head_dim, run.v_head_dim
    else:
        keys = values = run.head_width
    if keys != values or keys % 8 or keys > _WIDEST_FLASH_HEAD:
        yield Problem(
            [_BACKEND],
            f"--{_BACKEND} flash allows no other kernel, and FlashAttention 2 may have none for "
            f"keys {keys} and values {values} wide: the first step then finds no backend",
            without(_BACKEND),
        )


@warning
def offloaded_fp8_weights(run: MegatronConfig) -> Problems:
    if run.fp8_param_gather and run.optimizer_cpu_offload and run.fp8_recipe == "delayed":
        yield Problem(
            ["fp8-param-gather", "optimizer-cpu-offload"],
            "--fp8-param-gather with --optimizer-cpu-offload passes Megatron's checks, "
            "but is reported to crash while the optimizer is built",
            without("fp8-param-gather"),
        )
