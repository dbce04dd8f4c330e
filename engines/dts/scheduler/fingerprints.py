"""A short summary of what a module holds. Values are read, as a write to `.data` leaves no mark."""

import ctypes
import zlib
from typing import Any

import torch

from engines.dts.scheduler.changes import is_flat, is_value

Fingerprint = dict[str, object]  # by the name of a tensor, an attribute or a child
_READ_BYTES = 64 << 20  # of a larger model, about this much is read
_BLOCK_BYTES = 256
_FEWEST_BLOCKS = 16  # of each tensor


def step_for(tensors: list[Any]) -> int:
    """One block in this many is read."""
    return max(1, -(-sum(t.nbytes for t in tensors if is_readable(t)) // _READ_BYTES))


def held(module: Any) -> dict[str, Any]:
    """What the default sync carries, less private attributes, which are mostly caches."""
    public = {k: v for k, v in vars(module).items() if k[:1] != "_" and is_value(v)}
    return {**public, **module._parameters, **module._buffers}


def of_values(module: Any, step: int) -> Fingerprint:
    return {name: _summary(value, step) for name, value in held(module).items()}


def of_children(module: Any) -> Fingerprint:
    return {name: type(child).__name__ for name, child in module._modules.items()}


def _summary(value: Any, step: int) -> object:
    if isinstance(value, (list, tuple)):
        return [_summary(item, step) for item in value]
    if not isinstance(value, torch.Tensor):
        return repr(value)  # under which NaN equals itself
    if not is_readable(value):
        return type(value).__name__
    return value.dtype, value.shape, value.requires_grad, _checksum(value, step)


def is_readable(tensor: Any) -> bool:
    """FSDP frees the memory under a parameter and leaves its shape."""
    return is_flat(tensor) and not tensor.is_nested and tensor.untyped_storage().nbytes() > 0


def _checksum(tensor: Any, step: int) -> int:
    blocks = tensor.nbytes // _BLOCK_BYTES
    # Odd, so that the blocks do not fall on the same columns in every row.
    if (step := min(step, blocks // _FEWEST_BLOCKS)) > 1:
        width = _BLOCK_BYTES // tensor.element_size()
        tensor = tensor.detach().reshape(-1)[: blocks * width].reshape(blocks, width)[:: step | 1]
    if not (tensor.is_cpu and tensor.is_contiguous()):
        tensor = tensor.detach().contiguous().cpu()
    if not tensor.nbytes:
        return 0
    # torch offers its bytes only through numpy, which may not be installed.
    return zlib.crc32((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
