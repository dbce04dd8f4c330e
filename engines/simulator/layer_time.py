"""The time of each kind of layer, operation by operation as Megatron runs it."""

import copy

from engines.megatron.parameters import Kind
from engines.simulator.activations import Activations
from engines.simulator.local_shapes import LocalShapes
from engines.simulator.meter import Cost, Meter
from engines.simulator.mixer_time import MixerTimes
from engines.simulator.state import Chunk


class LayerTimes(MixerTimes):
    def __init__(self, share: LocalShapes) -> None:
        super().__init__(share)
        self._is_full = self._run.recompute == "full"
        mixed = {name: Meter(share) for name in share.mixers}
        for name, meter in mixed.items():
            self._mixer(meter, name)
        self.once: dict[Kind, Cost] = {}
        self.again: dict[Kind, Cost] = {}  # under full recompute
        for kind in share.kinds:
            meter = copy.copy(mixed[kind.mixer])
            if kind.block:
                (self._experts if kind.block == "moe" else self._dense_mlp)(meter)
            if moved := self._offloaded(kind):
                meter.offload(moved)
            self.once[kind] = meter.cost()
            self.again[kind] = meter.cost(recomputed=True) if self._is_full else self.once[kind]
        self.embedding, self.head = self._embedding(), self._head()
        self.join = self._join() if self._run.mtp_num_layers else Cost()

    def _offloaded(self, kind: Kind) -> float:
        """Bytes, for the average layer of the kind."""
        run = self._run
        if not (run.fine_grained_activation_offloading or run.cpu_offloading_num_layers > 0):
            return 0
        saved = Activations(self._share, 1).layers[kind]
        return saved.moved + saved.kept * min(max(run.cpu_offloading_num_layers, 0) / run.layers, 1)

    def of(self, chunk: Chunk) -> list[tuple[float, Cost]]:
        """What a virtual stage runs, and how many times."""
        run, layers = self._run, chunk.depth
        terms: list[tuple[float, Cost]] = []
        again = 0.0
        if self._is_full and layers:
            is_block = run.recompute_method == "block"
            again = min((run.recompute_num_layers or 1) / layers, 1) if is_block else 1
            terms += [(again * count, self.again[kind]) for kind, count in chunk.layers]
        heads = chunk.loss * (1 + max(run.mtp_num_layers or 0, 0))
        terms += [
            *(((1 - again) * count, self.once[kind]) for kind, count in chunk.layers),
            (chunk.embedding + chunk.mtp, self.embedding),
            (chunk.mtp, self.join),
            (heads, self.head),
        ]
        return [term for term in terms if term[0]]

    def _mlp(self, meter: Meter, rows: float, outer: int, inner: float, count: int = 1) -> float:
        """Returns the seconds that its two products take forward."""
        share = self._share
        forward = meter.linear(rows, outer, inner * share.gates, count)
        mark, elements = meter.mark(), rows * count * inner
        size = elements * share.element * (2.5 if share.is_local else 1)
        if count > 1 and self._run.use_transformer_engine_op_fuser and share.is_quantized:
            size = 0  # it is the end of the grouped product's own kernel
        forward_bytes, backward_bytes = (share.gates + 1) * size, (2 * share.gates + 1) * size
        meter.stream(forward_bytes, backward_bytes, elements * self._flops.activation, calls=0.6)
        if share.is_clamped:  # each half is clamped, and the two are joined again
            meter.stream(8 * size, 16 * size, calls=0.6)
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
            meter.stream(moved, 1.5 * moved, calls=0.5 + count / 8)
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
        is_fixed = run.moe_pad_expert_input_to_capacity or run.moe_expert_rank_capacity_factor
        if not (is_fixed or run.overlap_moe_expert_parallel_comm):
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
