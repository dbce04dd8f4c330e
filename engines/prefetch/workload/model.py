"""The decoder of Mixtral, Qwen's MoE models and OLMoE, one token a step."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

import mlx.core as mx

from engines.prefetch.architecture import Architecture
from engines.prefetch.workload.sources import Weights

CONTEXT = 128  # tokens, after which a sequence starts anew, so that steps stay alike

Routes = dict[int, list[int]]  # the experts that each layer needed
Marker = Callable[[int, mx.array], mx.array]


class Experts(Protocol):
    """Holds the experts, or gets them."""

    def begin(self, gen: int, hidden: mx.array) -> None: ...

    def get(self, layer: int, needed: Sequence[int], hidden: mx.array) -> list[Weights]:
        """All that was computed with the previous layer's has been evaluated by now."""


class Model:
    """Everything but the experts."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture, self.weights = architecture, weights
        mx.eval(weights)

    def rows(self, name: str, numbers: mx.array) -> mx.array:
        """Of a matrix as wide as the hidden state, which may be quantized."""
        rows = self.weights[f"{name}.weight"][numbers]
        if f"{name}.scales" not in self.weights:
            return rows
        scales, biases = (self.weights[f"{name}.{part}"][numbers] for part in ("scales", "biases"))
        return mx.dequantize(
            rows, scales, biases, *_packing(rows, scales, self.architecture.hidden)
        )

    def norm(self, name: str, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x, self.weights[f"{name}.weight"], self.architecture.epsilon)

    def gate_with_norm(self, layer: int) -> mx.array:
        """The layer's gate as a plain matrix, with the weights of the norm before it."""
        at = f"model.layers.{layer}"
        scales = self.weights[f"{at}.post_attention_layernorm.weight"]
        return self.rows(f"{at}.mlp.gate", mx.arange(self.architecture.experts)) * scales

    def logits(self, hidden: mx.array) -> mx.array:
        head = "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        return linear(self.weights, head, self.norm("model.norm", hidden))


class Decoder:
    """A batch of sequences, each of which goes on with a token sampled from its own logits."""

    def __init__(self, model: Model, experts: Experts, batch: int, seed: int) -> None:
        self._model, self._experts, self._seed = model, experts, seed
        self._steps = 0
        self._past: dict[int, tuple[mx.array, mx.array]] = {}
        self.routes: Routes = {}  # of the latest step
        vocabulary = model.architecture.vocabulary
        self.tokens = mx.random.randint(0, vocabulary, (batch,), key=mx.random.key(seed))

    def step(self, gen: int, computed: Marker = lambda _, hidden: hidden) -> mx.array:
        """The logits, evaluated."""
        model, position = self._model, self._steps % CONTEXT
        self._steps, self.routes = self._steps + 1, {}
        if position == 0:
            self._past.clear()
        hidden = model.rows("model.embed_tokens", self.tokens)
        self._experts.begin(gen, hidden)
        for layer in range(model.architecture.layers):
            hidden = hidden + self._attention(layer, hidden, position)
            hidden = computed(layer, hidden + self._mlp(layer, hidden))
            mx.async_eval(hidden)  # while Python puts the next layer's graph together
        logits = model.logits(hidden).astype(mx.float32)
        key = mx.random.key(self._seed << 32 | self._steps)
        self.tokens = mx.random.categorical(logits, key=key)
        mx.eval(logits, self.tokens)
        return logits

    def _attention(self, layer: int, hidden: mx.array, position: int) -> mx.array:
        model, sizes, at = self._model, self._model.architecture, f"model.layers.{layer}.self_attn"
        x = model.norm(f"model.layers.{layer}.input_layernorm", hidden)

        def project(letter: str, heads: int) -> mx.array:
            y = linear(model.weights, f"{at}.{letter}_proj", x)
            # Qwen3 normalizes each head, and OLMoE all of them as one.
            if (weight := model.weights.get(f"{at}.{letter}_norm.weight")) is not None:
                y = model.norm(f"{at}.{letter}_norm", y.reshape(-1, weight.size))
            return y.reshape(len(x), heads, 1, -1)

        both = mx.concatenate([project("q", sizes.heads), project("k", sizes.kv_heads)], 1)
        both = mx.fast.rope(
            both, both.shape[-1], traditional=False, base=sizes.rope_base, scale=1, offset=position
        )
        queries, keys = both[:, : sizes.heads], both[:, sizes.heads :]
        values = project("v", sizes.kv_heads)
        if past := self._past.get(layer):
            keys, values = mx.concatenate([past[0], keys], 2), mx.concatenate([past[1], values], 2)
        self._past[layer] = keys, values
        scale = queries.shape[-1] ** -0.5
        mixed = mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale)
        return linear(model.weights, f"{at}.o_proj", mixed.reshape(len(x), -1))

    def _mlp(self, layer: int, hidden: mx.array) -> mx.array:
        weights, at = self._model.weights, f"model.layers.{layer}.mlp"
        x = self._model.norm(f"model.layers.{layer}.post_attention_layernorm", hidden)
        if f"{at}.gate.weight" not in weights:
            return swiglu(weights, f"{at}.", x)
        routed = self._routed(layer, x, hidden)
        if f"{at}.shared_expert_gate.weight" not in weights:
            return routed
        share = mx.sigmoid(linear(weights, f"{at}.shared_expert_gate", x))
        return routed + share * swiglu(weights, f"{at}.shared_expert.", x)

    def _routed(self, layer: int, x: mx.array, hidden: mx.array) -> mx.array:
        top_k = self._model.architecture.top_k
        scores = linear(self._model.weights, f"model.layers.{layer}.mlp.gate", x)
        chances = mx.softmax(scores.astype(mx.float32), axis=-1)
        chosen = mx.argsort(-chances, axis=-1)[:, :top_k]
        choices = defaultdict[int, list[int]](list)  # by expert, as indices of the flat `chosen`
        for number, expert in enumerate(chosen.flatten().tolist()):
            choices[expert].append(number)
        needed = self.routes[layer] = [*choices]

        outputs = []
        for expert, weights in zip(needed, self._experts.get(layer, needed, hidden), strict=True):
            tokens = [number // top_k for number in choices[expert]]
            outputs.append(swiglu(weights, "", x if len(tokens) == len(x) else x[mx.array(tokens)]))
        order = mx.argsort(mx.array([number for each in choices.values() for number in each]))
        by_token = mx.concatenate(outputs)[order].reshape(len(x), top_k, -1)
        shares = mx.take_along_axis(chances, chosen, axis=-1)
        if self._model.architecture.renormalizes:
            shares = shares / shares.sum(axis=-1, keepdims=True)
        return (by_token * shares[..., None].astype(x.dtype)).sum(axis=1)


def swiglu(weights: Weights, prefix: str, x: mx.array) -> mx.array:
    gate, up = (linear(weights, f"{prefix}{name}_proj", x) for name in ("gate", "up"))
    return linear(weights, f"{prefix}down_proj", gate * mx.sigmoid(gate) * up)


def linear(weights: Weights, name: str, x: mx.array) -> mx.array:
    weight, scales = weights[f"{name}.weight"], weights.get(f"{name}.scales")
    if scales is None:
        y = x @ weight.T
    else:
        packing = _packing(weight, scales, x.shape[-1])
        y = mx.quantized_matmul(x, weight, scales, weights[f"{name}.biases"], True, *packing)
    bias = weights.get(f"{name}.bias")
    return y if bias is None else y + bias


def _packing(weight: mx.array, scales: mx.array, columns: int) -> tuple[int, int]:
    """The group size and the bits, which may differ from one matrix to the next."""
    return columns // scales.shape[-1], weight.shape[-1] * 32 // columns
