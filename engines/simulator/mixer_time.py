"""The time of attention and of what stands in for it, and the steps around any part of a layer."""

from engines.megatron import parameters
from engines.simulator.local_shapes import CHUNK, LocalShapes, attended
from engines.simulator.meter import VECTOR_SHARE, Meter
from engines.simulator.network import Network

_ATTENTION_RAMP = 512  # keys seen at which fused attention reaches half its rate


class MixerTimes:
    def __init__(self, share: LocalShapes) -> None:
        self._share, self._run = share, share.run
        self._flops, self._tuning = share.scenario.element_flops, share.scenario.tuning
        self._network = Network(share.scenario)
        self._stream = share.own_tokens * share.hidden * share.element
        whole = share.tokens * share.hidden * share.element
        self._gather_s = self._network.ring(whole, 1, self._run.tp)

    def _norm(self, meter: Meter, count: float, *, is_apart: bool = False) -> None:
        mark, size = meter.mark(), count * self._share.element
        meter.stream(2 * size, 4 * size, count * self._flops.norm, calls=0.5 if is_apart else 0.2)
        if is_apart:
            meter.repeat("layernorm", mark)

    def _residual(self, meter: Meter) -> None:
        dropout = 1 if self._run.hidden_dropout else 0
        size = self._stream * self._share.streams
        meter.stream((3 + dropout) * size, (3 + 2 * dropout) * size)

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

    def _mixer(self, meter: Meter, name: str) -> None:
        if name in parameters.RECURRENT:
            self._recurrence(meter, name)
        elif name:
            self._attention(meter, name)

    def _recurrence(self, meter: Meter, name: str) -> None:
        share, run, start = self._share, self._run, meter.mark()
        found = parameters.recurrence(run, name, run.tp)
        values = found.heads * found.value_width
        projected = found.count / share.hidden - values
        self._norm(meter, share.own_tokens * share.hidden)
        meter.linear(share.tokens, share.hidden, projected)
        # Each chunk's state is written, passed on and read, and the backward pass makes it again.
        states = 16 * values * found.key_width / CHUNK[name]
        moved = share.tokens * (states + (4 * found.channels + 8 * values) * share.element)
        moved /= self._tuning.scan
        meter.stream(moved, 3 * moved, calls=4)
        size = share.tokens * (projected + values) * share.element
        traffic = self._network.all_to_all(size, run.tp, run.cp)  # CP divides the heads here
        meter.cp += 2 * traffic
        meter.forward += traffic
        meter.linear(share.tokens, values, share.hidden)
        self._tensor_parallel(meter)
        self._residual(meter)
        meter.graph("mamba" if name == "mamba" else "attn", start)

    def _attention(self, meter: Meter, name: str) -> None:
        share, run = self._share, self._run
        start, tokens, hidden = meter.mark(), share.tokens, share.hidden
        queries, output = share.heads * share.key_width, share.heads * share.value_width
        keys = share.key_heads * share.key_width
        self._norm(meter, share.own_tokens * hidden, is_apart=run.multi_latent_attention)
        if name in parameters.COMPRESSED:  # all its projections, as if they were one
            output = run.output_projection_groups * run.output_projection_lora_rank
            meter.linear(tokens, hidden, parameters.mixer(run, name) / hidden - output)
            self._rotate(meter, 2 * share.heads * share.value_width)
            meter.calls += 6
        elif run.multi_latent_attention:
            self._latent_projections(meter)
        else:
            meter.linear(tokens, hidden, queries * (1 + run.attention_output_gate) + 2 * keys)
            if run.qk_layernorm or run.qk_l2_norm:
                self._norm(meter, tokens * queries)
                self._norm(meter, tokens * keys)
                meter.calls += 0.6
            self._rotate(meter, queries + keys)
        if name in ("sparse", "near"):
            self._index(meter, name)
        mark = meter.mark()
        self._core_attention(meter, name)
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
            is_fused = run.positions == "rope" and not (run.no_rope_fusion or share.is_local)
            moved = share.tokens * width * share.element * (2 if is_fused else 6)
            meter.stream(moved, moved, calls=0.8 if is_fused else 2)

    def _index(self, meter: Meter, name: str) -> None:
        """Every TP rank scores all the keys, to pick those that attention reads."""
        share, run = self._share, self._run
        found = parameters.indexer(run, parameters.COMPRESSED.get(name, 1))
        if name == "sparse":
            meter.linear(share.tokens, share.hidden, found.parameters / share.hidden)
        scores = share.tokens * run.sequence / 2 / found.tokens_per_key
        seconds = 2 * scores * found.heads * found.width / (meter.peak * self._tuning.attention)
        meter.attention += 3 * seconds
        meter.forward += seconds
        meter.stream(16 * scores, 8 * scores, calls=3)

    def _core_attention(self, meter: Meter, name: str) -> None:
        share, run = self._share, self._run
        rows = share.tokens * share.heads
        if share.keeps_scores:
            self._unfused_attention(meter, rows * run.sequence)
            forward = 0.0
        else:
            seen, widths = attended(run, name)
            rate = meter.peak * self._tuning.attention
            each = 2 * widths + self._flops.softmax / VECTOR_SHARE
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
