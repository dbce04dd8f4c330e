import sys
from types import SimpleNamespace

import pynvml

from engines.jobs import gpus
from engines.jobs.usage import UsageSampler
from tests.support import eventually, start

BUSY = "held = b'x' * (200 << 20)\nprint('ready')\nwhile True: pass"


def test_cpu_and_memory_of_each_process():
    job = start("env", "RANK=3", sys.executable, "-c", BUSY)
    eventually(job.log.read_text)
    sampler = UsageSampler(job.folder)
    first = sampler.sample()[0]
    assert (first.role, first.cpu_percent) == ("rank 3", None)
    assert first.memory_bytes > 200 << 20
    eventually(lambda: sampler.sample()[0].cpu_percent > 0)


def test_gpu_use_is_joined_to_processes_even_where_utilisation_is_unknown(monkeypatch):
    def utilisation(handle):
        if handle == "under MIG":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=87)

    running = [SimpleNamespace(pid=42, usedGpuMemory=5 << 30)]
    monkeypatch.setattr(gpus, "_handles", lambda: {0: "whole", 1: "under MIG"})
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", utilisation)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: running)
    assert gpus.use_by_pid() == {42: [gpus.GpuUse(0, 87, 5 << 30), gpus.GpuUse(1, None, 5 << 30)]}


def test_a_gpu_that_is_not_ours_hides_no_other(monkeypatch):
    def handle(index):
        if index == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return "H100"

    monkeypatch.setattr(gpus, "_handles", gpus._handles.__wrapped__)
    monkeypatch.setattr(pynvml, "nvmlInit", list)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 3)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", str)
    assert gpus.names() == ["H100", "H100"]
