"""The time of each kind of layer, operation by operation as Megatron runs it."""

import copy

from engines.simulator.meter import VECTOR_SHARE, Cost, Meter
from engines.simulator.network import Network
from engines.simulator.share import Share, keys_seen
from engines.simulator.state import Chunk

_ATTENTION_RAMP = 512  # keys seen at which fused attention reaches half its rate


class LayerTimes:
    def __init__(self, share: Share) -> None:
        self._share, self._run = share, share.run
        self._flops, self._tuning = share.scenario.element_flops, share.scenario.tuning
        self._network = Network(share.scenario)
        self._stream = share.own_tokens * share.hidden * share.element
        whole = share.tokens * share.hidden * share.element
        self._gather_s = self._network.ring(whole, 1, self._run.tp)

        attention = Meter(share)
        self._attention(attention)
        dense = moe = attention
        if share.has_dense_layers and share.has_moe_layers:
            dense = copy.copy(attention)
        if share.has_dense_layers:
            self._dense_mlp(dense)
        if share.has_moe_layers:
            self._experts(moe)
        self.dense, self.moe = dense.cost(), moe.cost()
        self._is_full = self._run.recompute == "full"
        if self._is_full:
            self.dense_again, self.moe_again = (m.cost(recomputed=True) for m in (dense, moe))
        self.embedding, self.head = self._embedding(), self._head()
        self.join = self._join() if self._run.mtp_num_layers else Cost()

    def of(self, chunk: Chunk) -> list[tuple[float, Cost]]:
        """What a virtual stage runs, and how many times."""
        run, layers = self._run, chunk.dense + chunk.moe
        terms: list[tuple[float, Cost]] = []
        again = 0.0
        if self._is_full and layers:
            is_block = run.recompute_method == "block"
            again = min((run.recompute_num_layers or 1) / layers, 1) if is_block else 1
            terms += [(again * chunk.dense, self.dense_again), (again * chunk.moe, self.moe_again)]
        heads = chunk.loss * (1 + max(run.mtp_num_layers or 0, 0))
        terms += [
            ((1 - again) * chunk.dense, self.dense),
            ((1 - again) * chunk.moe, self.moe),
            (chunk.embedding + chunk.mtp, self.embedding),
            (chunk.mtp, self.join),
            (heads, self.head),
        ]
        return [term for term in terms if term[0]]

    def _norm(self, meter: Meter, count: float, *, is_apart: bool = False) -> None:
        mark, size = meter.mark(), count * self._share.element
        meter.stream(2 * size, 4 * size, count * self._flops.norm, calls=0.5 if is_apart else 0.2)
        if is_apart:
            meter.repeat("layernorm", mark)

    def _residual(self, meter: Meter) -> None:
        dropout = 1 if self._run.hidden_dropout else 0
        meter.stream((3 + dropout) * self._stream, (3 + 2 * dropout) * self._stream)

    def _tensor_parallel(self, meter: Meter, *, may_overlap: bool = True) -> None:
        """Around a column-parallel product and the row-parallel one after it."""
        if not self._gather_s:
            return
        # Of the backward pass's traffic, all but one gather runs beside a weight's gradient.
        beside = 1 - self._tuning.overlap
        exposed = beside if self._run.tp_comm_overlap and may_overlap else 1
        backward = exposed + 2 * beside if self._run.sequence_parallel else 2 * beside
        meter.tp += (2 * exposed + backward) * self._gather_s
        meter.forward += 2 * exposed * self._gather_s
        meter.calls += 1

    def _attention(self, meter: Meter) -> None:
        share, run = self._share, self._run
        start, tokens, hidden = meter.mark(), share.tokens, share.hidden
        queries, output = share.heads * share.key_width, share.heads * share.value_width
        keys = share.key_heads * share.key_width
        self._norm(meter, share.own_tokens * hidden, is_apart=run.multi_latent_attention)
        if run.multi_latent_attention:
            self._latent_projections(meter)
        else:
            meter.linear(tokens, hidden, queries * (1 + run.attention_output_gate) + 2 * keys)
            if run.qk_layernorm or run.qk_l2_norm:
                self._norm(meter, tokens * queries)
                self._norm(meter, tokens * keys)
                meter.calls += 0.6
            self._rotate(meter, queries + keys)
        mark = meter.mark()
        self._core_attention(meter)
        meter.repeat("core_attn", mark)
        meter.linear(tokens, output, hidden)
        self._tensor_parallel(meter)
        self._residual(meter)
        meter.graph("attn", start)

    def _latent_projections(self, meter: Meter) -> None:
        share, run = self._share, self._run
        queries, rank = share.heads * share.key_width, run.q_lora_rank
        if rank:
            meter.linear(share.own_tokens, share.hidden, rank)
        meter.linear(share.own_tokens, share.hidden, run.kv_lora_rank + run.qk_pos_emb_head_dim)
        self._norm(meter, share.own_tokens * ((rank or 0) + run.kv_lora_rank))
        mark = meter.mark()
        meter.linear(share.tokens, rank or share.hidden, queries)
        meter.linear(
            share.tokens, run.kv_lora_rank, share.heads * (run.qk_head_dim + run.v_head_dim)
        )
        self._rotate(meter, 2 * queries + share.heads * share.value_width)
        meter.repeat("mla_up_proj", mark)

    def _rotate(self, meter: Meter, width: float) -> None:
        share, run = self._share, self._run
        if run.positions in ("rope", "yarn", "mrope") or run.multi_latent_attention:
            is_fused = not (run.no_rope_fusion or share.is_local)
            moved = share.tokens * width * share.element * (2 if is_fused else 6)
            meter.stream(moved, moved, calls=0.8 if is_fused else 2)

    def _core_attention(self, meter: Meter) -> None:
        share, run = self._share, self._run
        rows = share.tokens * share.heads
        if share.keeps_scores:
            self._unfused_attention(meter, rows * run.sequence)
            forward = 0.0
        else:
            seen = keys_seen(run)
            rate = meter.peak * self._tuning.attention
            each = 2 * (share.key_width + share.value_width) + self._flops.softmax / VECTOR_SHARE
            forward = rows * (seen + _ATTENTION_RAMP) * each / rate
            meter.attention += 3.5 * forward  # the backward pass works the scores out again
            meter.forward += forward
            meter.calls += 1.5
        if run.cp > 1:
            self._context_parallel(meter, forward)

    def _unfused_attention(self, meter: Meter, scores: float) -> None:
        share, run = self._share, self._run
        before = meter.products + meter.memory_bound
        products, memory_bound = meter.products, meter.memory_bound
        # Written by one product, through the softmax, and read by the other.
        passes = 4 + 2.5 * bool(run.attention_dropout)
        moved = scores * (passes * share.element + 20 * share.is_local)
        meter.stream(moved, 1.5 * moved, scores * self._flops.softmax, calls=2)
        flops = 2 * scores * (share.key_width + share.value_width)
        meter.forward += flops / meter.peak
        meter.attention += meter.products + meter.memory_bound - before + 3 * flops / meter.peak
        meter.products, meter.memory_bound = products, memory_bound

    def _context_parallel(self, meter: Meter, attention_s: float) -> None:
        share, run, network = self._share, self._run, self._network
        head = share.tokens * (share.key_width + share.value_width) * share.element
        keys = head * share.key_heads
        if run.cp_comm_type[0] == "a2a":
            forward = backward = network.all_to_all(keys + head * share.heads, run.tp, run.cp)
        elif run.cp_comm_type[0] in ("all_gather", "allgather"):
            forward = network.ring(keys * run.cp, run.tp, run.cp)
            backward = 2 * forward
        else:  # a ring, whose next keys arrive while the last are in use
            sending = (run.cp - 1) * network.send(keys, run.tp, run.cp)
            hidden = self._tuning.overlap * min(sending, attention_s)
            forward, backward = sending - hidden, 2 * (sending - hidden)
            partial = 3 * (run.cp - 1) * head * share.heads / 2  # outputs are merged at each hop
            meter.stream(partial, 2 * partial, calls=run.cp)
        meter.cp += forward + backward
        meter.forward += forward
        meter.calls += 1

    def _mlp(self, meter: Meter, rows: float, outer: int, inner: float, count: int = 1) -> float:
        """Returns the seconds that its two products take forward."""
        share = self._share
        forward = meter.linear(rows, outer, inner * share.gates, count)
        mark, elements = meter.mark(), rows * count * inner
        size = elements * share.element * (2.5 if share.is_local else 1)
        forward_bytes, backward_bytes = (share.gates + 1) * size, (2 * share.gates + 1) * size
        meter.stream(forward_bytes, backward_bytes, elements * self._flops.activation, calls=0.6)
        self._activation = meter.forward - mark[0]
        if not self._run.disable_bias_linear:
            meter.stream(0, rows * count * (inner * share.gates + outer) * share.element)
        return forward + meter.linear(rows, inner, outer, count)

    def _dense_mlp(self, meter: Meter) -> None:
        share, start = self._share, meter.mark()
        self._norm(meter, share.own_tokens * share.hidden)
        self._mlp(meter, share.tokens, share.hidden, self._run.ffn / self._run.tp)
        self._tensor_parallel(meter)
        meter.repeat("mlp", start)
        self._residual(meter)
        meter.graph("mlp", start)

    def _experts(self, meter: Meter) -> None:
        share, run = self._share, self._run
        start = meter.mark()
        self._norm(meter, share.own_tokens * share.hidden, is_apart=True)
        inside = meter.mark()
        self._router(meter)
        shared_s = self._shared_experts(meter)
        meter.graph("moe_router", start)
        if latent := run.moe_latent_size:
            meter.linear(share.own_tokens, share.hidden, latent)
            meter.linear(share.own_tokens, latent, share.hidden)
        self._routed_experts(meter)
        traffic = self._exchange(meter)
        meter.forward += traffic / 2
        meter.repeat("moe", inside)
        self._residual(meter)
        beside = 3 * shared_s if run.moe_shared_expert_overlap else 0.0
        if run.overlap_moe_expert_parallel_comm:
            beside = meter.products + meter.attention + meter.memory_bound
        meter.ep += traffic - self._tuning.ep_overlap * min(traffic, beside)
        if run.cuda_graph_impl == "full_iteration" or run.moe_pad_expert_input_to_capacity:
            meter.graph("moe", start)  # only fixed shapes can be captured

    def _router(self, meter: Meter) -> None:
        share, run = self._share, self._run
        meter.linear(share.own_tokens, share.hidden, run.experts, plain=True)
        scores = share.own_tokens * run.experts
        passes, calls = (4, 1.5) if run.moe_router_fusion else (20, 3.5)
        flops = scores * (self._flops.top_k + self._flops.softmax)
        meter.stream(4 * scores * passes, 2 * scores * passes, flops, calls)

    def _shared_experts(self, meter: Meter) -> float:
        share, run = self._share, self._run
        if not (width := run.moe_shared_expert_intermediate_size):
            return 0.0
        mark = meter.mark()
        seconds = self._mlp(meter, share.tokens, share.hidden, width / run.tp)
        self._tensor_parallel(meter, may_overlap=False)
        if "moe" not in share.recomputed:
            meter.repeat("shared_experts", mark)
        return seconds

    def _routed_experts(self, meter: Meter) -> None:
        """On the busiest rank, which the others wait for."""
        share, run = self._share, self._run
        count, calls = share.local_experts, meter.calls
        rows = share.expert_rows * share.imbalance / count
        self._mlp(meter, rows, share.expert_input, run.expert_ffn / run.etp, count)
        if not run.disable_bias_linear:  # weighted, added and joined in FP32, expert by expert
            moved = 28 * rows * count * share.expert_input
            meter.stream(moved, moved, calls=0.5 + count / 8)
        if share.is_local or not run.grouped_gemm:
            meter.calls = calls + 2.6 * count
        if "moe_act" in share.recomputed and "moe" not in share.recomputed:
            meter.recompute += self._activation
            meter.calls += 0.5

    def _exchange(self, meter: Meter) -> float:
        """Sorting tokens and sending them, there and back. Returns the traffic's seconds."""
        share, run, network = self._share, self._run, self._network
        row = share.expert_input * share.element
        own, sent = share.own_tokens * row, share.sent_rows * row * share.imbalance
        received, peers = sent * run.etp, run.ep * run.etp
        kind = run.moe_token_dispatcher_type
        is_fused = kind == "flex" and run.moe_flex_dispatcher_backend == "hybridep"
        if kind == "flex":
            reach = (run.moe_router_group_topk or 1) / (run.moe_router_num_groups or 1)
            top_k = run.moe_router_topk * run.etp
            each = network.dispatch(own * share.imbalance, 1, peers, top_k, min(reach, 1))
            sorted_bytes, calls = received * (1.5 if is_fused else 2), 2 if is_fused else 4
        elif kind == "allgather":
            each = network.ring(own * peers, 1, peers)
            sorted_bytes, calls = own * peers + received, 3
        else:
            each = network.all_to_all(sent, run.etp, run.ep) + network.ring(received, 1, run.etp)
            sorted_bytes = own + sent + 2 * received * (share.local_experts > 1 and peers > 1)
            calls = 4
        if not run.moe_permute_fusion:
            sorted_bytes, calls = 2 * sorted_bytes, calls + 1
        is_padded = run.moe_router_padding_for_quantization or run.moe_router_padding_for_fp8
        if share.is_quantized and not (is_padded or is_fused):
            sorted_bytes, calls = sorted_bytes + 2 * received, calls + 1  # a copy, to pad the rows
        if not (run.moe_pad_expert_input_to_capacity or run.overlap_moe_expert_parallel_comm):
            meter.stalls += 1  # the host needs each expert's count of tokens
        meter.stream(2 * sorted_bytes, 2 * sorted_bytes, calls=calls)
        return 4 * each

    def _embedding(self) -> Cost:
        share, meter = self._share, Meter(self._share)
        # Its gradient is a whole table, which is then added to the sum.
        table = share.vocabulary * share.hidden * (2 * share.element + 8)
        meter.stream(2 * self._stream, table, calls=1)
        meter.tp += 2 * self._gather_s
        return meter.cost()

    def _head(self) -> Cost:
        share, run, meter = self._share, self._run, Meter(self._share)
        self._norm(meter, share.own_tokens * share.hidden)
        meter.linear(share.tokens, share.hidden, share.vocabulary, plain=True)
        forward, backward = 42, 14  # bytes for each logit, in FP32 passes
        if run.cross_entropy_loss_fusion:
            forward, backward = (20, 8) if run.cross_entropy_fusion_impl == "native" else (6, 4)
        logits = share.tokens * share.vocabulary
        meter.stream(forward * logits, backward * logits, logits * self._flops.softmax, calls=3)
        meter.tp += 2 * self._gather_s
        return meter.cost()

    def _join(self) -> Cost:
        share, meter = self._share, Meter(self._share)
        self._norm(meter, 3 * share.own_tokens * share.hidden)
        meter.linear(share.tokens, 2 * share.hidden, share.hidden / self._run.tp)
        self._tensor_parallel(meter, may_overlap=False)
        return meter.cost()
