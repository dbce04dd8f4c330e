"""How long one step of the engine takes, and what the time goes on."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from engines.serving.deployment import Deployment
from engines.serving.shard import Kept, Routed, Stage
from engines.serving.storage import Format, ServedModel
from engines.serving.tuning import Scales, SpeedTuning
from engines.simulator.hardware import Gpu

Group = TypeVar("Group", Kept, Routed)
_GRAPH_TOKENS = 512  # a larger step runs outside CUDA graphs
_NETWORK_LATENCY = 3  # times that of NVLink


class Step(NamedTuple):
    """Seconds."""

    weights: float
    cache: float
    compute: float
    communication: float
    latency: float
    host: float


class StepTimer:
    """For one DP engine, while the others do the like. A pipeline's stages are added up."""

    def __init__(
        self,
        served: ServedModel,
        deployment: Deployment,
        stages: Sequence[Stage],
        gpu: Gpu,
        tuning: SpeedTuning,
        scales: Scales,
    ) -> None:
        self.deployment, self._tuning, self._scales = deployment, tuning, scales
        self._bytes_per_s = gpu.memory_gb_s * 1e9 * tuning.bandwidth / scales.memory
        peak = gpu.bf16_tflops * 1e12 / scales.compute
        self._attention_flops = peak * tuning.attention
        self._dense_s = sum(stage.dense_bytes + stage.head_bytes for stage in stages)
        self._dense_s /= self._bytes_per_s
        self._token_s = sum(
            flops / (peak * tuning.dense * (_speedup(held, gpu) or 1))
            for stage in stages
            for held, flops in stage.dense_flops.items()
        )
        self._head_s = stages[-1].head_bytes / (peak * tuning.dense)  # for a sampled token
        self._kept = _merged([each for stage in stages for each in stage.kept])
        self._routed = []
        # A token is copied for each expert and summed after. Unless it is dispatched, by every GPU.
        copy_s = served.model.hidden * deployment.element_bytes * tuning.passes / self._bytes_per_s
        copy_s /= deployment.expert_ranks if deployment.dispatches else 1
        for each in _merged([each for stage in stages for each in stage.routed]):
            share = tuning.experts * _speedup(each.format, gpu) or tuning.dequantizing
            read_s = each.layers * each.bytes / self._bytes_per_s
            token_s = each.layers * (each.flops / (peak * share) + each.top_k * copy_s)
            self._routed.append((each, read_s, token_s))
        kernels = sum(stage.kernels for stage in stages)
        sizes = [stage.weight_bytes - stage.table_bytes for stage in stages]
        self.imbalance = max(sizes) * len(sizes) / sum(sizes)  # the fullest stage over the mean
        collectives, self._link_s = self._collectives(served, stages, gpu)
        self._latency_s = (kernels * tuning.kernel_us + collectives * tuning.collective_us) * 1e-6
        self._launch_s = kernels * tuning.launch_us * 1e-6 / deployment.pp

    def _collectives(
        self, served: ServedModel, stages: Sequence[Stage], gpu: Gpu
    ) -> tuple[float, float]:
        """How many a step has, counted by their latency, and their seconds for each token."""
        tp, dp, pp = self.deployment.tp, self.deployment.dp, self.deployment.pp
        token = served.model.hidden * self.deployment.element_bytes
        count, seconds = 0.0, 0.0

        def add(times: float, ranks: int, size: float) -> None:
            nonlocal count, seconds
            is_far, rate = ranks > gpu.scale_up_domain, gpu.scale_up_gb_s
            if is_far:  # a ring leaves each node by all of its cards
                rate = min(rate, gpu.nic_gb_s * gpu.scale_up_domain)
            count += times * (_NETWORK_LATENCY if is_far else 1)
            seconds += times * size / (rate * 1e9 * self._tuning.link) * self._scales.compute

        if tp > 1:
            add(sum(stage.reductions for stage in stages), tp, 2 * token * (tp - 1) / tp)
        if self.deployment.dcp > 1:
            add(2 * sum(stage.layers for stage in stages), tp, token)
        if dp > 1:  # every engine's tokens go to the experts' GPUs, and come back
            for each in (each for stage in stages for each in stage.routed):
                copies = min(dp - 1, each.top_k / tp) if self.deployment.dispatches else dp - 1
                add(2 * each.layers, tp * dp, token * copies)
        add(pp - 1, tp * pp, token)
        return count, seconds

    def step(
        self,
        decoding: float,
        context: float,
        prefilled: float = 0,
        prompt: float = 0,
        prefilling: float = 1,
    ) -> Step:
        """`decoding` requests with `context` tokens each, and `prefilled` tokens of prompts.

        Of the DP engines, which keep in step, `prefilling` have those prompts' tokens.
        """
        tuning, tokens, fixed = self._tuning, decoding + prefilled, self._scales.fixed
        weights, compute = self._dense_s, tokens * self._token_s + decoding * self._head_s
        weights, compute = _overlapped(weights, compute)
        routed = max(1, decoding * self.deployment.dp + prefilled * prefilling)
        for each, read_s, token_s in self._routed:
            choices = 1 + (routed - 1) * tuning.spread
            touched = 1 - (1 - each.top_k / each.experts) ** choices
            skew = self._skew(routed * each.top_k, touched * each.experts)
            reading, multiplying = _overlapped(read_s * touched * skew, token_s * routed * skew)
            weights, compute = weights + reading, compute + multiplying
        cache = 0.0
        for kept in self._kept:
            seen = min(context, kept.read_tokens)
            size = kept.per_token * seen + kept.per_past_token * context + 2 * kept.state
            flops = kept.decode_flops * seen + kept.index_flops * context
            each_s = max(size / self._bytes_per_s, flops / self._attention_flops)
            cache += kept.layers * decoding * each_s
            flops = kept.prefill_flops * min(prompt / 2, kept.read_tokens)
            flops += kept.index_flops * prompt / 2
            compute += kept.layers * prefilled * flops / self._attention_flops
        link, latency = tokens * self._link_s, self._latency_s * fixed
        host = decoding * tuning.sequence_us
        if not self.deployment.schedules_ahead:
            host += tuning.step_us + decoding * tuning.scheduling_us
        host *= 1e-6 * fixed
        if self.deployment.is_eager or (prefilled and tokens > _GRAPH_TOKENS):
            host += max(0, self._launch_s * fixed - weights - cache - compute - link - latency)
        return Step(weights, cache, compute, link, latency, host)

    def _skew(self, choices: float, touched: float) -> float:
        """With EP, all wait for the rank that drew the most experts."""
        ranks = self.deployment.expert_ranks
        if not self.deployment.has_ep or ranks == 1:
            return 1
        return min(ranks, 1 + math.sqrt(math.log(ranks) * ranks / max(choices, touched)))


def _overlapped(reading: float, multiplying: float) -> tuple[float, float]:
    """A kernel hides most of the shorter of the two. Each gets its share of what remains."""
    share = math.hypot(reading, multiplying) / (reading + multiplying or 1)
    return reading * share, multiplying * share


def _speedup(held: Format, gpu: Gpu) -> float:
    """Over 16-bit products. 0 where the GPU has no units for the format, and widens it."""
    if not held.is_quantized:
        return 1
    # No measurement shows 4-bit products any faster than 8-bit ones.
    fp8 = (gpu.fp8_tflops or 0) / gpu.bf16_tflops
    return fp8 if held.is_float and (held.bits == 8 or gpu.fp4_tflops) else 0


def _merged(groups: list[Group]) -> list[Group]:
    """Like layers of different stages as one group."""
    layers: dict[Group, int] = {}
    for group in groups:
        one = group._replace(layers=1)
        layers[one] = layers.get(one, 0) + group.layers
    return [one._replace(layers=count) for one, count in layers.items()]
