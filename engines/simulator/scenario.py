"""All that an estimate rests on apart from Megatron's flags."""

from dataclasses import dataclass
from typing import NamedTuple

from engines.simulator.hardware import Gpu
from engines.simulator.tuning import TUNINGS, Tuning


class Scales(NamedTuple):
    """What a calibration multiplies each kind of time by."""

    kernels: float = 1.0
    network: float = 1.0
    host: float = 1.0


@dataclass(frozen=True)
class ElementFlops:
    """Forward FLOPs for each element."""

    activation: int = 6
    norm: int = 4
    softmax: int = 5
    top_k: int = 3


_UNSCALED, _USUAL_FLOPS = Scales(), ElementFlops()


@dataclass(frozen=True)
class Scenario:
    gpu: Gpu
    tokens: float | None = None  # the budget; if None, from train-iters or train-samples
    imbalance: float | None = None  # the busiest EP rank's tokens over the mean; None predicts it
    reserve: float = 0.08  # of memory, for the CUDA context, NCCL and the allocator's gaps
    margin: float = 0.0  # added to the step time, and to the peak when the fit is judged
    storage_gb_s: float | None = None  # for checkpoints, all nodes together; None assumes it
    startup_s: float = 300  # from a job's start to its first step, apart from the loading
    optimizer_states: int | None = None  # for each parameter; None takes the optimizer's own
    element_flops: ElementFlops = _USUAL_FLOPS
    scales: Scales = _UNSCALED
    is_calibrated: bool = False  # on this very model
    trial: Tuning | None = None  # in place of the generation's constants, while those are fitted

    @property
    def tuning(self) -> Tuning:
        return self.trial or TUNINGS[self.gpu.generation]

    @property
    def usable_bytes(self) -> float:
        """The highest peak that fits."""
        return self.gpu.memory_gib * 2**30 * (1 - self.reserve) / (1 + self.margin)
