"""How many parameters the model has: tied embeddings once, the vocabulary padded.

A function that takes `tp` counts what one of that many tensor-parallel ranks holds.
"""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from engines.megatron import layer_patterns
from engines.megatron.config import MegatronConfig, exactly, known
from engines.megatron.flags.spec import Undecided
from engines.models import mixers
from engines.models.mixers import CompressedAttention, Recurrence

_COUNTED = {
    *"hybrid-layer-pattern hybrid-override-pattern experimental-attention-variant".split(),
    *"enable-mhc-connections moe-num-hash-layers".split(),
}
_STOCK_SPECS = (["hybrid_stack_spec"], ["mamba_stack_spec"])
RECURRENT = ("mamba", "gated delta", "kimi delta")
COMPRESSED = {"window": 0, "near": 4, "far": 128}  # DeepSeek-V4's, by tokens to a key


class Kind(NamedTuple):
    """Of a layer. In a hybrid model, each has only one of the two."""

    mixer: str = "attention"  # or sparse, one of RECURRENT or of COMPRESSED, or none
    block: str = "dense"  # or moe, or none


LETTERS = {
    **{letter: Kind(mixer, "") for letter, mixer in zip("MGK", RECURRENT, strict=True)},
    **{letter: Kind(mixer, "") for letter, mixer in zip("WCH", COMPRESSED, strict=True)},
    **dict.fromkeys("*+", Kind("attention", "")),
    "D": Kind("sparse", ""),
    "-": Kind("", "dense"),
    "E": Kind("", "moe"),
}


def left_out(run: MegatronConfig) -> list[str]:
    """The flags that may change the model in ways that are not counted."""
    counted = _COUNTED | ({"spec"} if run.given.get("spec", [])[1:] in _STOCK_SPECS else set())
    pattern = run.given.get("hybrid-layer-pattern") or run.given.get("hybrid-override-pattern")
    if "/" in str(pattern) or run.given.get("experimental-attention-variant") == ["gdn2"]:
        counted = set()
    return [flag for flag in run.unmodelled if flag not in counted]


def kinds(run: MegatronConfig) -> tuple[Kind, ...]:
    """Of each layer. Raises Undecided for a pattern that does not fit."""
    variant = run.experimental_attention_variant
    try:
        if run.hybrid_stages:
            return tuple(LETTERS[letter] for stage in run.hybrid_stages for letter in stage)
        pattern = run.csa_compress_ratios if variant == "dsv4_hybrid" else run.linear_attention_freq
        return _kinds(tuple(run.moe_layers), variant, pattern)
    except (KeyError, ValueError):
        raise Undecided from None


@lru_cache(maxsize=64)
def _kinds(moe: tuple[bool, ...], variant: str | None, pattern: str | None) -> tuple[Kind, ...]:
    found = ["sparse" if variant == "dsa" else "attention"] * len(moe)
    if variant not in (None, "dsa"):
        numbers = layer_patterns.per_layer(pattern or "")
        if isinstance(numbers, int):
            numbers = [(layer + 1) % known(numbers) for layer in range(len(moe))]
        found = ["gated delta" if number else "attention" for number in numbers]
        if variant == "dsv4_hybrid":
            names = {tokens: name for name, tokens in COMPRESSED.items()}
            found = [names[number] for number in numbers[: len(moe)]]
    return tuple(
        Kind(*each) for each in zip(found, (("dense", "moe")[m] for m in moe), strict=True)
    )


def mtp_kind(run: MegatronConfig) -> Kind:
    last = kinds(run)[-1]
    return last._replace(mixer="window") if last.mixer in COMPRESSED else last


def census(run: MegatronConfig) -> Counter[Kind]:
    """How many layers there are of each kind, without MTP's."""
    return _census(kinds(run))


_census = lru_cache(maxsize=64)(Counter[Kind])


def in_use(run: MegatronConfig) -> set[Kind]:
    return {*census(run), *([mtp_kind(run)] if run.mtp_num_layers else [])}


def total(run: MegatronConfig) -> int:
    """Raises Undecided if a size is not known, such as that of the vocabulary."""
    count = embeddings(run) + norm(run, run.hidden)
    count += sum(times * of_kind(run, kind) for kind, times in census(run).items())
    if copies := mtp_copies(run):
        count += copies * (of_kind(run, mtp_kind(run)) + mtp_join(run))
    return count


def active(run: MegatronConfig) -> int:
    """Without the experts that a token does not visit."""
    moe_layers = sum(run.moe_layers) + mtp_copies(run) * run.moe_layers[-1]
    idle = max(run.experts - run.moe_router_topk, 0)
    return total(run) - moe_layers * idle * routed_expert(run)


def vocabulary(run: MegatronConfig) -> int:
    return known(run.padded_vocab_size or run.padded_vocab(known(run.vocab_size)))


def embeddings(run: MegatronConfig) -> int:
    tables = 2 if run.untie_embeddings_and_output_weights else 1
    return tables * vocabulary(run) * run.hidden + positions(run)


def positions(run: MegatronConfig) -> int:
    is_learned = run.positions == "learned_absolute"
    return known(run.max_position_embeddings) * run.hidden if is_learned else 0


def layer(run: MegatronConfig, *, moe: bool) -> int:
    """One with full attention."""
    return of_kind(run, Kind(block="moe" if moe else "dense"))


def apart_from_experts(run: MegatronConfig, *, moe: bool) -> int:
    return without_experts(run, Kind(block="moe" if moe else "dense"))


def of_kind(run: MegatronConfig, kind: Kind) -> int:
    routed = run.experts * routed_expert(run) if kind.block == "moe" else 0
    return without_experts(run, kind) + routed


def without_experts(run: MegatronConfig, kind: Kind, tp: int = 1) -> int:
    """A layer without its routed experts."""
    around = norm(run, run.hidden)
    if streams(run) > 1:
        around += mixers.hyper_connection(run.hidden, streams(run))
    count = around + mixer(run, kind.mixer, tp) if kind.mixer else 0
    if kind.block == "moe":
        return count + around + _around_experts(run, tp)
    return count + around + mlp(run, run.hidden, run.ffn, tp) if kind.block else count


def streams(run: MegatronConfig) -> int:
    """Of the residual."""
    if "enable-mhc-connections" not in run.given:
        return 1
    count = str(next(iter(run.given.get("mhc-num-residual-streams", [])), 4))
    return known(int(count) if count.isdecimal() and len(count) < 4 else None)


def mixer(run: MegatronConfig, name: str, tp: int = 1) -> int:
    if name in RECURRENT:
        return recurrence(run, name, tp).count
    if name in COMPRESSED:
        return compressed(run, name).parameters(run.hidden)
    return attention(run, tp) + (indexer(run).parameters if name == "sparse" else 0)


def recurrence(run: MegatronConfig, name: str, tp: int = 1) -> Recurrence:
    if name == "mamba":
        width, state = known(run.mamba_head_dim), known(run.mamba_state_dim)
        heads = known(run.mamba_num_heads or exactly(2 * run.hidden, width))
        groups = max(known(run.mamba_num_groups) // tp, 1)
        return mixers.mamba(run.hidden, max(heads // tp, 1), groups, state, width, 4)
    found = mixers.gated_delta(
        run.hidden,
        max(known(run.linear_num_value_heads) // tp, 1),
        max(known(run.linear_num_key_heads) // tp, 1),
        known(run.linear_key_head_dim),
        known(run.linear_value_head_dim),
        known(run.linear_conv_kernel_dim),
    )
    # Kimi's forgets channel by channel, and not head by head.
    more = (found.key_heads * found.key_width - found.heads) * (run.hidden + 1)
    return replace(found, count=found.count + more) if name == "kimi delta" else found


def indexer(run: MegatronConfig, tokens_per_key: int = 1) -> mixers.Indexer:
    heads, width = known(run.dsa_indexer_n_heads), known(run.dsa_indexer_head_dim)
    sizes = run.hidden, run.q_lora_rank or run.hidden, heads, width, known(run.dsa_indexer_topk)
    if tokens_per_key > 1:
        return mixers.pooling_indexer(*sizes, tokens_per_key)
    return mixers.latent_indexer(*sizes)


def compressed(run: MegatronConfig, name: str) -> CompressedAttention:
    return CompressedAttention(
        run.heads,
        known(run.v_head_dim),
        run.qk_pos_emb_head_dim,
        known(run.q_lora_rank),
        known(run.output_projection_groups),
        known(run.output_projection_lora_rank),
        known(run.csa_window_size),
        COMPRESSED[name],
        indexer(run, COMPRESSED[name]) if name == "near" else None,
    )


def mtp_copies(run: MegatronConfig) -> int:
    """Each is a copy of the last layer, and a join."""
    depths = max(run.mtp_num_layers or 0, 0)
    return min(depths, 1) if run.mtp_use_repeated_layer else depths


def mtp_join(run: MegatronConfig, tp: int = 1) -> int:
    """Three norms, and a projection of two inputs joined."""
    return 3 * norm(run, run.hidden) + 2 * run.hidden * run.hidden // tp


def attention(run: MegatronConfig, tp: int = 1) -> int:
    sinks = run.heads // tp if run.softmax_type == "learnable" else 0
    if run.multi_latent_attention:
        return _latent_attention(run, tp) + sinks
    queries, keys = run.heads * run.head_width, run.query_groups * run.head_width
    projected = (queries * (1 + run.attention_output_gate) + 2 * keys) // tp
    count = projected * (run.hidden + (not run.disable_bias_linear or run.add_qkv_bias))
    count += _linear(run, queries // tp, run.hidden)
    if run.qk_layernorm and not run.qk_l2_norm:
        count += 2 * norm(run, run.head_width)
    return count + sinks


def _latent_attention(run: MegatronConfig, tp: int) -> int:
    """Every rank holds the whole of the two down projections."""
    heads = run.heads // tp
    queries = heads * (run.qk_head_dim + run.qk_pos_emb_head_dim)
    rank = run.q_lora_rank
    count = run.hidden * queries if rank is None else rank * (run.hidden + queries)
    count += run.hidden * (run.kv_lora_rank + run.qk_pos_emb_head_dim)
    count += run.kv_lora_rank * heads * (run.qk_head_dim + run.v_head_dim)
    if run.qk_layernorm:  # without a query rank, the norm is on the layer's input
        count += norm(run, rank or run.hidden) + norm(run, run.kv_lora_rank)
    return count + _linear(run, heads * run.v_head_dim, run.hidden)


def _around_experts(run: MegatronConfig, tp: int) -> int:
    """The router, shared experts and latent projections."""
    count = _linear(run, run.hidden, run.experts)
    if latent := run.moe_latent_size:
        count += _linear(run, run.hidden, latent) + _linear(run, latent, run.hidden)
        count += norm(run, latent) * run.moe_use_norm_before_up_proj
    if shared := run.moe_shared_expert_intermediate_size:
        count += mlp(run, run.hidden, shared, tp) + run.hidden * run.moe_shared_expert_gate
    return count


def routed_expert(run: MegatronConfig, tp: int = 1) -> int:
    return mlp(run, run.moe_latent_size or run.hidden, run.expert_ffn, tp)


def mlp(run: MegatronConfig, outer: int, inner: int, tp: int = 1) -> int:
    return _linear(run, outer, inner * (1 + run.is_gated) // tp) + _linear(run, inner // tp, outer)


def norm(run: MegatronConfig, width: int) -> int:
    return width if run.normalization == "RMSNorm" else 2 * width


def _linear(run: MegatronConfig, inputs: int, outputs: int) -> int:
    return (inputs + (not run.disable_bias_linear)) * outputs
