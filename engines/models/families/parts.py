"""The parts that most families share, read from the keys that most of them use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from engines.models.config import ModelConfig
from engines.models.mixers import Attention, Indexer, LatentAttention, Mixer, latent_indexer
from engines.models.model import Experts, Layer, Mlp, Router

FULL, SLIDING, LINEAR, INDEXED = (
    f"{kind}_attention" for kind in ("full", "sliding", "linear", "indexed")
)
EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
TOP_K = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token"),
    *("moe_k", "moe_topk", "moe_top_k", "top_k_experts"),
)
_SHARED_COUNT = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_SCALE = (
    *("routed_scaling_factor", "route_scale", "router_scaling_factor"),
    *("moe_routed_scaling_factor", "moe_router_scaling_factor"),
)
_OLDER_KINDS = {"attention": FULL, "mamba": LINEAR, "deepseek_sparse_attention": INDEXED}
_SCORES = ("softmax", "sigmoid", "sqrtsoftplus")
# A family's way of routing, where its config is silent.
SOFTMAX = Router()
BIASED = Router("sigmoid", balances_by_bias=True)


class Body(NamedTuple):
    """All of a model between its two tables."""

    layers: Sequence[Layer]
    traits: tuple[str, ...] = ()
    other: int = 0  # parameters outside the layers, beyond the last norm's weight
    norm: str = "RMSNorm"
    has_rope: bool = True
    streams: int = 1
    can_tie: bool = True  # some classes pay no heed to tie_word_embeddings


Family = Callable[[ModelConfig], Body]


def stack(
    config: ModelConfig,
    mixers: Iterable[Mixer],
    feed_forward: Iterable[Mlp | Experts],
    norms: int = 2,
    other: int = 0,
) -> list[Layer]:
    other += norms * config.hidden
    return [
        Layer(mixer, part, None, other)
        if isinstance(part, Mlp)
        else Layer(mixer, None, part, other)
        for mixer, part in zip(mixers, feed_forward, strict=True)
    ]


def kinds(config: ModelConfig, usual: Callable[[int], str], *known: str) -> list[str]:
    """Of attention, for each layer. Every family may have full attention."""
    meanings = {kind: kind for kind in (FULL, *known)}
    meanings |= {older: kind for older, kind in _OLDER_KINDS.items() if kind in meanings}
    return config.by_layer("layer_types", meanings, usual)


def every(period: int, others: str = SLIDING, last: str = FULL) -> Callable[[int], str]:
    return lambda layer: others if (layer + 1) % period else last


def attention(config: ModelConfig, **changes: Any) -> Attention:
    heads = config.size("num_attention_heads")
    width = config.optional("head_dim") or config.hidden // heads
    kv_heads, bias = (
        config.size("num_key_value_heads", otherwise=heads),
        config.has("attention_bias"),
    )
    return replace(
        Attention(heads, kv_heads, width, width, qkv_bias=bias, output_bias=bias), **changes
    )


def window(config: ModelConfig) -> int | None:
    is_used = config.has("use_sliding_window", otherwise=True)
    return config.optional("sliding_window", "sliding_window_size") * is_used or None


def attentions(
    config: ModelConfig, usual: Callable[[int], str] = lambda _: FULL, **changes: Any
) -> list[Attention]:
    """Full or sliding, for each layer."""
    return [
        attention(config.of_layer(n), window=window(config) if kind == SLIDING else None, **changes)
        for n, kind in enumerate(kinds(config, usual, SLIDING))
    ]


def latent(config: ModelConfig, **changes: Any) -> LatentAttention:
    found = LatentAttention(
        config.size("num_attention_heads"),
        config.optional("q_lora_rank"),
        config.size("kv_lora_rank"),
        config.size("qk_nope_head_dim"),
        config.count("qk_rope_head_dim"),
        config.size("v_head_dim"),
        bias=config.has("attention_bias"),
    )
    return replace(found, **changes)


def indexer(config: ModelConfig, queries_from: int | None = None) -> Indexer:
    sizes = map(config.size, ("index_n_heads", "index_head_dim", "index_topk"))
    return latent_indexer(config.hidden, queries_from or config.size("q_lora_rank"), *sizes)


def indexers(config: ModelConfig, own: Indexer, period: int = 1) -> list[Indexer]:
    """A layer has its own, or takes the picks of the last layer that has."""
    period = max(config.count("index_topk_freq", otherwise=period), 1)
    offset = config.count("index_skip_topk_offset", otherwise=2)
    meanings = {"full": own, "F": own} | dict.fromkeys(["shared", "S"], Indexer(own.top_k))
    if (pattern := config.get("index_topk_pattern")) and not config.get("indexer_types"):
        config = config.with_values(
            indexer_types=[*pattern] if isinstance(pattern, str) else pattern
        )
    return config.by_layer(
        "indexer_types",
        meanings,
        lambda n: meanings["S" if max(n - offset + 1, 0) % period else "F"],
    )


def mlp(config: ModelConfig, *names: str) -> Mlp:
    return Mlp(config.size(*names or ["intermediate_size"]), bias=config.has("mlp_bias"))


def experts(
    config: ModelConfig,
    usual: Router,
    width: str = "moe_intermediate_size",
    shared: str | None = None,  # the key of its width, if it is no multiple of an expert's
    **changes: Any,
) -> Experts:
    count, top_k, each = config.size(*EXPERTS), config.size(*TOP_K), config.size(width)
    if top_k > count:
        raise ValueError(f"num_experts_per_tok {top_k} is above the number of experts, {count}")
    wide = config.optional(shared) if shared else config.optional(*_SHARED_COUNT) * each
    found = Experts(count, top_k, Mlp(each), router(config, usual), Mlp(wide) if wide else None)
    return replace(found, **changes)


def router(config: ModelConfig, usual: Router) -> Router:
    names = "scoring_func score_func score_function expert_selection_fn moe_router_activation_func"
    if (score := config.word(*names.split(), otherwise=usual.score)) not in _SCORES:
        raise ValueError(f"scoring_func is {score!r:.40}, and not one of {', '.join(_SCORES)}")
    groups = config.optional("n_group", "num_expert_group") or 1
    groups = 1 if config.word("topk_method") == "greedy" else groups
    renormalizes = ("norm_topk_prob", "moe_renormalize", "route_norm")
    return Router(
        score,
        config.has(*renormalizes, otherwise=usual.renormalizes),
        config.has("use_expert_bias", "use_routing_bias", otherwise=usual.balances_by_bias),
        config.real(*_SCALE, otherwise=1.0),
        groups,
        config.size("topk_group") if groups > 1 else 1,
        config.real("router_aux_loss_coef", "aux_loss_alpha", otherwise=usual.aux_loss),
        usual.weighs_inputs,
    )


def sparse_layers(config: ModelConfig, dense_first: int = 0) -> list[bool]:
    """Whether each layer has experts, by whichever of the usual keys the config has."""
    firsts = "first_k_dense_replace num_dense_layers num_dense_blocks dense_mlp_idx".split()
    first = config.count(*firsts, otherwise=dense_first)
    if isinstance(config.get("moe_layer_freq"), list):
        usual = config.by_layer("moe_layer_freq", {0: False, 1: True}, bool)
    else:
        period = config.optional("moe_layer_freq") or 1
        step = config.optional("decoder_sparse_step") or 1
        dense = {*(config.numbers("mlp_only_layers") or ())}
        usual = [
            n >= first and n % period == 0 and (n + 1) % step == 0 and n not in dense
            for n in range(config.depth)
        ]
    meanings = {"dense": False, "sparse": True}
    return config.by_layer("mlp_layer_types", meanings, usual.__getitem__)


def mixed(
    config: ModelConfig, sparse: Experts, *dense_width: str, dense_first: int = 0
) -> list[Mlp | Experts]:
    return chosen(config, sparse_layers(config, dense_first), sparse, *dense_width)


def chosen(
    config: ModelConfig, is_sparse: Sequence[bool], sparse: Experts, *dense_width: str
) -> list[Mlp | Experts]:
    config.get(*dense_width or ["intermediate_size"])  # known, even where no layer is dense
    return [sparse if each else mlp(config, *dense_width) for each in is_sparse]
