"""NVIDIA GPUs as the driver reports them. Without a driver there are none."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import pynvml


@dataclass(frozen=True)
class GpuUse:
    index: int
    busy_percent: int | None  # of the whole GPU: the driver does not split it by process
    memory_bytes: int | None  # of this process


def names() -> list[str]:
    with suppress(pynvml.NVMLError):
        return [str(pynvml.nvmlDeviceGetName(handle)) for handle in _handles()]
    return []


def memories_gib() -> list[float]:
    with suppress(pynvml.NVMLError):
        return [pynvml.nvmlDeviceGetMemoryInfo(handle).total / 2**30 for handle in _handles()]
    return []


def use_by_pid() -> dict[int, list[GpuUse]]:
    use: dict[int, list[GpuUse]] = {}
    for index, handle in enumerate(_handles()):
        busy = None
        with suppress(pynvml.NVMLError):  # not available under MIG
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        with suppress(pynvml.NVMLError):
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                use.setdefault(process.pid, []).append(GpuUse(index, busy, process.usedGpuMemory))
    return use


@cache
def _handles() -> list[object]:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    return []
