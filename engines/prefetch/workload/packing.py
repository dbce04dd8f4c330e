"""Writes a second copy of a model's experts, as a folder of blobs."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
from mlx.utils import tree_flatten

from engines import weights
from engines.errors import UserError, explained
from engines.files import make_private_folder
from engines.prefetch import blobs
from engines.prefetch.blobs import Index
from engines.prefetch.workload import loading
from engines.prefetch.workload.loading import Block


def packed(checkpoint: Path, store: Path) -> Path:
    """Its folder in `store`. A checkpoint that has changed gets another."""
    if blobs.are_in(checkpoint):
        return checkpoint
    files = [*weights.shards(checkpoint), checkpoint / weights.CONFIG]
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    digest = hashlib.sha256(ascii(stamps).encode()).hexdigest()[:12]
    folder = store / f"{checkpoint.resolve().name}-{digest}"
    make_once(folder, lambda unfinished: _write(checkpoint, unfinished))
    blobs.read_index(folder)
    return folder


def make_once(folder: Path, write: Callable[[Path], None]) -> None:
    """It appears whole or not at all."""
    if folder.exists():
        return
    print(f"Writing {folder}")
    with explained(f"write in {folder.parent}"):
        make_private_folder(folder.parent)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".unfinished-"))
        try:
            write(unfinished)
            try:
                unfinished.rename(folder)
            except OSError:
                if not folder.exists():  # as it does if another run wrote the same meanwhile
                    raise
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def require_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise UserError(
            f"No space left on device: the experts take {needed >> 20:,} MiB, and {folder.parent}"
            f" has {free >> 20:,} MiB free; prefetch.blobs chooses another place"
        )


def _write(checkpoint: Path, folder: Path) -> None:
    loaded = loading.lazily(checkpoint)
    blocks, stride, usual = loaded.blocks, loaded.stride, loaded.blocks[0].tensors
    index = Index(
        stride,
        loaded.sizes.experts,
        [block.layer for block in blocks],
        usual,
        loaded.config,
        {str(block.layer): block.tensors for block in blocks if block.tensors != usual},
    )
    require_space(folder, loaded.sizes.count * stride)
    for block in blocks:
        _write_layer(blobs.layer_file(folder, block.layer), block, stride)
        block.switch.clear()  # or every layer would stay in memory
    others = dict(tree_flatten(loaded.model.parameters()))
    mx.save_safetensors(str(folder / blobs.OTHER_WEIGHTS), others)
    for path in weights.companions(checkpoint):  # the tokenizer among them
        shutil.copyfile(path, folder / path.name)
    (folder / blobs.INDEX).write_text(index.dumps(), "utf-8")


def _write_layer(path: Path, block: Block, stride: int) -> None:
    stacks = block.stacks
    with path.open("wb") as file:
        for expert in range(block.experts):
            row = bytearray(stride)
            for tensor in block.tensors:
                content = mx.contiguous(stacks[tensor.name][expert]).flatten().view(mx.uint8)
                row[tensor.offset : tensor.offset + tensor.nbytes] = memoryview(content)
            file.write(row)
        file.flush()
        os.fsync(file.fileno())  # pages that are still to be written cannot be dropped
