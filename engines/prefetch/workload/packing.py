"""Writes a source's weights as a folder of blobs."""

import os
import shutil
import tempfile
from pathlib import Path

import mlx.core as mx

from engines.errors import UserError, explained
from engines.files import make_private_folder
from engines.prefetch import blobs
from engines.prefetch.blobs import Index, Tensor
from engines.prefetch.workload.sources import Source, Weights

_TENSOR_ALIGNMENT = 64


def packed(source: Source, store: Path) -> Path:
    """The source's folder in `store`, which appears whole or not at all."""
    folder = store / source.name
    if folder.exists():
        return folder
    print(f"Writing blobs to {folder}")
    with explained(f"write blobs in {store}"):
        make_private_folder(store)
        unfinished = Path(tempfile.mkdtemp(dir=store, prefix=".unfinished-"))
        try:
            _write(source, unfinished)
            try:
                unfinished.rename(folder)
            except OSError:
                if not folder.exists():  # as it does if another run wrote the same meanwhile
                    raise
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    return folder


def _write(source: Source, folder: Path) -> None:
    index = None
    for layer in source.layers:
        experts = source.experts_of(layer)
        if index is None:
            tensors = _layout(experts[0])
            end = max((tensor.offset + tensor.nbytes for tensor in tensors), default=0)
            stride = end + -end % blobs.PAGE
            index = Index(stride, len(experts), source.layers, tensors, source.config)
            _require_space(folder, index.count * stride)
        if len(experts) != index.num_experts:
            raise UserError(f"layer {layer} has {len(experts)} experts, not {index.num_experts}")
        _write_layer(blobs.layer_file(folder, layer), layer, experts, index)
    assert index is not None
    mx.save_safetensors(str(folder / blobs.OTHER_WEIGHTS), source.others)
    (folder / blobs.INDEX).write_text(index.dumps(), "utf-8")


def _write_layer(path: Path, layer: int, experts: list[Weights], index: Index) -> None:
    with path.open("wb") as file:
        for number, expert in enumerate(experts):
            if not expert or _layout(expert) != index.tensors:
                raise UserError(
                    f"expert {number} of layer {layer} is missing, or has other tensors, shapes or"
                    " types than the first: is the checkpoint whole?"
                )
            content = bytearray(index.stride)
            for tensor in index.tensors:
                as_bytes = expert.pop(tensor.name).reshape(-1).view(mx.uint8)
                content[tensor.offset : tensor.offset + tensor.nbytes] = memoryview(as_bytes)
            file.write(content)
        file.flush()
        os.fsync(file.fileno())  # pages that are still to be written cannot be dropped


def _layout(expert: Weights) -> list[Tensor]:
    tensors, offset = [], 0
    for name, array in sorted(expert.items()):
        dtype = str(array.dtype).rpartition(".")[2]
        tensors.append(Tensor(name, dtype, [*array.shape], offset, array.nbytes))
        offset += array.nbytes + -array.nbytes % _TENSOR_ALIGNMENT
    return tensors


def _require_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise UserError(
            f"No space left on device: the blobs take {needed >> 20:,} MiB, and {folder.parent}"
            f" has {free >> 20:,} MiB free; prefetch.blobs chooses another place"
        )
