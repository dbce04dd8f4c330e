"""The memory of this machine's NVIDIA GPUs. Without a driver there are none."""

from contextlib import suppress
from functools import cache


@cache
def memories_gib() -> list[float]:
    import pynvml  # loads the driver's library

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetMemoryInfo(handle).total / 2**30 for handle in handles]
    return []
