"""Adds up the time of a layer's kernels and collectives, forward and backward."""

import math
from typing import NamedTuple

from engines.simulator.local_shapes import LocalShapes

_KERNEL_S = 4e-6  # to fill and drain the GPU
VECTOR_SHARE = 1 / 16  # of the tensor cores' rate, for all that is not a matrix product
_FP32_SHARE = 1 / 16  # Megatron leaves TF32 off
_BLOCKWISE_SHARE = 0.85  # its scales are applied outside the tensor cores
_HOST_LINK_SHARE = 0.8
_TILE = 128
_LAST_WAVE = 2**21  # outputs' worth of tiles that a product's last wave leaves idle
_STREAMS = 4  # that a rank's experts run on
_HOST_BLEND = 8  # the norm that joins the host's time and the GPU's: 1 is a sum, infinity a max


class Cost(NamedTuple):
    """Seconds for one microbatch, forward and backward. Traffic counts where it is not hidden."""

    products: float = 0.0
    attention: float = 0.0
    memory_bound: float = 0.0
    recompute: float = 0.0
    tp: float = 0.0
    cp: float = 0.0
    ep: float = 0.0
    offload: float = 0.0
    host: float = 0.0  # the GPU waits for kernels to be launched


class Meter:
    def __init__(self, share: LocalShapes) -> None:
        scenario = share.scenario
        gpu, tuning, scale = scenario.gpu, scenario.tuning, scenario.scales.kernels
        self._share = share
        self.peak = gpu.bf16_tflops * 1e12 / scale * (tuning.rack_power if gpu.is_rack else 1)
        self._plain_rate = self.peak * (tuning.products if share.element == 2 else _FP32_SHARE)
        self._rate = self._plain_rate
        if share.is_quantized and gpu.fp8_tflops:
            narrow = gpu.fp8_tflops * tuning.fp8
            if share.run.fp4_format and gpu.fp4_tflops:
                narrow = gpu.fp4_tflops * tuning.fp4
            elif share.run.fp8_recipe in ("blockwise", "mxfp8"):
                narrow *= tuning.mxfp8 if share.run.fp8_recipe == "mxfp8" else _BLOCKWISE_SHARE
            self._rate *= narrow / gpu.bf16_tflops
        self._bandwidth = gpu.memory_gb_s * 1e9 * tuning.memory / scale
        self._kernel_s = _KERNEL_S * scale
        self._call_s = tuning.call_s * scenario.scales.host
        self.products = self.attention = self.memory_bound = self.recompute = 0.0
        self.tp = self.cp = self.ep = self.offloading = 0.0
        self.forward = 0.0  # the part of all those that a recompute would repeat
        self.calls = 0.0  # in units of one linear layer's work on the host
        self.stalls = 0.0  # likewise: the host waits for the GPU, which then waits for the host

    def linear(
        self, rows: float, inputs: float, outputs: float, count: int = 1, *, plain: bool = False
    ) -> float:
        """`count` weights, each with its own rows. Returns the forward pass's seconds."""
        share = self._share
        is_cast = share.is_quantized and not plain
        operand = share.operand if is_cast else share.element
        tiled = rows + _TILE / 2 * (count > 1)  # an expert's last tile is half empty
        tiled *= math.ceil(inputs / _TILE) * math.ceil(outputs / _TILE) * _TILE**2
        launches = 1 + (count - 1) / _STREAMS
        idle = _LAST_WAVE * (rows + inputs + outputs) / 3 * launches / count
        compute = 2 * (tiled + min(idle, tiled)) / (self._rate if is_cast else self._plain_rate)
        weight, edges = inputs * outputs, rows * (inputs + outputs)
        through = math.hypot(compute, (weight * operand + edges * share.element) / self._bandwidth)
        # The weight's gradient is read and written in FP32, however few the rows.
        summing = math.hypot(compute, (weight * 8 + edges * operand) / self._bandwidth)
        start = self._kernel_s * launches
        self.products += count * (2 * through + summing) + 3 * start
        self.forward += count * through + start
        self.calls += 1 + (count - 1) / 30
        if is_cast:  # read, and written twice in FP8: as it is and transposed
            self.stream(4 * count * rows * inputs, 4 * count * rows * outputs, calls=0.3)
            self.memory_bound += 2 * (count - 1) * self._kernel_s
            self.calls += (count - 1) / 10
        if share.is_local:  # the gradient is added in a pass of its own
            self.stream(0, count * weight * (8 + 2 * share.element), calls=0)
        return count * through + start

    def offload(self, size: float) -> None:
        """The copies run beside the layer, the one out beside its shorter forward pass."""
        seconds = size / (self._share.scenario.gpu.host_gb_s * 1e9 * _HOST_LINK_SHARE)
        hidden = self._share.scenario.tuning.overlap * self.forward
        self.offloading += max(seconds - hidden, 0) + max(seconds - 2 * hidden, 0)
        self.stream(size, size, calls=1)

    def stream(
        self, forward: float, backward: float, flops: float = 0.0, calls: float = 0.3
    ) -> None:
        """Work that is bound by the bytes it moves each way."""
        arithmetic = flops / (self.peak * VECTOR_SHARE)
        ahead = self._kernel_s + math.hypot(forward / self._bandwidth, arithmetic)
        self.memory_bound += ahead + self._kernel_s
        self.memory_bound += math.hypot(backward / self._bandwidth, 2 * arithmetic)
        self.forward += ahead
        self.calls += calls

    def mark(self) -> tuple[float, float]:
        return self.forward, self.calls

    def repeat(self, module: str, since: tuple[float, float]) -> None:
        """If the module is recomputed, count what has been added since the mark once more."""
        if module in self._share.recomputed:
            self.recompute += self.forward - since[0]
            self.calls += (self.calls - since[1]) / 2

    def graph(self, module: str, since: tuple[float, float]) -> None:
        """If a CUDA graph holds the module, the host has next to nothing to do for it."""
        run = self._share.run
        if run.cuda_graph_impl != "none" and (
            not run.cuda_graph_modules or {module, "full"} & {*run.cuda_graph_modules}
        ):
            self.calls = min(self.calls, since[1] + 0.5)

    def cost(self, *, recomputed: bool = False) -> Cost:
        recompute = self.forward if recomputed else self.recompute
        parts = (self.products, self.attention, self.memory_bound, recompute)
        device = sum(parts) + self.tp + self.cp + self.ep + self.offloading
        call_s = self._call_s * (1.5 if recomputed else 1)
        host, stalled = self.calls * call_s, device + self.stalls * call_s
        both = (stalled**_HOST_BLEND + host**_HOST_BLEND) ** (1 / _HOST_BLEND)
        return Cost(*parts, self.tp, self.cp, self.ep, self.offloading, max(both - device, 0))
