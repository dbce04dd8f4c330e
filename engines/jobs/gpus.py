"""NVIDIA GPUs as the driver reports them. Without a driver there are none."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import pynvml

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class GpuUse:
    index: int
    busy_percent: int | None  # of the whole GPU: the driver does not split it by process
    memory_bytes: int | None  # of this process


def names() -> list[str]:
    return [*_of_each(lambda handle: str(pynvml.nvmlDeviceGetName(handle)))]


def memories_gib() -> list[float]:
    return [*_of_each(lambda handle: pynvml.nvmlDeviceGetMemoryInfo(handle).total / 2**30)]


def _of_each(ask: Callable[[object], Answer]) -> Iterator[Answer]:
    for handle in _handles().values():
        with suppress(pynvml.NVMLError):
            yield ask(handle)


def use_by_pid() -> dict[int, list[GpuUse]]:
    use: dict[int, list[GpuUse]] = {}
    for index, handle in _handles().items():
        busy = None
        with suppress(pynvml.NVMLError):  # not available under MIG
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        with suppress(pynvml.NVMLError):
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                use.setdefault(process.pid, []).append(GpuUse(index, busy, process.usedGpuMemory))
    return use


@cache
def _handles() -> dict[int, object]:
    handles = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # one may be another job's
                handles[index] = pynvml.nvmlDeviceGetHandleByIndex(index)
    return handles
