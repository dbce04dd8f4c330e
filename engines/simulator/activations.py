"""The bytes that autograd keeps of one microbatch, tensor by tensor as Megatron's layers do."""

import math
from typing import NamedTuple

from engines.megatron import parameters
from engines.simulator.local_shapes import CHUNK, LocalShapes, number
from engines.simulator.state import Chunk

_ROUTER_BYTES = 14  # for each token and expert: scores, probabilities and two masks


class Saved(NamedTuple):
    """Of a layer, or a part of one."""

    whole: float  # without recompute
    kept: float  # with the selective recompute and offloading that are asked for
    working: float  # more that is alive at the height of its backward pass
    moved: float = 0  # to the CPU and back


NOTHING = Saved(0, 0, 0)


class Activations:
    def __init__(self, share: LocalShapes, pp: int, *, mixers_only: bool = False) -> None:
        self._share, run = share, share.run
        # Another rank is the busiest in each layer, so over a rank's layers the excess evens out.
        layers = max(sum(run.moe_layers) / pp, 1) if share.scenario.imbalance is None else 1
        self._imbalance = 1 + (share.imbalance - 1) / math.sqrt(layers)
        self._dropped = {*share.recomputed}
        offloaded = run.offload_modules if run.fine_grained_activation_offloading else ()
        self._offloaded = {*offloaded}
        self._offloaded_share = min(max(number(run, "activation-offload-fraction", 1), 0), 1)
        self.stream = share.own_tokens * share.hidden * share.element  # between two layers
        self._operand = share.own_tokens * share.hidden * share.operand
        self._mask = share.own_tokens * share.hidden if run.hidden_dropout else 0
        mixers = {name: self._mixer(name) for name in share.mixers}
        blocks = {"": NOTHING, "dense": self._dense_mlp() if share.has_dense_layers else NOTHING}
        blocks["moe"] = self._experts() if share.has_moe_layers else NOTHING
        self.layers = {k: _joined(mixers[k.mixer], blocks[k.block]) for k in share.kinds}
        self.logits, self.logits_working = self._loss()
        if mixers_only:
            self.layers = {kind: mixers[kind.mixer] for kind in share.kinds}
            self.logits = self.logits_working = 0
        is_full = run.recompute == "full"
        self._recomputed_layers = max(run.recompute_num_layers or 1, 1) if is_full else 0
        self._is_uniform = run.recompute_method != "block"

    def of(self, chunk: Chunk) -> tuple[float, float]:
        """What a virtual stage keeps of a microbatch, and the most that its backward pass adds."""
        run, layers = self._share.run, chunk.depth
        kept = sum(count * self.layers[kind].kept for kind, count in chunk.layers)
        working = max((self.layers[kind].working for kind, _ in chunk.layers), default=0)
        if self._recomputed_layers and layers:
            count, each = min(self._recomputed_layers, layers), kept / layers
            checkpoint = self.stream / (run.tp if run.distribute_saved_activations else 1)
            largest = max(self.layers[kind].whole for kind, _ in chunk.layers)
            if self._is_uniform:
                kept = -(-layers // count) * checkpoint
                working += largest + (count - 1) * each
            else:
                kept += count * (checkpoint - each)
                working += largest if count == layers else 0  # or later layers have made room
        elif run.cpu_offloading_num_layers > 0 and layers:
            kept *= max(1 - run.cpu_offloading_num_layers / layers, 1 / layers)
        ends = 2 * chunk.loss + 5 * chunk.mtp  # the inputs of their norms and projections
        return kept + ends * self.stream + chunk.embedding * self._mask, working

    def _mixer(self, name: str) -> Saved:
        share = self._share
        if not name:
            return NOTHING
        found = self._recurrence(name) if name in parameters.RECURRENT else self._attention()
        # Under hyper-connections, both parts of the layer keep every stream.
        more = 2 * share.streams * self.stream * (share.streams > 1)
        return found._replace(whole=found.whole + more, kept=found.kept + more)

    def _recurrence(self, name: str) -> Saved:
        """The kernels work a chunk of tokens at a time, and make the chunks' states again."""
        share = self._share
        found = parameters.recurrence(share.run, name, share.run.tp)
        values = found.heads * found.value_width
        elements = found.channels + 2 * values  # the projection, and the scan's output
        if name != "mamba":  # the convolution's output, and the normalised queries and keys
            elements += found.channels + found.heads * (2 * found.key_width + CHUNK[name]) + values
        whole = self.stream + self._operand + self._mask
        whole += share.tokens * (elements * share.element + values * share.operand)
        states = share.tokens / CHUNK[name] * values * found.key_width
        return Saved(whole, whole, 8 * states + 2 * share.tokens * elements * share.element)

    def _attention(self) -> Saved:
        share, run = self._share, self._share.run
        row = share.tokens * share.element
        queries = row * share.heads * share.key_width
        keys = row * share.key_heads * share.key_width
        values = row * share.key_heads * share.value_width
        output = row * share.heads * share.value_width
        inputs = queries + keys + values
        if share.keeps_scores and not run.multi_latent_attention:
            inputs = 3 * queries  # keys and values are repeated for each query head
        norm_input, norm_output, extras = self.stream, self._operand, self._mask
        if run.multi_latent_attention:
            ranks = (run.q_lora_rank or 0) + run.kv_lora_rank
            extras += share.own_tokens * ranks * (share.element + share.operand)
            norm_output *= 2 if share.is_quantized else 1  # each down projection casts its own
        elif run.qk_layernorm or run.qk_l2_norm:
            extras += queries + keys + values  # the norms keep views of the projection
        extras += 2 * output * run.attention_output_gate
        if share.is_quantized or (run.cp > 1 and "a2a" in run.cp_comm_type[0]):
            extras += output * share.operand / share.element  # a copy for the output projection
        scores, scores_working = self._scores()

        whole = norm_input + norm_output + inputs + scores + output + extras
        is_norm_apart = run.multi_latent_attention or share.is_local
        redone = norm_output * ("layernorm" in self._dropped and is_norm_apart)
        redone += inputs * ("mla_up_proj" in self._dropped)
        redone += scores * ("core_attn" in self._dropped)
        away = {"attn_norm": norm_input, "qkv_linear": norm_output, "attn_proj": output}
        away["core_attn"] = inputs * ("mla_up_proj" not in self._dropped)
        away["core_attn"] += scores * ("core_attn" not in self._dropped)
        moved = min(self._moved(away), whole - redone)
        working = redone + max(inputs + output, scores_working)
        return Saved(whole, whole - redone - moved, working, moved)

    def _scores(self) -> tuple[float, float]:
        """Fused attention keeps one number for each row of scores; the rest keep them all."""
        share, run = self._share, self._share.run
        if not share.keeps_scores:
            return 4 * share.tokens * share.heads, 0
        count = share.tokens * share.heads * run.sequence
        # Without its fused kernel, Megatron's own softmax works in FP32, and keeps that too.
        softmax = 4 if share.is_local and run.no_masked_softmax_fusion else share.element
        copy = share.element if run.attention_dropout or softmax != share.element else 0
        kept = softmax + copy + bool(run.attention_dropout)
        return count * kept, count * (2 * softmax - copy)

    def _mlp(self, rows: float, width: float) -> tuple[float, float]:
        """The activation function's input and its output."""
        share, run = self._share, self._share.run
        inputs = share.gates
        if share.gates == 2 and (share.is_local or run.no_bias_swiglu_fusion or share.is_clamped):
            inputs = 4  # unfused, both factors of the product are kept as well
        return rows * width * inputs * share.element, rows * width * share.operand

    def _dense_mlp(self) -> Saved:
        share = self._share
        before, after = self._mlp(share.tokens, share.run.ffn / share.run.tp)
        whole = self.stream + self._operand + before + after + self._mask
        redone = before + after + self._operand * (not share.is_local)
        redone *= "mlp" in self._dropped
        return Saved(whole, whole - redone, redone + self._gradients(before) + self.stream)

    def _experts(self) -> Saved:
        share, run = self._share, self._share.run
        rows = share.expert_rows * self._imbalance
        routed = rows * share.expert_input * share.operand
        before, after = self._mlp(rows, run.expert_ffn / run.etp)
        if share.is_local:
            before += after  # the router's weight multiplies the activation in a step of its own
        router = share.own_tokens * run.experts * _ROUTER_BYTES
        latent = share.own_tokens * (run.moe_latent_size or 0) * share.operand
        shared = 0.0
        if width := run.moe_shared_expert_intermediate_size:
            shared = sum(self._mlp(share.tokens, width / run.tp))
            shared += self._operand * share.is_quantized + self.stream * run.moe_shared_expert_gate
        inside = routed + before + after + router + latent + shared
        whole = 2 * self.stream + inside + self._mask

        away = {"mlp_norm": self.stream}
        if "moe" in self._dropped:
            redone = inside
        else:
            copies = before / 2 * share.is_clamped
            redone = (after + copies) * ("moe_act" in self._dropped)
            redone += shared * ("shared_experts" in self._dropped)
            away |= {"expert_fc1": routed, "moe_act": before}
            away["fused_group_mlp"] = routed + before + after
        redone += self.stream * ("layernorm" in self._dropped)
        travelling = 2 * rows * share.expert_input * share.element
        working = redone + max(travelling, self._gradients(before))
        moved = min(self._moved(away), max(whole - redone, 0))
        return Saved(whole, max(whole - redone - moved, 0), working, moved)

    def _gradients(self, activation_input: float) -> float:
        return activation_input / 2 if self._share.is_local else activation_input

    def _moved(self, by_module: dict[str, float]) -> float:
        return self._offloaded_share * sum(by_module.get(name, 0) for name in self._offloaded)

    def _loss(self) -> tuple[float, float]:
        share, run = self._share, self._share.run
        count = share.tokens * share.vocabulary
        if run.cross_entropy_loss_fusion and run.cross_entropy_fusion_impl != "native":
            return count * share.element, 0  # the gradient overwrites the logits
        # Compiled, the native loss no longer takes its exponentials in place.
        copies = share.element * (share.element < 4) + 4 * run.cross_entropy_loss_fusion
        return count * 4, count * copies


def _joined(attention: Saved, mlp: Saved) -> Saved:
    """By the time that attention's gradients are worked out, the MLP has let go of its part."""
    working = max(mlp.working, attention.working - mlp.kept)
    moved = attention.moved + mlp.moved
    return Saved(attention.whole + mlp.whole, attention.kept + mlp.kept, working, moved)
