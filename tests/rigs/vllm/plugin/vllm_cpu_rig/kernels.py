"""Plain PyTorch stand-ins for the torch.ops._C kernels that a Mixtral run calls.

Arguments are positional, as in vllm/_cpu_ops.py. `slots[i]` is the row that
request i of the batch has in the per-request tables; `starts` holds each
request's offset into the flat token arrays. No speculative decoding.
"""

import torch
import torch.nn.functional as F

KERNELS = {}


def kernel(function):
    KERNELS[function.__name__] = function
    return function


def spans(slots, starts):
    """Yield (batch index, slot, first token, end token) for each request."""
    edges = starts.tolist()
    for i, slot in enumerate(slots.tolist()):
        yield i, slot, edges[i], edges[i + 1]


@kernel
def init_cpu_memory_env(_nodes):
    pass


# Batch bookkeeping


@kernel
def gather_block_table_cpu(table, out, slots, *_):
    out[: len(slots)] = table[slots]


@kernel
def compute_slot_mapping_cpu(table, out, slots, starts, positions, block_size, enabled, pad):
    out.fill_(pad)
    if enabled:
        for _, slot, a, b in spans(slots, starts):
            pos = positions[a:b]
            out[a:b] = table[slot, pos // block_size] * block_size + pos % block_size


@kernel
def prepare_prefill_inputs_cpu(input_ids, _next, slots, starts, tokens, prefill_len, computed):
    for _, slot, a, b in spans(slots, starts):
        done = int(computed[slot])
        if done < prefill_len[slot]:
            input_ids[a:b] = tokens[slot, done : done + b - a]


@kernel
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, seq_lens):
    seq_lens.zero_()
    for i, slot, a, b in spans(slots, starts):
        done = int(computed[slot])
        positions[a:b] = torch.arange(done, done + b - a)
        seq_lens[i] = done + b - a


@kernel
def combine_sampled_and_draft_tokens_cpu(input_ids, slots, last, starts, seq_lens, prefill_len, *_):
    ends = starts[1 : len(slots) + 1].long() - 1
    decoding = seq_lens[: len(slots)] > prefill_len[slots]
    input_ids[ends[decoding]] = last.view(-1)[slots[decoding]].to(input_ids.dtype)
    return ends


@kernel
def post_update_cpu(
    slots, computed, last, counts, sampled, n_sampled, _rejected, starts, tokens, total
):
    for i, slot, a, b in spans(slots, starts):
        if slot < 0:
            continue
        computed[slot] += b - a
        if n_sampled[i]:
            token = int(sampled[i, 0])
            last[slot] = tokens[slot, total[slot]] = token
            total[slot] += 1
            if counts is not None:
                counts[slot, token] += 1


# Sampling


@kernel
def gumbel_sample_cpu(logits, slots, temperature, _seeds, _positions, apply_temperature, *_):
    """Per-request seeds are ignored."""
    temp = temperature[slots].unsqueeze(1)
    noise = -torch.empty(logits.shape).exponential_().log()
    return (logits.float() + noise * (temp if apply_temperature else temp > 0)).argmax(-1)


@kernel
def get_prompt_logprobs_token_ids_cpu(num_tokens, starts, slots, computed, tokens):
    """The token that follows each scheduled token."""
    out = torch.zeros(num_tokens, dtype=torch.int64)
    for _, slot, a, b in spans(slots, starts):
        following = tokens[slot, int(computed[slot]) + 1 :][: b - a]
        out[a : a + len(following)] = following
    return out


@kernel
def apply_logit_bias_cpu(*_):
    """logit_bias, allowed_token_ids and min_tokens are ignored."""


# Attention; a cache is [block, kv head, offset, head size]


@kernel
def get_scheduler_metadata(*_):
    return torch.empty(0)


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, cache_slots, *_):
    rows = (cache_slots >= 0).nonzero().flatten()
    block_size = key_cache.shape[2]
    block, offset = cache_slots[rows] // block_size, cache_slots[rows] % block_size
    key_cache[block, :, offset] = key[rows]
    value_cache[block, :, offset] = value[rows]


@kernel
def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, out, starts, seq_lens, scale, _causal, _alibi, _window, table, *_
):
    """Full causal attention only."""
    for i, length, a, b in spans(seq_lens[: len(starts) - 1], starts):
        if a == b:
            continue
        blocks = table[i, : -(-length // key_cache.shape[2])]
        k, v = (
            c[blocks].transpose(0, 1).flatten(1, 2)[:, :length].float()
            for c in (key_cache, value_cache)
        )
        mask = torch.ones(b - a, length, dtype=torch.bool).tril(length - (b - a))
        q = query[a:b].transpose(0, 1).float()
        out[a:b] = F.scaled_dot_product_attention(
            q, k, v, mask, scale=scale, enable_gqa=True
        ).transpose(0, 1)


# Mixture of experts


@kernel
def prepack_moe_weight(weight, out, _isa):
    out.copy_(weight)


@kernel
def cpu_fused_moe(out, x, w13, w2, _bias13, _bias2, weights, expert_ids, *_):
    """SiLU experts without bias."""
    total = torch.zeros(x.shape)
    for expert in range(len(w13)):
        rows, choice = (expert_ids == expert).nonzero(as_tuple=True)
        gate, up = F.linear(x[rows].float(), w13[expert].float()).chunk(2, -1)
        y = F.linear(F.silu(gate) * up, w2[expert].float())
        total.index_add_(0, rows, y * weights[rows, choice, None])
    out.copy_(total)
