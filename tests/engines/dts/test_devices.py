"""Which accelerator a sync uses, with a stand-in for Ascend's torch.npu."""

import threading
from types import SimpleNamespace

from engines.dts import DistributedTaskScheduler
from tests.engines.dts.ranks import on_ranks, torch


class Npu(threading.local):
    """As in torch, each thread starts on device 0."""

    index, stream = 0, None

    def is_initialized(self):
        return True

    def current_device(self):
        return self.index

    def set_device(self, index):
        self.index = index

    def current_stream(self):
        return self.stream or SimpleNamespace(synchronize=int)

    def set_stream(self, stream):
        self.stream = stream


class OnNpu(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def parameters(self):
        yield type("Weight", (), {"device": type("D", (), {"type": "npu", "index": self.index})})


def devices_of_syncs(rank, calls_set_device):
    torch.npu, seen = Npu(), []
    if calls_set_device:
        torch.npu.set_device(rank + 2)
    scheduler = DistributedTaskScheduler(None if calls_set_device else OnNpu(rank + 2))
    for overlap in (False, True):
        scheduler.submit(int, sync_fn=lambda *_: seen.append(torch.npu.index), overlap_sync=overlap)
    scheduler.run()
    return seen


def test_the_sync_thread_takes_the_callers_device():
    assert on_ranks(2, devices_of_syncs, True) == [[2, 2], [3, 3]]


def test_without_set_device_syncs_use_the_models():
    assert on_ranks(2, devices_of_syncs, False) == [[2, 2], [3, 3]]
