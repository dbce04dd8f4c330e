"""Families with multi-head or grouped-query attention in every layer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from engines.models.config import ModelConfig
from engines.models.families import parts
from engines.models.families.parts import (
    BIASED,
    FULL,
    SLIDING,
    SOFTMAX,
    Body,
    attention,
    attentions,
    every,
    experts,
    mixed,
    stack,
)
from engines.models.mixers import Attention
from engines.models.model import Experts, Mlp, Router

POST_NORMS = "a norm on the output of attention and of the MLP"
_SHARED = "shared_expert_intermediate_size"


def _alike(config: ModelConfig, **changes: Any) -> list[Attention]:
    """A window, if there is one, is in every layer."""
    return attentions(config, lambda _: SLIDING if parts.window(config) else FULL, **changes)


def _rotary_if_sliding(mixers: list[Attention]) -> list[Attention]:
    return [replace(mixer, is_rotary=bool(mixer.window)) for mixer in mixers]


def _from_max_window_layers(config: ModelConfig) -> Callable[[int], str]:
    first = config.count("max_window_layers", otherwise=0)
    return lambda layer: SLIDING if parts.window(config) and layer >= first else FULL


def llama(config: ModelConfig, **changes: Any) -> Body:
    mixers = attentions(config, _from_max_window_layers(config), **changes)
    return Body(stack(config, mixers, [parts.mlp(config)] * config.depth))


def mixtral(config: ModelConfig, router: Router = SOFTMAX, **changes: Any) -> Body:
    sparse = experts(config, router, "intermediate_size", "shared_intermediate_size")
    return Body(stack(config, _alike(config, **changes), [sparse] * config.depth))


def flex_olmo(config: ModelConfig) -> Body:
    return mixtral(config, qk_norm="all")._replace(traits=("norms after the parts, not before",))


def phimoe(config: ModelConfig) -> Body:
    hidden = config.hidden
    layers = [replace(layer, other=4 * hidden) for layer in mixtral(config).layers]
    other = hidden + config.has("lm_head_bias") * config.size("vocab_size")
    return Body(layers, ("SparseMixer routing",), other, "LayerNorm")


def granite_swa(config: ModelConfig) -> Body:
    mixers = attentions(config, lambda layer: SLIDING if layer % 4 else FULL, sinks=True)
    sparse = experts(config, SOFTMAX, "intermediate_size", "shared_intermediate_size")
    return Body(stack(config, mixers, [sparse] * config.depth))


def dbrx(config: ModelConfig) -> Body:
    ffn = ModelConfig(
        config.inner("ffn_config").entries,
        {"ffn_hidden_size": 3584, "moe_num_experts": 4, "moe_top_k": 1},
    )
    kv_heads = config.inner("attn_config").size("kv_n_heads", otherwise=1)
    sparse = [experts(ffn, SOFTMAX, "ffn_hidden_size")] * config.depth
    return Body(stack(config, _alike(config, kv_heads=kv_heads), sparse), norm="LayerNorm")


def aria(config: ModelConfig) -> Body:
    sparse = experts(config, SOFTMAX, "intermediate_size")
    return Body(stack(config, attentions(config), [sparse] * config.depth))


def hunyuan(config: ModelConfig) -> Body:
    def sparse(layer: int) -> Experts:
        names = ("num_experts", "moe_topk", "moe_intermediate_size", "num_shared_expert")
        listed = (name for name in names if isinstance(config.get(name), list))
        own = config.with_values(**{name: (config.listed(name) or [])[layer] for name in listed})
        if own.optional("moe_intermediate_size") not in (0, own.size("intermediate_size")):
            raise ValueError("moe_intermediate_size differs from intermediate_size")
        return experts(own, SOFTMAX, "intermediate_size", "intermediate_size")

    return Body(stack(config, attentions(config, qk_norm="head"), map(sparse, range(config.depth))))


def gpt_oss(config: ModelConfig) -> Body:
    sparse = experts(config, SOFTMAX, "intermediate_size")
    sparse = replace(sparse, expert=replace(sparse.expert, bias=True), other=sparse.count)
    return Body(stack(config, attentions(config, every(2), sinks=True), [sparse] * config.depth))


def qwen2_moe(config: ModelConfig) -> Body:
    last = config.count("max_window_layers")
    mixers = attentions(
        config, lambda n: FULL if n % 2 or n >= last else SLIDING, qkv_bias=config.has("qkv_bias")
    )
    sparse = experts(config, SOFTMAX, shared=_SHARED, is_shared_gated=True)
    return Body(stack(config, mixers, mixed(config, sparse)))


def qwen3_moe(config: ModelConfig) -> Body:
    sparse = experts(config, SOFTMAX)
    return Body(stack(config, _alike(config, qk_norm="head"), mixed(config, sparse)))


def plain(
    config: ModelConfig,
    router: Router = BIASED,
    usual: Callable[[int], str] = lambda _: FULL,
    dense_first: int = 1,
    **changes: Any,
) -> Body:
    """Some dense layers, and then experts, with shared ones as wide as the others."""
    sparse = mixed(config, experts(config, router), dense_first=dense_first)
    return Body(stack(config, attentions(config, usual, **changes), sparse))


def glm4_moe(config: ModelConfig, dense_first: int = 1) -> Body:
    norm = "head" if config.has("use_qk_norm") else None
    return plain(config, dense_first=dense_first, qk_norm=norm, output_bias=False)


def dots1(config: ModelConfig) -> Body:
    return plain(config, usual=_from_max_window_layers(config), qk_norm="head")


def exaone(config: ModelConfig) -> Body:
    pattern = config.get("sliding_window_pattern")
    period = len(pattern) if isinstance(pattern, str) else config.size("sliding_window_pattern")
    mixers = _rotary_if_sliding(attentions(config, every(period or 1), qk_norm="head"))
    return Body(stack(config, mixers, mixed(config, experts(config, BIASED))))


def deepseek_ocr(config: ModelConfig) -> Body:
    """Its window spares the prompt, so the cache is taken as whole."""
    return plain(config.with_values(head_dim=None, layer_types=None), Router(renormalizes=False))


def afmoe(config: ModelConfig) -> Body:
    usual = every(config.size("global_attn_every_n_layers"))
    mixers = _rotary_if_sliding(attentions(config, usual, qk_norm="head", gate="channel"))
    sparse = experts(config, BIASED, other=config.size(*parts.EXPERTS))
    return Body(stack(config, mixers, mixed(config, sparse), norms=4), (POST_NORMS,))


def beam(config: ModelConfig) -> Body:
    mixers = attentions(
        config,
        lambda layer: FULL if layer == config.depth - 1 else every(6)(layer),
        qk_norm="head",
        gate="channel",
        other=config.size("num_attention_heads"),
    )
    sparse = mixed(config, experts(config, BIASED), dense_first=3)
    return Body(stack(config, mixers, sparse, norms=4), (POST_NORMS,))


def cohere(config: ModelConfig) -> Body:
    first = config.optional("first_k_dense_replace")
    early = every(config.size("prefix_dense_sliding_window_pattern"))
    late = every(config.size("sliding_window_pattern"))
    mixers = attentions(config, lambda n: early(n) if n < first else late(n - first))
    dense = "prefix_dense_intermediate_size", "intermediate_size"
    sparse = experts(config, SOFTMAX, "intermediate_size")
    width = dense[not config.get(dense[0])]
    return Body(
        stack(config, _rotary_if_sliding(mixers), mixed(config, sparse, width), norms=1),
        ("attention and the MLP side by side",),
        norm="RMSNorm" if config.get("rms_norm_eps") else "LayerNorm",
    )


def ergo(config: ModelConfig) -> Body:
    mixers = attentions(
        config, every(config.size("global_attention_every_n_layers")), qk_norm="head"
    )
    sparse = experts(config, BIASED, shared="shared_intermediate_size")
    sparse = replace(
        sparse,
        expert=Mlp(sparse.expert.width, False),
        shared=sparse.shared and Mlp(sparse.shared.width, False),
        other=(sparse.count + 1) * config.hidden,
    )
    blocks = mixed(config, sparse, "first_dense_intermediate_size")
    blocks = [Mlp(each.width, False) if isinstance(each, Mlp) else each for each in blocks]
    return Body(stack(config, mixers, blocks, norms=4), (POST_NORMS, "a norm after each expert"))


def ernie(config: ModelConfig) -> Body:
    first, period = config.count("moe_layer_start_index"), config.size("moe_layer_interval")
    to_the_end = config.get("moe_layer_end_index") == -1
    last = config.depth if to_the_end else config.count("moe_layer_end_index")
    is_sparse = [first <= n <= last and (n + 1) % period == 0 for n in range(config.depth)]
    sparse = experts(config, Router(balances_by_bias=True), other=config.size(*parts.EXPERTS))
    return Body(stack(config, _ernie_attention(config), parts.chosen(config, is_sparse, sparse)))


def ernie_vl(config: ModelConfig) -> Body:
    widths = config.numbers("moe_intermediate_size") or [1536, 512]
    if len(widths) != 2:
        raise ValueError("moe_intermediate_size must list two widths: for text and for images")
    for name in ("moe_num_experts", "moe_layer_start_index", "moe_layer_end_index"):
        if isinstance(config.get(name), list):  # once for each of the two
            config = config.with_values(**{name: min(config.numbers(name) or [0])})
    sparse = experts(config.with_values(moe_intermediate_size=widths[0]), SOFTMAX)
    for_images = sparse.count * ((3 * widths[1] + 1) * config.hidden + 2)
    blocks = mixed(config, replace(sparse, other=for_images), dense_first=1)
    return Body(stack(config, _ernie_attention(config), blocks), ("experts for images",))


def _ernie_attention(config: ModelConfig) -> list[Attention]:
    return attentions(config, qkv_bias=config.has("use_bias"), output_bias=config.has("use_bias"))


def flint(config: ModelConfig) -> Body:
    def usual(layer: int) -> str:
        return FULL if layer < 2 or layer % 4 == 1 or layer == config.depth - 1 else SLIDING

    first = 2 * (config.get("mlp_only_layers") is None)
    sparse = mixed(config, experts(config, SOFTMAX, shared=_SHARED), dense_first=first)
    return Body(stack(config, attentions(config, usual, qk_norm="head", sinks=True), sparse))


def kolibri(config: ModelConfig) -> Body:
    sparse = [experts(config, BIASED, shared=_SHARED)] * config.depth
    return Body(
        stack(config, attentions(config, every(5), qk_norm="head"), sparse, 4), (POST_NORMS,)
    )


def laguna(config: ModelConfig) -> Body:
    gate = "head" if config.get("gating") in (True, "per-head") else "channel"
    mixers = attentions(config, qk_norm="head", gate=gate)
    if config.listed("num_attention_heads_per_layer"):
        heads = config.numbers("num_attention_heads_per_layer") or []
        mixers = [replace(mixer, heads=max(n, 1)) for mixer, n in zip(mixers, heads, strict=False)]
    sparse = experts(config, BIASED, shared=_SHARED, other=config.size(*parts.EXPERTS))
    return Body(stack(config, mixers, mixed(config, sparse, dense_first=1)))


def llama4(config: ModelConfig) -> Body:
    chunk = config.optional("attention_chunk_size") or None
    norm = "unit" if config.has("use_qk_norm") else None
    chunked = attention(config, window=chunk, is_chunked=True, qk_norm=norm)
    period = config.size("no_rope_layer_interval")
    if not config.get("no_rope_layers"):
        config = config.with_values(no_rope_layers=None)
    has_rope = config.by_layer(
        "no_rope_layers", {0: False, 1: True}, lambda n: (n + 1) % period > 0
    )
    by_kind = {"chunked_attention": chunked, FULL: attention(config, is_rotary=False)}
    mixers = config.by_layer("layer_types", by_kind, lambda n: by_kind[FULL])
    if not config.get("layer_types"):
        mixers = [chunked if each else by_kind[FULL] for each in has_rope]
    step, listed = config.size("interleave_moe_layer_step"), config.numbers("moe_layers")
    numbers = {*(range(step - 1, config.depth, step) if listed is None else listed)}
    sparse = experts(
        config,
        Router("sigmoid", renormalizes=False, weighs_inputs=True),
        *["intermediate_size"] * 2,
    )
    is_sparse = [n in numbers for n in range(config.depth)]
    blocks = parts.chosen(config, is_sparse, sparse, "intermediate_size_mlp")
    return Body(stack(config, mixers, blocks))


def mimo(config: ModelConfig) -> Body:
    own_window = config.optional("sliding_window_size")
    full = attention(config, value_width=config.size("v_head_dim"))
    sliding = replace(
        full,
        kv_heads=config.size("swa_num_key_value_heads", otherwise=2 * full.kv_heads),
        window=own_window + 1 if own_window else config.size("sliding_window"),
        sinks=True,
    )
    usual = config.by_layer(
        "hybrid_layer_pattern", {0: FULL, 1: SLIDING}, lambda n: every(6)(n) if n else FULL
    )
    mixers = [
        full if k == FULL else sliding for k in parts.kinds(config, usual.__getitem__, SLIDING)
    ]
    return Body(stack(config, mixers, mixed(config, experts(config, BIASED), dense_first=1)))


def muse(config: ModelConfig) -> Body:
    mixers = attentions(
        config, lambda layer: SLIDING if (config.depth - 1 - layer) % 4 else FULL, gate="channel"
    )
    inner = config.size("moe_hidden_size")
    sparse = mixed(config, experts(config, BIASED, latent=inner, other=2 * inner))
    return Body(
        stack(config, _rotary_if_sliding(mixers), sparse, norms=5), (POST_NORMS, "gated residuals")
    )


def step(config: ModelConfig) -> Body:
    heads = config.size("num_attention_heads")
    heads = config.inner("attention_other_setting").size("num_attention_heads", otherwise=heads)
    sliding = {"num_attention_heads": config.size("num_sliding_attention_heads", otherwise=heads)}
    gate = "head" if config.get("gating") in (None, True, "per-head") else "channel"
    mixers = [
        attention(
            config.of_layer(layer, **sliding if kind == SLIDING else {}),
            window=parts.window(config) if kind == SLIDING else None,
            qk_norm="head",
            gate=gate,
        )
        for layer, kind in enumerate(parts.kinds(config, lambda _: FULL, SLIDING))
    ]
    if (listed := config.get("moe_layers_enum")) is not None:
        numbers = {
            str(n).strip() for n in (listed if isinstance(listed, list) else str(listed).split(","))
        }
        config = config.with_values(
            moe_layer_freq=[int(str(n) in numbers) for n in range(config.depth)]
        )
    sparse = experts(config, BIASED, shared="share_expert_dim")
    return Body(stack(config, mixers, mixed(config, sparse, dense_first=3)))


qwen2 = partial(llama, qkv_bias=True)
qwen3 = partial(llama, qk_norm="head")
olmoe = partial(mixtral, qk_norm="all")
minimax_m2 = partial(mixtral, router=BIASED, qk_norm="all")
solar = partial(glm4_moe, dense_first=0)
hy_v3 = partial(plain, qk_norm="head")
mellum = partial(plain, router=SOFTMAX, dense_first=0, qk_norm="head")
minicpm = partial(plain, gate="channel")
