"""How many parameters the unsharded model has: tied embeddings once, the vocabulary padded."""

from engines.megatron.run import Run, known


def total(run: Run) -> int:
    """Raises Undecided if a size is not known, such as that of the vocabulary."""
    moe_layers = sum(run.moe_layers)
    count = embeddings(run) + norm(run, run.hidden)
    count += moe_layers * layer(run, moe=True) if moe_layers else 0
    count += (run.layers - moe_layers) * layer(run, moe=False)
    depths = max(run.mtp_num_layers or 0, 0)
    return count + (min(depths, 1) if run.mtp_use_repeated_layer else depths) * mtp_layer(run)


def embeddings(run: Run) -> int:
    rows = run.padded_vocab_size or run.padded_vocab(known(run.vocab_size))
    rows *= 2 if run.untie_embeddings_and_output_weights else 1
    if run.positions == "learned_absolute":
        rows += known(run.max_position_embeddings)
    return rows * run.hidden


def layer(run: Run, *, moe: bool) -> int:
    feed_forward = experts(run) if moe else mlp(run, run.hidden, run.ffn)
    return 2 * norm(run, run.hidden) + attention(run) + feed_forward


def mtp_layer(run: Run) -> int:
    """A copy of the last layer, three norms, and a projection of two inputs joined."""
    return layer(run, moe=run.moe_layers[-1]) + 3 * norm(run, run.hidden) + 2 * run.hidden**2


def attention(run: Run) -> int:
    if run.multi_latent_attention:
        return _latent_attention(run)
    queries, keys = run.heads * run.head_width, run.query_groups * run.head_width
    projected = queries * (1 + run.attention_output_gate) + 2 * keys
    count = projected * (run.hidden + (not run.disable_bias_linear or run.add_qkv_bias))
    count += _linear(run, queries, run.hidden)
    if run.qk_layernorm and not run.qk_l2_norm:
        count += 2 * norm(run, run.head_width)
    return count + _sinks(run)


def _latent_attention(run: Run) -> int:
    queries = run.heads * (run.qk_head_dim + run.qk_pos_emb_head_dim)
    rank = run.q_lora_rank
    count = run.hidden * queries if rank is None else rank * (run.hidden + queries)
    count += run.hidden * (run.kv_lora_rank + run.qk_pos_emb_head_dim)
    count += run.kv_lora_rank * run.heads * (run.qk_head_dim + run.v_head_dim)
    if run.qk_layernorm:  # without a query rank, the norm is on the layer's input
        count += norm(run, rank or run.hidden) + norm(run, run.kv_lora_rank)
    return count + _linear(run, run.heads * run.v_head_dim, run.hidden) + _sinks(run)


def _sinks(run: Run) -> int:
    return run.heads if run.softmax_type == "learnable" else 0


def experts(run: Run) -> int:
    """Of one layer: the router, routed and shared experts, and latent projections."""
    count = _linear(run, run.hidden, run.experts) + run.experts * routed_expert(run)
    if latent := run.moe_latent_size:
        count += _linear(run, run.hidden, latent) + _linear(run, latent, run.hidden)
        count += norm(run, latent) * run.moe_use_norm_before_up_proj
    if shared := run.moe_shared_expert_intermediate_size:
        count += mlp(run, run.hidden, shared) + run.hidden * run.moe_shared_expert_gate
    return count


def routed_expert(run: Run) -> int:
    return mlp(run, run.moe_latent_size or run.hidden, run.expert_ffn)


def mlp(run: Run, outer: int, inner: int) -> int:
    return _linear(run, outer, inner * (1 + run.is_gated)) + _linear(run, inner, outer)


def norm(run: Run, width: int) -> int:
    return width if run.normalization == "RMSNorm" else 2 * width


def _linear(run: Run, inputs: int, outputs: int) -> int:
    return (inputs + (not run.disable_bias_linear)) * outputs
