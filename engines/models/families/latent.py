"""Families with DeepSeek's latent attention, in full or sparse."""

from dataclasses import replace
from functools import partial

from engines.models import mixers
from engines.models.config import ModelConfig
from engines.models.families import parts
from engines.models.families.parts import (
    BIASED,
    INDEXED,
    SLIDING,
    SOFTMAX,
    Body,
    experts,
    latent,
    mixed,
    stack,
)
from engines.models.mixers import CompressedAttention, LatentAttention
from engines.models.model import Layer, Router

_COMPRESSED = {4: "compressed_sparse_attention", 128: "heavily_compressed_attention"}


def deepseek(config: ModelConfig, router: Router = BIASED) -> Body:
    sparse = mixed(config, experts(config, router), dense_first=1)
    return Body(stack(config, [latent(config)] * config.depth, sparse))


deepseek_v2 = partial(deepseek, router=SOFTMAX)


def axk1(config: ModelConfig) -> Body:
    layers = [
        replace(layer, other=layer.other + config.hidden * bool(layer.experts))
        for layer in deepseek(config).layers
    ]
    return Body(layers, ("a norm after the experts",))


def _sparse(config: ModelConfig, mixer: LatentAttention, period: int = 1) -> list[LatentAttention]:
    parts.kinds(config, lambda _: INDEXED, INDEXED)
    indexers = parts.indexers(config, parts.indexer(config), period)
    return [replace(mixer, indexer=each) for each in indexers]


def deepseek_v32(config: ModelConfig) -> Body:
    sparse = mixed(config, experts(config, BIASED))
    return Body(stack(config, _sparse(config, latent(config)), sparse))


def axk2(config: ModelConfig) -> Body:
    plain, gated_norm = latent(config), 2 * config.size("gated_norm_rank") * config.hidden
    queries = plain.heads * (plain.plain_width + plain.rotary_width)
    # One product makes the queries and the gate, from the latent query before and after its norm.
    gate = plain.query_rank * (queries + 2 * plain.heads * plain.value_width)
    sparse = mixed(config, experts(config, BIASED), dense_first=1)
    layers = [
        replace(layer, other=layer.other + gated_norm * (1 + bool(layer.experts)))
        for layer in stack(config, _sparse(config, replace(plain, other=gate)), sparse)
    ]
    return Body(layers, ("gated norms", "a gate on attention's output"))


def hy_v4(config: ModelConfig) -> Body:
    streams = config.size("hc_mult")
    mixing = streams * (streams * config.hidden + 1) + 1
    attentions = _sparse(config, latent(config, gate="channel", sinks=True), period=4)
    sparse = mixed(config, experts(config, BIASED), dense_first=1)
    return Body(stack(config, attentions, sparse, other=4 * mixing), other=mixing, streams=streams)


def dots3(config: ModelConfig) -> Body:
    usual = {"num_attention_heads": 64, "q_lora_rank": 1024, "kv_lora_rank": 1024}
    usual |= {"qk_nope_head_dim": 192, "v_head_dim": 128}
    sliding = {name: config.size(f"swa_{name}", otherwise=size) for name, size in usual.items()}
    rotary = config.size("swa_head_dim", otherwise=256) - sliding["qk_nope_head_dim"]
    sliding["qk_rope_head_dim"] = config.count("swa_qk_rope_head_dim", otherwise=rotary)
    is_indexed = config.get("use_dsa")
    if is_indexed is None and "per_layer_config" not in config.entries:
        is_indexed = True
    slides = config.has("use_sliding_window", otherwise=True)

    def attention(layer: int, kind: str) -> LatentAttention:
        own = config.of_layer(layer, **sliding if kind == SLIDING else {})
        found = latent(own, gate="head", other=own.count("qk_rope_head_dim"))
        if kind == SLIDING:
            return replace(found, window=parts.window(config) or 512)
        has_one = kind == INDEXED if is_indexed is None else is_indexed
        return replace(found, indexer=parts.indexer(config) if has_one else None)

    kinds = parts.kinds(
        config, lambda n: SLIDING if slides and n > 1 and n % 4 != 1 else INDEXED, SLIDING, INDEXED
    )
    shared = "moe_shared_expert_intermediate_size", "shared_experts_intermediate_size"
    width = config.size(shared[not config.get(shared[0])]) * config.count("n_shared_experts")
    sparse = experts(config.with_values(shared_width=width), BIASED, shared="shared_width")
    attentions = [attention(layer, kind) for layer, kind in enumerate(kinds)]
    return Body(stack(config, attentions, mixed(config, sparse, dense_first=1)))


def mistral_large4(config: ModelConfig) -> Body:
    own = parts.indexer(config, config.hidden)
    own = replace(own, parameters=own.parameters + 2 * (config.hidden + own.heads))
    rotated = latent(config, query_rank=0, other=2 * config.size("num_attention_heads"))
    plain = replace(rotated, plain_width=rotated.plain_width + rotated.rotary_width, rotary_width=0)
    period = config.size("no_rope_layer_interval", otherwise=4)
    bases = config.by_layer(
        "no_rope_layers", {0: plain, 1: rotated}, lambda n: rotated if (n + 1) % period else plain
    )
    sources = config.listed("kv_source_layers") or range(config.depth)
    parts.kinds(config, lambda _: INDEXED, INDEXED)
    attentions = [
        replace(bases[layer], indexer=indexer, borrows_cache=sources[layer] != layer)
        for layer, indexer in enumerate(parts.indexers(config, own))
    ]
    return Body(stack(config, attentions, mixed(config, experts(config, SOFTMAX))))


def longcat(config: ModelConfig) -> Body:
    """Each of its layers is two here: both have a dense MLP, and the first the experts too."""
    pairs = config.with_values(num_hidden_layers=config.get("num_layers")).depth
    idle = config.optional("zero_expert_num")
    router = Router(renormalizes=False, balances_by_bias=True)
    sparse = experts(config, router, "expert_ffn_hidden_size", other=idle * config.hidden)
    second = Layer(latent(config), parts.mlp(config, "ffn_hidden_size"), None, 2 * config.hidden)
    traits = ("a shortcut around the experts", *["experts that compute nothing"] * bool(idle))
    return Body([replace(second, experts=sparse), second] * pairs, traits)


def deepseek_v4(config: ModelConfig) -> Body:
    hidden, rank, width = config.hidden, config.size("q_lora_rank"), config.size("head_dim")
    rates = config.inner("compress_rates")
    near = config.size("compress_rate_csa", otherwise=rates.size(_COMPRESSED[4], otherwise=4))
    far = config.size("compress_rate_hca", otherwise=rates.size(_COMPRESSED[128], otherwise=128))
    heads, index_width, top_k = map(config.size, ("index_n_heads", "index_head_dim", "index_topk"))
    indexer = mixers.pooling_indexer(hidden, rank, heads, index_width, top_k, near)
    rotary = int(width * config.real("partial_rotary_factor", otherwise=0.125))
    local = CompressedAttention(
        config.size("num_attention_heads"),
        width,
        config.count("qk_rope_head_dim", otherwise=rotary),
        rank,
        config.size("o_groups"),
        config.size("o_lora_rank"),
        config.size("sliding_window"),
        0,
    )
    by_kind = {
        SLIDING: local,
        _COMPRESSED[4]: replace(local, tokens_per_key=near, indexer=indexer),
        _COMPRESSED[128]: replace(local, tokens_per_key=far),
    }
    usual = config.by_layer(
        "compress_ratios",
        {0: SLIDING, **_COMPRESSED},
        lambda n: _COMPRESSED[4 if n > 2 and n % 2 else 128],
    )
    attentions = config.by_layer("layer_types", by_kind, lambda n: by_kind[usual[n]])
    streams = config.size("hc_mult")
    learned = experts(config, BIASED, shared="moe_intermediate_size")
    hashed = replace(learned, router=replace(learned.router, is_hash=True))
    first = config.count("num_hash_layers", otherwise=3)
    sparse = config.by_layer(
        "mlp_layer_types",
        {"hash_moe": hashed, "moe": learned},
        lambda n: hashed if n < first else learned,
    )
    layers = stack(config, attentions, sparse, other=2 * mixers.hyper_connection(hidden, streams))
    return Body(layers, other=streams * (streams * hidden + 1) + 1, streams=streams)
