"""Families whose attention or experts are like no other's."""

import math
from dataclasses import replace

from engines.models.config import ModelConfig
from engines.models.families import parts
from engines.models.families.grouped import POST_NORMS
from engines.models.families.parts import (
    BIASED,
    FULL,
    INDEXED,
    SLIDING,
    SOFTMAX,
    Body,
    attention,
    every,
    experts,
    mixed,
    stack,
)
from engines.models.mixers import Attention, Indexer
from engines.models.model import Experts, Layer, Mlp

_CONVOLUTIONS = "short convolutions around attention"
_KOLIBRI_SOURCES = (0, 0, 0, 3, 4, 5, 5, 5, 5, 0)


def gemma4(config: ModelConfig) -> Body:
    hidden, depth = config.hidden, config.depth
    keys_are_values = config.has("attention_k_eq_v")
    wide = {"head_dim": config.size("global_head_dim", otherwise=512)}
    if (kv_heads := config.optional("num_global_key_value_heads")) and keys_are_values:
        wide["num_key_value_heads"] = kv_heads
    kinds = [*parts.kinds(config, every(6), SLIDING)[:-1], FULL]
    first_borrower = depth - config.optional("num_kv_shared_layers")
    own_input = config.optional("hidden_size_per_layer_input")
    sparse = None
    if config.has("enable_moe_block"):
        sparse = experts(config, SOFTMAX, other=4 * hidden + config.size(*parts.EXPERTS))

    def layer(number: int) -> Layer:
        is_full, borrows = kinds[number] == FULL, 0 < first_borrower <= number
        mixer = attention(
            config.of_layer(number, **wide if is_full else {}),
            window=None if is_full else parts.window(config),
            qk_norm="head",
            borrows_cache=borrows,
        )
        if is_full and keys_are_values and not borrows:
            mixer = replace(mixer, other=-mixer.kv_heads * mixer.value_width * hidden)
        width = config.size("intermediate_size") * (
            1 + (borrows and config.has("use_double_wide_mlp"))
        )
        return Layer(mixer, Mlp(width), sparse, hidden * (4 + bool(own_input) + 2 * own_input))

    table = own_input and depth * (config.size("vocab_size_per_layer_input") + hidden) + 1
    traits = (POST_NORMS, *["an embedding for each layer"] * bool(own_input))
    return Body([*map(layer, range(depth))], traits, table * own_input)


def diffusion_gemma(config: ModelConfig) -> Body:
    body = gemma4(config.with_values(enable_moe_block=True, attention_k_eq_v=True))
    return body._replace(traits=(*body.traits, "decoding by diffusion"))


def doge(config: ModelConfig) -> Body:
    mixer = attention(config, qk_norm="head", window=parts.window(config))
    mixer = replace(mixer, other=mixer.kv_heads * (mixer.kv_heads * mixer.value_width + 1))
    block: Mlp | Experts = parts.mlp(config)
    if config.has("is_moe") and isinstance(block, Mlp):
        count = config.size(*parts.EXPERTS)
        keys = (2 * math.isqrt(count) - count) * config.hidden  # in place of a row for each
        block = Experts(count, config.size(*parts.TOP_K), Mlp(1, False), shared=block, other=keys)
    layers = stack(config, [mixer] * config.depth, [block] * config.depth, norms=4)
    return Body(
        layers, ("a learned attention mask", "experts of one neuron, found by product keys")
    )


def jetmoe(config: ModelConfig) -> Body:
    sparse = experts(config, SOFTMAX, "intermediate_size", other=config.hidden)
    kv_heads, width = config.size("num_key_value_heads"), config.size("kv_channels")
    idle = 2 * (sparse.count - sparse.top_k) * kv_heads * width
    other = (idle + sparse.count + 1) * config.hidden
    mixer = Attention(kv_heads * sparse.top_k, kv_heads, width, width, other=other)
    layers = stack(config, [mixer] * config.depth, [sparse] * config.depth)
    return Body(layers, ("experts in attention",))


def minimax_m3(config: ModelConfig) -> Body:
    older = config.inner("sparse_attention_config")
    heads = older.optional("sparse_num_index_heads") or config.size("index_n_heads")
    width = older.optional("sparse_index_dim") or config.size("index_head_dim")
    blocks = older.optional("sparse_topk_blocks") or config.size("index_topk_blocks")
    keys = blocks * (older.optional("sparse_block_size") or config.size("index_block_size"))
    indexer = Indexer(keys, heads, width, width * ((heads + 1) * config.hidden + 2))
    listed = config.with_values(sparse_attention_freq=older.get("sparse_attention_freq"))
    usual = listed.by_layer("sparse_attention_freq", {0: FULL, 1: INDEXED}, lambda _: FULL)
    mixers = [
        attention(config, qk_norm="head", indexer=None if kind == FULL else indexer)
        for kind in parts.kinds(config, usual.__getitem__, INDEXED, "minimax_m3_sparse")
    ]
    sparse = experts(config, BIASED, "intermediate_size", "shared_intermediate_size")
    if config.optional("moe_intermediate_size") not in (0, sparse.expert.width):
        raise ValueError("moe_intermediate_size and intermediate_size give the experts two widths")
    return Body(stack(config, mixers, mixed(config, sparse, "dense_intermediate_size")))


def kolibri_sparse(config: ModelConfig) -> Body:
    kinds = parts.kinds(config, every(5, last=INDEXED), SLIDING, INDEXED)
    indexed = [layer for layer, kind in enumerate(kinds) if kind == INDEXED]
    sources = config.listed("kv_source_layers")
    if sources is None and len(indexed) > len(_KOLIBRI_SOURCES):
        raise ValueError("kv_source_layers is missing")
    usual = {layer: indexed[n] for layer, n in zip(indexed, _KOLIBRI_SOURCES, strict=False)}
    mixers = [
        attention(
            config,
            qk_norm="head",
            window=parts.window(config) if kind == SLIDING else None,
            indexer=Indexer(config.size("index_topk")) if kind == INDEXED else None,
            borrows_cache=(sources[layer] if sources else usual.get(layer, layer)) != layer,
        )
        for layer, kind in enumerate(kinds)
    ]
    sparse = experts(config, BIASED, shared="shared_expert_intermediate_size")
    first = 2 * (config.get("mlp_only_layers") is None)
    blocks = mixed(config, sparse, "mlp_only_intermediate_size", dense_first=first)
    return Body(stack(config, mixers, blocks, norms=4), (POST_NORMS,))


def zaya(config: ModelConfig) -> Body:
    full, hidden = attention(config), config.hidden
    channels = (full.heads + full.kv_heads) * full.key_width
    kernels = config.size("cca_time0") + config.size("cca_time1") * full.key_width + 2
    full = replace(full, other=channels * kernels + full.kv_heads)
    by_kind = {"hybrid": full, "hybrid_sliding": replace(full, window=parts.window(config))}
    sparse, inner = experts(config, SOFTMAX), config.size("router_hidden_size")
    router = inner * (hidden + 2 * inner + sparse.count + 6) - sparse.count * hidden
    blocks = [replace(sparse, other=router)] * config.depth
    layers = stack(config, config.by_layer("layer_types", by_kind, lambda _: full), blocks, 10)
    return Body(layers, (_CONVOLUTIONS, "an MLP as the router", "scaled residuals"), 2 * hidden)


def _inkling_mixers(config: ModelConfig) -> list[Attention]:
    names = ("num_attention_heads", "num_key_value_heads", "head_dim")
    local = config.with_values(**{name: config.get(f"swa_{name}") for name in names})
    full, sliding = attention(config), attention(local, window=parts.window(config))
    listed = config.numbers("local_layer_ids")

    def usual(layer: int) -> Attention:
        return sliding if ((layer + 1) % 6 if listed is None else layer in listed) else full

    return config.by_layer("layer_types", {"hybrid": full, "hybrid_sliding": sliding}, usual)


def _padding(config: ModelConfig) -> int:
    """Rows of the embedding that the output layer lacks."""
    rows = config.size("vocab_size")
    return rows - config.size("unpadded_vocab_size", otherwise=rows)


def inkling(config: ModelConfig) -> Body:
    hidden, kernel, relative = config.hidden, config.size("conv_kernel_size"), config.size("d_rel")

    def completed(mixer: Attention) -> Attention:
        other = relative * (mixer.heads * hidden + (mixer.window or config.size("rel_extent")))
        return replace(mixer, qk_norm="head", other=other + int(mixer.cache.per_token) * kernel)

    is_older = bool(config.get("dense_intermediate_size"))
    sparse = experts(config, BIASED, "intermediate_size" if is_older else "moe_intermediate_size")
    sparse = replace(sparse, other=config.optional("n_shared_experts") * hidden + 1)
    blocks = mixed(config, sparse, "dense_intermediate_size" if is_older else "intermediate_size")
    layers = stack(config, map(completed, _inkling_mixers(config)), blocks, 2 + 2 * kernel)
    return Body(layers, (_CONVOLUTIONS, "learned relative positions"), hidden, has_rope=False)


def inkling2(config: ModelConfig) -> Body:
    hidden, kernel, relative = config.hidden, config.size("conv_kernel_size"), config.size("d_rel")

    def completed(mixer: Attention) -> Attention:
        other = mixer.heads * (mixer.key_width + hidden + relative * (hidden + 1))
        other += (
            relative * config.size("rel_extent") + 2 * mixer.kv_heads * mixer.key_width * kernel
        )
        other += 0 if mixer.window else hidden * (2 * mixer.kv_heads * kernel + 4)
        return replace(mixer, gate="channel", other=other)

    blocks = [experts(config, BIASED)] * config.depth
    layers = stack(config, map(completed, _inkling_mixers(config)), blocks, 4 + 2 * kernel)
    traits = (_CONVOLUTIONS, "learned relative positions", "attention over earlier layers")
    return Body(layers, traits, hidden * (1 - _padding(config)), has_rope=False)


def inkling2_loop(config: ModelConfig) -> Body:
    body, table = inkling2(config), config.inner("loop_config")
    start = table.count("core_start", otherwise=config.count("loop_layer_index_start"))
    end = table.count("core_end", otherwise=config.count("loop_layer_index_end"))
    rank = table.size("gate_rank", otherwise=config.size("loop_gate_rank"))
    gates = max(end - start, 0) * 4 * config.hidden * (4 * rank + 1)
    traits = (*body.traits, "middle layers that run several times")
    return body._replace(traits=traits, other=body.other + gates)
