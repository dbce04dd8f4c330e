"""A folder of blobs: a file of experts for each layer, the other weights, and their index."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError, explained

FORMAT = 1
INDEX = "blob_index.json"
OTHER_WEIGHTS = "dense.safetensors"
PAGE = 4096  # a stride is a multiple of it, so that experts can be read past the page cache
_LARGEST_JSON = 16 << 20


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

    @property
    def count(self) -> int:
        return len(self.layers) * self.num_experts

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2)


def layer_file(folder: Path, layer: int) -> Path:
    return folder / f"layer{layer:02}.blob"


def read_object(path: Path) -> dict[str, Any]:
    with explained(f"read {path}"):
        if path.stat().st_size > _LARGEST_JSON or not path.is_file():
            raise UserError(f"{path} is not a file of at most {_LARGEST_JSON >> 20} MiB")
        content = path.read_bytes()
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a JSON object")
    return value


def read_index(folder: Path) -> Index:
    """Raises UserError unless every layer's file is whole."""
    fields = read_object(path := folder / INDEX)
    if (version := fields.get("format")) != FORMAT:
        if isinstance(version, int) and version > FORMAT:
            raise UserError(f"{path} has format {version}, from a newer moetui: upgrade")
        raise UserError(f"{path} is not from moetui: name the checkpoint, and new blobs are made")
    try:
        index = Index(
            int(fields["stride"]),
            int(fields["num_experts"]),
            [*map(int, fields["layers"])],
            [Tensor(**tensor) for tensor in fields["tensors"]],
            dict(fields["config"]),
        )
        if not (index.count and all(t.offset + t.nbytes <= index.stride for t in index.tensors)):
            raise ValueError("its sizes do not fit together")
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from error
    for layer in index.layers:
        with explained(f"read {(blob := layer_file(folder, layer))}"):
            size = blob.stat().st_size
        if size != (expected := index.num_experts * index.stride):
            raise UserError(f"{blob} has {size:,} bytes, not {expected:,}: delete {folder}")
    return index
