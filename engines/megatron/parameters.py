"""How many parameters the model has: tied embeddings once, the vocabulary padded.

A function that takes `tp` counts what one of that many tensor-parallel ranks holds.
"""

from engines.megatron.config import MegatronConfig, known


def total(run: MegatronConfig) -> int:
    """Raises Undecided if a size is not known, such as that of the vocabulary."""
    moe_layers = sum(run.moe_layers)
    count = embeddings(run) + norm(run, run.hidden)
    count += moe_layers * layer(run, moe=True) if moe_layers else 0
    count += (run.layers - moe_layers) * layer(run, moe=False)
    if copies := mtp_copies(run):
        count += copies * (layer(run, moe=run.moe_layers[-1]) + mtp_join(run))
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
    return apart_from_experts(run, moe=moe) + (run.experts * routed_expert(run) if moe else 0)


def apart_from_experts(run: MegatronConfig, *, moe: bool, tp: int = 1) -> int:
    """A layer without its routed experts."""
    feed_forward = _around_experts(run, tp) if moe else mlp(run, run.hidden, run.ffn, tp)
    return 2 * norm(run, run.hidden) + attention(run, tp) + feed_forward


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
