"""A folder of blobs: a file of experts for each layer, the other weights, and their index."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError, explained
from engines.weights import read_object

FORMAT = 1
INDEX = "blob_index.json"
OTHER_WEIGHTS = "dense.safetensors"
PAGE = 4096  # a stride is a multiple of it, so that experts can be read past the page cache


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: list[int]
    offset: int  # from the start of its expert
    nbytes: int


@dataclass(frozen=True)
class Index:
    stride: int
    num_experts: int
    layers: list[int]  # those that have experts
    tensors: list[Tensor]
    config: dict[str, Any]  # the checkpoint's own
    exceptions: dict[str, list[Tensor]]  # by layer, where its tensors differ, as with mixed bits

    def tensors_of(self, layer: int) -> list[Tensor]:
        return self.exceptions.get(str(layer), self.tensors)

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2)


def are_in(folder: Path) -> bool:
    return os.path.lexists(folder / INDEX)


def layer_file(folder: Path, layer: int) -> Path:
    return folder / f"layer{layer:02}.blob"


def read_index(folder: Path) -> Index:
    """Raises UserError unless every layer's file is whole."""
    fields = read_object(path := folder / INDEX)
    if isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise UserError(f"{path} has format {version}, from a newer moetui: upgrade")
    if version != FORMAT:
        raise UserError(f"{path} is not from moetui: name the checkpoint, and new blobs are made")
    try:
        index = Index(
            int(fields["stride"]),
            int(fields["num_experts"]),
            [*map(int, fields["layers"])],
            [Tensor(**tensor) for tensor in fields["tensors"]],
            dict(fields["config"]),
            {at: [Tensor(**t) for t in own] for at, own in fields.get("exceptions", {}).items()},
        )
    except (KeyError, AttributeError, TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from error
    for layer in index.layers:
        with explained(f"read {(blob := layer_file(folder, layer))}"):
            size = blob.stat().st_size
        if size != (expected := index.num_experts * index.stride):
            raise UserError(f"{blob} has {size:,} bytes, not {expected:,}: delete {folder}")
    return index
