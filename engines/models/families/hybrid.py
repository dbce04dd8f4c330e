"""Families in which some layers keep a state of fixed size: linear attention and Mamba."""

import math
from collections.abc import Callable
from dataclasses import replace

from engines.models import mixers
from engines.models.config import MAX_LAYERS, ModelConfig
from engines.models.families import parts
from engines.models.families.parts import (
    BIASED,
    FULL,
    INDEXED,
    LINEAR,
    SLIDING,
    SOFTMAX,
    Body,
    attention,
    every,
    experts,
    latent,
    mixed,
    stack,
)
from engines.models.mixers import Indexer, Mixer, Recurrence
from engines.models.model import Experts, Layer, Mlp

_SHARED = "shared_expert_intermediate_size"
_LETTERS = {"M": LINEAR, "*": FULL, "-": "mlp", "E": "moe"}


def _by_kind(config: ModelConfig, usual: Callable[[int], str], **by_kind: Mixer) -> list[Mixer]:
    return [by_kind[kind] for kind in parts.kinds(config, usual, *by_kind)]


def _gated_delta(config: ModelConfig) -> Recurrence:
    names = "num_value_heads num_key_heads key_head_dim value_head_dim conv_kernel_dim".split()
    return mixers.gated_delta(config.hidden, *(config.size(f"linear_{name}") for name in names))


def _qwen_mixers(config: ModelConfig, indexer: Indexer | None = None) -> list[Mixer]:
    full = attention(config, qk_norm="head", gate="channel", indexer=indexer)
    return _by_kind(
        config,
        every(config.size("full_attention_interval", otherwise=4), LINEAR),
        full_attention=full,
        linear_attention=_gated_delta(config),
        **{INDEXED: full} if indexer else {},
    )


def qwen3_next(config: ModelConfig) -> Body:
    sparse = experts(config, SOFTMAX, shared=_SHARED, is_shared_gated=True)
    return Body(stack(config, _qwen_mixers(config), mixed(config, sparse)))


def qwen3_5(config: ModelConfig) -> Body:
    return Body(stack(config, _qwen_mixers(config), [parts.mlp(config)] * config.depth))


def qwen4(config: ModelConfig) -> Body:
    hidden, streams = config.hidden, config.size("hc_count")
    heads, width = config.size("indexer_n_heads"), config.size("indexer_head_dim")
    indexer = Indexer(
        config.size("indexer_budget"),
        heads,
        width,
        ((heads + config.size("indexer_kv_heads")) * hidden + 2) * width,
        config.size("indexer_compress_ratio"),
    )
    mixing = streams * hidden * (1 + 2 * config.size("hc_lowrank"))
    sparse = [experts(config, SOFTMAX, shared=_SHARED, is_shared_gated=True)] * config.depth
    other = 2 * (mixing + streams * streams * hidden)
    layers = stack(config, _qwen_mixers(config, indexer), sparse, 0, other)
    embedded = config.size("ple_embed_dim", otherwise=hidden)
    ngrams = config.size("ngram_vocab_size_base") * embedded + (streams + 1) * hidden * embedded
    ngrams += streams * hidden * (3 + config.size("ple_conv_kernel_size"))
    tables = len({*(config.numbers("ple_layer_ids") or ())})
    traits = ("embeddings of n-grams",) * bool(tables)
    return Body(layers, traits, mixing - hidden + tables * ngrams, streams=streams)


def lara(config: ModelConfig) -> Body:
    usual = (LINEAR, SLIDING, LINEAR, FULL, SLIDING)
    found = _by_kind(
        config,
        lambda layer: usual[layer % len(usual)],
        full_attention=attention(config, qk_norm="head"),
        sliding_attention=attention(config, qk_norm="head", window=parts.window(config)),
        linear_attention=_gated_delta(config),
    )
    return Body(stack(config, found, [experts(config, SOFTMAX, shared=_SHARED)] * config.depth))


def _kimi_delta(config: ModelConfig, full_rank_gates: int = 0) -> Recurrence:
    """Of its two gates, those that are not of full rank pass through the width of a head."""
    table, hidden = config.inner("linear_attn_config"), config.hidden
    heads = table.optional("num_heads") or config.size("linear_num_heads")
    width = table.optional("head_dim") or config.size("linear_head_dim")
    kernel = table.optional("short_conv_kernel_size") or config.size("linear_conv_kernel_dim")
    inner, wide = heads * width, full_rank_gates or table.has("use_full_rank_gate")
    count = hidden * ((4 + wide) * inner + heads) + (2 - wide) * width * (hidden + inner)
    count += 3 * inner * kernel + inner + heads + width
    return Recurrence("kimi delta", heads, heads, width, width, kernel, 3 * inner, count)


def kimi_linear(config: ModelConfig) -> Body:
    """Kimi K3 too, whose further keys Transformers does not read."""
    listed = config.inner("linear_attn_config").numbers("full_attn_layers")
    full = {n - 1 for n in listed} if listed else range(4, config.depth, 4)
    found = _by_kind(
        config,
        lambda layer: FULL if layer in full else LINEAR,
        full_attention=latent(
            config, gate="channel" if config.has("mla_use_output_gate") else None
        ),
        linear_attention=_kimi_delta(config),
    )
    inner = config.optional("routed_expert_hidden_size")
    sparse = experts(config, BIASED, latent=inner, other=inner * config.has("latent_moe_use_norm"))
    attends = bool(config.optional("attn_res_block_size"))
    layers = stack(config, found, mixed(config, sparse, dense_first=1), 2 + 4 * attends)
    traits = ("attention over earlier layers",) * attends
    return Body(layers, traits, has_rope=False, can_tie=False)


def bailing(config: ModelConfig) -> Body:
    sizes = config.with_values(
        linear_num_heads=config.size("num_attention_heads"),
        linear_head_dim=config.optional("linear_head_dim") or config.size("head_dim"),
        linear_conv_kernel_dim=config.size("short_conv_kernel_size"),
    )
    found = _by_kind(
        config,
        every(config.size("layer_group_size"), LINEAR),
        full_attention=latent(config, gate="head"),
        linear_attention=_kimi_delta(sizes, full_rank_gates=2),
    )
    return Body(stack(config, found, mixed(config, experts(config, BIASED))), can_tie=False)


def glm5_next(config: ModelConfig) -> Body:
    own, pool = parts.indexer(config), config.size("index_kpool")
    count = own.parameters + own.width * (pool + config.hidden)
    indexers = parts.indexers(config, replace(own, parameters=count, tokens_per_key=pool))
    found = [
        _kimi_delta(config) if kind == LINEAR else latent(config, indexer=indexers[layer])
        for layer, kind in enumerate(parts.kinds(config, every(4, LINEAR), LINEAR, INDEXED))
    ]
    sparse = mixed(config, experts(config, BIASED), dense_first=3)
    streams = config.size("hc_mult")
    layers = stack(config, found, sparse, other=2 * mixers.hyper_connection(config.hidden, streams))
    return Body(layers, streams=streams)


def minimax(config: ModelConfig) -> Body:
    full = attention(config, window=parts.window(config))
    heads, width = full.heads, full.key_width
    count = heads * width * (5 * config.hidden + 1)
    usual = config.by_layer("attn_type_list", {0: LINEAR, 1: FULL}, every(2, FULL, LINEAR))
    found = _by_kind(
        config,
        usual.__getitem__,
        full_attention=full,
        linear_attention=Recurrence("lightning", heads, heads, width, width, 0, 0, count),
    )
    sparse = experts(config, SOFTMAX, "intermediate_size")
    return Body(stack(config, found, [sparse] * config.depth))


def lfm2(config: ModelConfig) -> Body:
    hidden, kernel = config.hidden, config.size("conv_L_cache")
    count = hidden * (4 * hidden + kernel + 5 * config.has("conv_bias"))
    if not config.get("layer_types"):
        raise ValueError("layer_types is missing")
    found = _by_kind(
        config,
        lambda _: FULL,
        full_attention=attention(config, qk_norm="head"),
        conv=Recurrence("convolution", 1, 1, 0, 0, kernel, hidden, count),
    )
    return Body(stack(config, found, mixed(config, experts(config, BIASED))))


def jamba(config: ModelConfig) -> Body:
    hidden, state, kernel = config.hidden, config.size("mamba_d_state"), config.size("mamba_d_conv")
    inner = hidden * config.size("mamba_expand")
    is_usual = config.get("mamba_dt_rank") == "auto"
    rank = math.ceil(hidden / 16) if is_usual else config.size("mamba_dt_rank")
    count = inner * (3 * hidden + kernel + 3 * state + 2 * rank + 2 + config.has("mamba_conv_bias"))
    count += rank + 2 * state + (2 * inner + hidden) * config.has("mamba_proj_bias")
    scan = Recurrence("mamba-1", inner, 1, state, 1, kernel, inner, count)

    def falls_on(name: str) -> list[bool]:
        period, offset = config.size(f"{name}_layer_period"), config.count(f"{name}_layer_offset")
        return [layer % period == offset for layer in range(config.depth)]

    found = [attention(config) if attends else scan for attends in falls_on("attn")]
    blocks: list[Mlp | Experts] = [parts.mlp(config)] * config.depth
    if config.size(*parts.EXPERTS) > 1:
        sparse = experts(config, replace(SOFTMAX, renormalizes=False), "intermediate_size")
        blocks = parts.chosen(config, falls_on("expert"), sparse)
    return Body(stack(config, found, blocks), has_rope=False)


def granite_hybrid(config: ModelConfig) -> Body:
    heads = config.size("mamba_n_heads")
    scan = mixers.mamba(
        config.hidden,
        heads,
        config.size("mamba_n_groups"),
        config.size("mamba_d_state"),
        config.hidden * config.size("mamba_expand") // heads,
        config.size("mamba_d_conv"),
    )
    found = _by_kind(
        config, lambda _: LINEAR, full_attention=attention(config), linear_attention=scan
    )
    block: Mlp | Experts = parts.mlp(config, "shared_intermediate_size")
    if config.optional(*parts.EXPERTS):
        block = experts(config, SOFTMAX, "intermediate_size", "shared_intermediate_size")
    has_rope = config.word("position_embedding_type") == "rope"
    return Body(stack(config, found, [block] * config.depth), has_rope=has_rope)


def nemotron_h(config: ModelConfig) -> Body:
    """Each layer is one part, and their list decides how many there are."""
    pattern = config.get("hybrid_override_pattern")
    listed = config.get("layers_block_type", "layer_types")
    name = "layers_block_type" if listed or not pattern else "hybrid_override_pattern"
    listed = listed or pattern or "ME*-"
    if not isinstance(listed, str | list) or len(listed) > MAX_LAYERS:
        raise ValueError(f"{name} must list up to {MAX_LAYERS} layers")
    config = config.with_values(num_hidden_layers=len(listed), **{name: [*listed]})
    meanings = _LETTERS | {kind: kind for kind in _LETTERS.values()}
    kinds = config.by_layer(name, meanings | {"mamba": LINEAR, "attention": FULL}, str)

    def layer(kind: str) -> Layer:
        bare = Layer(None, None, None, config.hidden)
        if kind == FULL:
            return replace(bare, mixer=attention(config, qkv_bias=False, output_bias=False))
        if kind == "mlp":
            return replace(bare, mlp=replace(parts.mlp(config), is_gated=False))
        if kind == "moe":
            found = experts(config, BIASED, shared="moe_shared_expert_intermediate_size")
            found = replace(
                found,
                expert=Mlp(found.expert.width, False),
                shared=found.shared and Mlp(found.shared.width, False),
                latent=config.optional("moe_latent_size"),
            )
            return replace(bare, experts=found)
        scan = mixers.mamba(
            config.hidden,
            config.size("mamba_num_heads"),
            config.size("mamba_n_groups", "n_groups"),
            config.size("ssm_state_size"),
            config.size("mamba_head_dim"),
            config.size("mamba_d_conv", "conv_kernel"),
        )
        return replace(bare, mixer=scan)

    return Body([*map(layer, kinds)], has_rope=False, can_tie=False)
