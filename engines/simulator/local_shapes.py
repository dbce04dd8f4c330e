"""One GPU's share of one microbatch: the sizes that both the memory and the time model read."""

import math
from contextlib import suppress

from engines.megatron import layer_patterns, parameters
from engines.megatron.config import MegatronConfig, known
from engines.simulator.scenario import Scenario

CHUNK = {"mamba": 128, "gated delta": 64, "kimi delta": 64}  # tokens that a scan takes at once


class LocalShapes:
    """Nothing here depends on the pipeline, so a search works it out once for many layouts."""

    def __init__(self, run: MegatronConfig, scenario: Scenario) -> None:
        self.run, self.scenario = run, scenario
        tp = run.tp
        self.hidden = run.hidden
        self.tokens = run.micro_batch * run.sequence / run.cp
        # Between the products, where sequence parallelism divides the tokens once more.
        self.own_tokens = self.tokens / tp if run.sequence_parallel else self.tokens
        self.vocabulary = parameters.vocabulary(run) // tp
        self.heads = run.heads / tp
        if run.multi_latent_attention:
            self.key_heads = self.heads
            self.key_width = known(run.qk_head_dim + run.qk_pos_emb_head_dim)
            self.value_width = known(run.v_head_dim)
        else:
            self.key_heads = max(run.query_groups / tp, 1)
            self.key_width = self.value_width = run.head_width
        self.gates = 2 if run.is_gated else 1
        self.is_clamped = run.quick_geglu and "activation-func-clamp-value" in run.given
        self.recomputed = run.recomputed

        self.is_local = run.transformer_impl == "local"
        self.is_quantized = bool(run.fp8_format or run.fp4_format)
        self.keeps_scores = self.is_local or run.attention_backend in ("unfused", "local")
        self.element = 2 if run.bf16 or run.fp16 else 4  # bytes
        self.operand = 1 if self.is_quantized else self.element  # a product's input, as kept
        self.kinds = parameters.in_use(run)
        self.mixers = {kind.mixer for kind in self.kinds}
        self.has_dense_layers = any(kind.block == "dense" for kind in self.kinds)
        self.streams = parameters.streams(run)
        self.has_moe_layers = run.has_moe_layers

        self.local_experts = run.experts // run.ep
        self.expert_input = run.moe_latent_size or self.hidden
        self.sent_rows, self.imbalance = _routing(self) if self.has_moe_layers else (0.0, 1.0)

    @property
    def expert_rows(self) -> float:
        """What a rank's experts take in, if the load is even."""
        return self.sent_rows * self.run.etp


def _routing(share: LocalShapes) -> tuple[float, float]:
    """The rows that a rank sends to experts, and the busiest rank's load over the mean."""
    run, scenario = share.run, share.scenario
    rows, capacity = share.own_tokens * known(run.moe_router_topk), run.capacity
    if capacity is not None and run.moe_pad_expert_input_to_capacity:
        return math.ceil(rows * capacity / run.experts) * run.experts, 1.0
    if scenario.imbalance is not None:
        imbalance = scenario.imbalance
    elif run.moe_router_force_load_balancing:
        imbalance = 1.0
    else:
        imbalance = 1 + scenario.tuning.skew * math.sqrt(2 * math.log(run.ep))  # the largest of EP
    imbalance = min(imbalance, run.ep)
    if capacity is None:
        return rows, imbalance
    return rows * min(capacity, 1), max(min(imbalance, capacity), 1)


def number(run: MegatronConfig, flag: str, otherwise: float) -> float:
    """Of a flag that only the simulator reads."""
    with suppress(LookupError, ValueError):
        if math.isfinite(value := float(str(run.given[flag][0]))):
            return value
    return otherwise


def attended(run: MegatronConfig, mixer: str) -> tuple[float, int]:
    """The keys that the average query sees, and the width of a key and its value together."""
    if mixer in parameters.COMPRESSED:
        found = parameters.compressed(run, mixer)
        pooled = found.tokens_per_key and run.sequence / found.tokens_per_key
        pooled = _seen_of(found.indexer.top_k, pooled) if found.indexer else pooled / 2
        return _seen_of(found.window, run.sequence) + pooled, 2 * found.width
    if not run.multi_latent_attention:
        return keys_seen(run), 2 * run.head_width
    if mixer == "sparse":  # it attends to the latent vectors themselves
        top_k = known(run.dsa_indexer_topk)
        return _seen_of(top_k, run.sequence), 2 * run.kv_lora_rank + run.qk_pos_emb_head_dim
    return keys_seen(run), run.qk_head_dim + run.qk_pos_emb_head_dim + run.v_head_dim


def _seen_of(most: float, keys: float) -> float:
    most = min(most, keys)
    return most - most**2 / (2 * keys)


def keys_seen(run: MegatronConfig) -> float:
    """By the average query in the average layer, under the causal mask and any sliding window."""
    every = run.sequence / 2
    before = (run.window_size or "").strip("([ ").partition(",")[0].strip()
    if not before.isdecimal() or len(before) > 12:
        return every
    return every + _windowed(run) * (_seen_of(int(before) + 1, run.sequence) - every)


def _windowed(run: MegatronConfig) -> float:
    try:
        pattern = layer_patterns.per_layer(run.window_attn_skip_freq or "0")
    except ValueError:
        return 0.0
    if isinstance(pattern, int):
        return 1 - (run.layers // pattern if pattern > 0 else 0) / run.layers
    return sum(map(bool, pattern)) / max(len(pattern), 1)
