"""This rank's accelerator. torch keeps a current one for each thread, which starts as number 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist

_KINDS = ("cuda", "npu", "xpu")  # torch.npu is there once Ascend's torch_npu is imported


def _in_use() -> dict[str, Any]:
    """Asking any other for its device would start it."""
    found = {kind: getattr(torch, kind, None) for kind in _KINDS}
    return {kind: api for kind, api in found.items() if api and api.is_initialized()}


@contextmanager
def of_model(model: Any) -> Iterator[None]:
    """Meanwhile the current device is the model's, for a script that never called set_device."""
    previous = []
    for kind, api in _in_use().items():
        own, current = _indices(model, kind), api.current_device()
        if own and current not in own:
            previous.append((api, current))
            api.set_device(min(own))
    try:
        yield
    finally:
        for api, index in previous:
            # Not back to 0, the default: that would take memory on rank 0's device.
            if index:
                api.set_device(index)


def _indices(model: Any, kind: str) -> set[int]:
    is_module = isinstance(model, torch.nn.Module)
    held = {t.device for t in chain(model.parameters(), model.buffers())} if is_module else set()
    bound = getattr(dist.group.WORLD, "bound_device_id", None)
    return {d.index for d in held if d.type == kind} or {
        d.index for d in [bound] if d and d.type == kind
    }


def current() -> list[tuple[Any, int, Any]]:
    """For another thread to `adopt`."""
    return [(api, api.current_device(), api.current_stream()) for api in _in_use().values()]


def adopt(found: list[tuple[Any, int, Any]]) -> None:
    for api, index, stream in found:
        api.set_device(index)
        api.set_stream(stream)


def finish_work() -> None:
    for api in _in_use().values():
        api.current_stream().synchronize()
