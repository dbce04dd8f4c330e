"""Carries a task's result and changes to the other ranks, in as few transfers as it can."""

import io
import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from engines.dts.scheduler import log
from engines.dts.scheduler.changes import Changes
from engines.dts.scheduler.peers import Peers

INLINE_BYTES = 32 << 10  # up to here, the store is quicker than a broadcast
_BUCKET_BYTES = 64 << 20  # bounds the memory that a sync takes, but for one larger tensor
_ALIGNMENT = 16  # the widest element


@dataclass(frozen=True)
class Parcel:
    """The part that goes through the store. What did not fit follows by broadcast."""

    header: bytes | int  # the pickled result and changes, or their length
    values: bytes | None
    is_on_gpu: bool = False

    @property
    def is_complete(self) -> bool:
        return isinstance(self.header, bytes) and self.values is not None

    @property
    def size(self) -> int:
        return len(self.values or b"") + (len(self.header) if isinstance(self.header, bytes) else 0)


@dataclass(frozen=True)
class Packed:
    """On the executor."""

    parcel: Parcel
    header: bytes
    tensors: list[Any]

    def send(self, peers: Peers) -> None:
        if isinstance(self.parcel.header, int):
            peers.broadcast(_as_tensor(bytearray(self.header)), peers.rank)
        if self.parcel.values is None:
            for bucket, size in _buckets(self.tensors):
                flat = _wire(self.parcel, size)
                _fill(flat, bucket)
                peers.broadcast(flat, peers.rank)


def pack(result: object, changes: Changes | None, tensors: list[Any], peers: Peers) -> Packed:
    try:
        pickled = None if result is None else _dumps(result)
    except Exception as error:
        log.warning(f"a result cannot be pickled, so it is None on the other ranks: {error}")
        pickled = None
    header = _dumps((pickled, changes)) if pickled or changes else b""
    size, values = sum(map(_padded, tensors)), None
    if size <= INLINE_BYTES and (values := bytearray(size)):
        _fill(_as_tensor(values), tensors)
    parcel = Parcel(
        header if len(header) <= INLINE_BYTES else len(header),
        None if values is None else bytes(values),
        is_on_gpu=peers.has_nccl and any(tensor.is_cuda for tensor in tensors),
    )
    return Packed(parcel, header, tensors)


def receive(parcel: Parcel, model: Any, peers: Peers, executor: int) -> object:
    """Changes the model, and returns the result."""
    header: bytes | bytearray
    if isinstance(parcel.header, int):
        header = bytearray(parcel.header)
        peers.broadcast(_as_tensor(header), executor)
    elif not (header := parcel.header):
        return None
    pickled, changes = pickle.loads(header)
    for bucket, size in _buckets(changes.targets(model) if changes else []):
        if parcel.values is None:
            peers.broadcast(flat := _wire(parcel, size), executor)
        else:
            flat = _as_tensor(bytearray(parcel.values))
        _drain(flat, bucket)
    try:
        return pickled and pickle.loads(pickled)
    except Exception as error:
        log.warning(f"a result from rank {executor} cannot be unpickled, so it is None: {error}")
        return None


def _buckets(tensors: Sequence[Any]) -> Iterator[tuple[list[Any], int]]:
    bucket, size = list[Any](), 0
    for tensor in tensors:
        if size and size + _padded(tensor) > _BUCKET_BYTES:
            yield bucket, size
            bucket, size = [], 0
        bucket.append(tensor)
        size += _padded(tensor)
    if size:
        yield bucket, size


def _views(flat: Any, tensors: Sequence[Any]) -> list[Any]:
    """One call a tensor, since with small ones the calls cost more than the copying."""
    typed = {dtype: flat.view(dtype) for dtype in {tensor.dtype for tensor in tensors}}
    views, at = [], 0
    for tensor in tensors:
        shape, dtype = tensor.shape, tensor.dtype
        views.append(typed[dtype].as_strided(shape, _dense_strides(shape), at // dtype.itemsize))
        at += _padded(tensor)
    return views


@lru_cache(maxsize=1024)
def _dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dimension + 1 :]) for dimension in range(len(shape)))


def _fill(flat: Any, tensors: Sequence[Any]) -> None:
    with torch.no_grad():
        for view, tensor in zip(_views(flat, tensors), tensors, strict=True):
            view.copy_(tensor)


def _drain(flat: Any, tensors: Sequence[Any]) -> None:
    for view, tensor in zip(_views(flat, tensors), tensors, strict=True):
        target = tensor.data
        for dimension, step in enumerate(() if target.is_contiguous() else target.stride()):
            if step == 0:  # expanded, and torch refuses to write an element twice
                target, view = target.narrow(dimension, 0, 1), view.narrow(dimension, 0, 1)
        target.copy_(view)


def _padded(tensor: Any) -> int:
    return int(-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT)


def _wire(parcel: Parcel, size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cuda" if parcel.is_on_gpu else "cpu")


def _as_tensor(content: bytearray) -> Any:
    return torch.frombuffer(content, dtype=torch.uint8)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Plain pickling would put a tensor on the executor's GPU, from every rank."""
        if type(value) is torch.Tensor and value.device.type not in ("cpu", "meta"):
            return _on_own_device, (value.detach().cpu(), value.device.type)
        return NotImplemented


def _on_own_device(tensor: Any, device: str) -> Any:
    return tensor.to(device)


def _dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
