"""A deployment's memory and speed on some GPU."""

from dataclasses import dataclass
from functools import cached_property

from engines.models.mixers import Recurrence
from engines.serving import memory, shard, traffic, tuning
from engines.serving.deployment import Deployment
from engines.serving.memory import Memory
from engines.serving.step_time import StepTimer
from engines.serving.storage import ServedModel
from engines.serving.traffic import Latency, Traffic
from engines.serving.tuning import MemoryTuning, Scales, SpeedTuning
from engines.simulator.hardware import Gpu

_MEASURED_GPUS = ("A100-SXM-80GB", "H100-SXM", "H200-SXM", "B200")
_MEASURED_BATCH = 128  # in a closed loop
_WIDER = 1.2  # the range's factor, for each way in which a deployment is unlike those measured
_BOUNDS = {
    "weights": "reading the weights",
    "cache": "reading the KV cache",
    "compute": "arithmetic",
    "communication": "traffic between GPUs",
    "latency": "the latency of kernels and collectives",
    "host": "the host's CPU",
}


@dataclass(frozen=True)
class Estimate:
    served: ServedModel
    deployment: Deployment
    gpu: Gpu
    scales: Scales = tuning.UNSCALED
    memory_tuning: MemoryTuning = tuning.MEMORY
    speed_tuning: SpeedTuning = tuning.SPEED

    @cached_property
    def stages(self) -> list[shard.Stage]:
        return shard.stages_of(self.served, self.deployment)

    @cached_property
    def memory(self) -> Memory:
        return memory.of(
            self.served, self.deployment, self.stages, self.gpu.memory_gib, self.memory_tuning
        )

    @cached_property
    def _timer(self) -> StepTimer:
        return StepTimer(
            self.served, self.deployment, self.stages, self.gpu, self.speed_tuning, self.scales
        )

    def room(self, input_len: int, output_len: int) -> float:
        """Requests that one engine's cache holds, half way through their output."""
        return self.memory.requests_of(input_len + output_len / 2, self.deployment)

    def most_users(self, input_len: int, output_len: int) -> int:
        """That run at once. More only wait."""
        each = min(self.room(input_len, output_len), self.deployment.max_sequences)
        return max(1, int(each)) * self.deployment.dp

    def latency(self, load: Traffic) -> Latency:
        request_s = self.speed_tuning.request_ms / 1000 * self.scales.fixed
        return traffic.latency(self._timer, load, self.room(*load[:2]), request_s)

    def unmeasured(self, found: Latency) -> list[str]:
        """How it differs from all that the constants were fitted to. A calibration covers these."""
        deployment, mixers = self.deployment, self.served.model.mixers
        batch = found.running / deployment.dp
        ways = {
            self.gpu.name: self.gpu.name not in _MEASURED_GPUS,
            "PP": deployment.pp > 1,
            "DP": deployment.dp > 1,
            "DCP": deployment.dcp > 1,
            "several nodes": deployment.gpus > self.gpu.scale_up_domain,
            f"over {_MEASURED_BATCH} requests at once": batch > _MEASURED_BATCH,
            "eager mode": deployment.is_eager,
            "recurrent layers": any(isinstance(mixer, Recurrence) for mixer in mixers),
            "a dense model": not self.served.model.experts,
        }
        return [way for way, holds in ways.items() if holds and self.scales == tuning.UNSCALED]

    def ranges(self, found: Latency) -> tuple[tuple[float, float], tuple[float, float]]:
        """Of the time to first token, and of the time a token."""
        wider = _WIDER ** len(self.unmeasured(found))
        first, each = tuning.TTFT_RANGE * wider, tuning.TPOT_RANGE * wider
        return (found.ttft_s / first, found.ttft_s * first), (
            found.tpot_s / each,
            found.tpot_s * each,
        )

    def bottleneck(self, load: Traffic, found: Latency) -> str:
        name, seconds = max(found.parts._asdict().items(), key=lambda part: part[1])
        text = f"Bound by {_BOUNDS[name]}: {seconds / found.tpot_s:.0%} of a token's time"
        if found.prefill_share >= 0.2:
            text += f"; other users' prompts take {found.prefill_share:.0%}"
        if (waiting := load.concurrency - found.running) >= 1:
            each, room = found.running / self.deployment.dp, self.room(*load[:2])
            cause = "--max-num-batched-tokens is reached"
            if each >= min(room, self.deployment.max_sequences) - 1e-6:
                is_full = room < self.deployment.max_sequences
                cause = "the cache is full" if is_full else "--max-num-seqs is reached"
            text += f". {waiting:.0f} of {load.concurrency} users wait, as {cause}"
        return f"{text}."
