"""Finds each expert's bytes in the checkpoint's own files, so that no second copy is needed."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mlx.core as mx

from engines import weights
from engines.prefetch.blobs import PAGE, Tensor
from engines.prefetch.workload import loading
from engines.prefetch.workload.loading import LAYER, Block, Loaded
from engines.weights import Stored

Extent = tuple[Path, int, int, int]  # a file, an offset and a length, and the place in a row
_Start = tuple[Path, int]

_WIDEST_NUMBER = 4  # bytes
_MOST_PADDING = 1.05
_OF_EXPERTS = re.compile(r"\.(?:experts|switch_\w+|block_sparse_moe)\.(?:(\d+)\.)?(\w+(?:\.\w+)?)$")
_ALIASES = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
_ALIASES |= {"fc1": "up_proj", "fc2": "down_proj"}
_BOTH = ("gate_up_proj", "input_linear.weight")
# The stacks that may hold a matrix, and which of how many equal parts of an expert it is there.
_STACKS = {
    "gate_proj.weight": (_BOTH, 0, 2),
    "up_proj.weight": (_BOTH, 1, 2),
    "down_proj.weight": (("down_proj", "output_linear.weight"), 0, 1),
}


@dataclass
class Layout:
    """How experts lie in rows of memory."""

    stride: int
    extents: dict[int, list[list[Extent]]]  # by layer and expert; none if blobs are read
    starts: dict[tuple[int, int], tuple[int, ...]]  # of the tensors, unless they are as in a blob


def layout(loaded: Loaded, page_cache: str) -> Layout:
    found = of(loaded) or {}
    # Metal's kernels may want their weights better aligned than a file has them.
    if found and page_cache == "bypass" and mx.default_device() == mx.cpu:
        paged = in_whole_pages(found)
        if paged.stride <= loaded.stride * _MOST_PADDING:
            return paged
    return Layout(loaded.stride, found, {})


def of(loaded: Loaded) -> dict[int, list[list[Extent]]] | None:
    """By layer and expert. None if mlx-lm does more to the experts than rename and stack them."""
    by_layer = defaultdict[int, dict[tuple[int | None, str], Stored]](dict)
    for name, stored in weights.tensors(weights.shards(loaded.folder)).items():
        layer, found = LAYER.search(name), _OF_EXPERTS.search(name)
        if layer and found and not re.search("mtp|vision|visual", name):
            by_layer[int(layer[1])][int(found[1]) if found[1] else None, found[2]] = stored
    layers = {}
    for block in loaded.blocks:
        experts: list[list[Extent]] = [[] for _ in range(block.experts)]
        for tensor in block.tensors:
            if not (starts := _starts(by_layer[block.layer], tensor, block.experts)):
                return None
            for extents, start in zip(experts, starts, strict=True):
                extents.append((*start, tensor.nbytes, tensor.offset))
        layers[block.layer] = experts
    first = loading.lazily(loaded.folder).blocks[0]  # of its own, so that what is read is freed
    return layers if _is_what_mlx_lm_reads(first, layers[first.layer][-1]) else None


def in_whole_pages(layers: dict[int, list[list[Extent]]]) -> Layout:
    """Each tensor keeps its place within a page, or a direct read would need a copy.

    That takes up to a page more for each tensor, and reads twice as fast.
    """
    paged, size_of = Layout(0, {}, {}), cache(lambda path: path.stat().st_size)
    for layer, experts in layers.items():
        paged.extents[layer] = [[] for _ in experts]
        for expert, extents in enumerate(experts):
            starts, end = [], 0
            for path, offset, length, _ in extents:
                lead = 0 if offset % _WIDEST_NUMBER else offset % PAGE
                pages = lead + length + -(lead + length) % PAGE
                start = offset - lead
                paged.extents[layer][expert].append(
                    (path, start, min(pages, size_of(path) - start), end)
                )
                starts.append(end + lead)
                end += pages
            paged.starts[layer, expert], paged.stride = tuple(starts), max(paged.stride, end)
    return paged


def _starts(
    stored: dict[tuple[int | None, str], Stored], tensor: Tensor, count: int
) -> list[_Start] | None:
    projection, _, part = tensor.name.partition(".")
    shape = tuple(tensor.shape)
    for name in (tensor.name, f"{_ALIASES.get(projection)}.{part}"):
        own = [stored.get((expert, name)) for expert in range(count)]
        if all(each and (each.shape, each.nbytes) == (shape, tensor.nbytes) for each in own):
            return [(each.path, each.offset) for each in own if each]
    for names, position, parts in [((tensor.name,), 0, 1), _STACKS.get(tensor.name, ((), 0, 1))]:
        for stack in filter(None, (stored.get((None, name)) for name in names)):
            whole = (count, *(size * parts for size in shape[:1]), *shape[1:])
            if (stack.shape, stack.nbytes) == (whole, count * parts * tensor.nbytes):
                places = range(position, count * parts, parts)
                return [(stack.path, stack.offset + place * tensor.nbytes) for place in places]
    return None


def _is_what_mlx_lm_reads(block: Block, extents: list[Extent]) -> bool:
    """Names and shapes can fit where values are interleaved or turned, so one is compared."""
    stacks, block.switch, block.parent = block.stacks, None, None
    for tensor, (path, offset, length, _) in zip(block.tensors, extents, strict=True):
        with path.open("rb") as file:
            file.seek(offset)
            content = file.read(length)
        if content != bytes(mx.contiguous(stacks.pop(tensor.name)[-1]).flatten().view(mx.uint8)):
            return False
    return True
