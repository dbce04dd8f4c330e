"""Where the weights come from: a safetensors file, or a seeded generator."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open

from engines.errors import UserError, explained

_NUMBERED = re.compile(r"(.*experts\.(?:expert_)?\d+)\..*weight")
_FUSED = re.compile(r"(?:experts|moe)\.")
_FLOATS = ("F64", "F32", "F16", "BF16")


@dataclass(frozen=True)
class Matrix:
    tensor: str
    position: int | None  # in a tensor that stacks all of a layer's experts
    size: int


class Shard(Protocol):
    name: str
    shapes: dict[str, tuple[int, ...]]

    def load(self, tensor: str, position: int | None = None) -> Any: ...


class StoredShard:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        try:
            with explained(f"read {path}"):
                file: Any = safe_open(path, "pt")
        except SafetensorError as error:
            raise UserError(f"{path} is not a whole safetensors file: {error}") from None
        self._file = file
        slices = {name: self._file.get_slice(name) for name in self._file.keys()}  # noqa: SIM118
        self.shapes = {name: tuple(found.get_shape()) for name, found in slices.items()}
        for matrix in (matrix for found in experts(self).values() for matrix in found):
            if (dtype := slices[matrix.tensor].get_dtype()) not in _FLOATS:
                raise UserError(f"{path} is quantised already: {matrix.tensor} is {dtype}")

    def load(self, tensor: str, position: int | None = None) -> Any:
        if position is None:
            return self._file.get_tensor(tensor)
        return self._file.get_slice(tensor)[position]


class GeneratedShard:
    """Named as Qwen's and DeepSeek's are. The weights have heavy tails, as trained ones do."""

    name = "model.safetensors"

    def __init__(self, *, layers: int, experts: int, hidden: int, ffn: int, seed: int) -> None:
        self._seed = seed
        self.shapes: dict[str, tuple[int, ...]] = {}
        sizes = {"gate_proj": (ffn, hidden), "up_proj": (ffn, hidden), "down_proj": (hidden, ffn)}
        for block in (f"model.layers.{layer}.mlp" for layer in range(layers)):
            self.shapes[f"{block}.gate.weight"] = experts, hidden
            for expert in range(experts):
                self.shapes |= {f"{block}.experts.{expert}.{k}.weight": v for k, v in sizes.items()}

    def load(self, tensor: str, position: int | None = None) -> Any:
        draw = torch.Generator().manual_seed(zlib.crc32(f"{self._seed} {tensor}".encode()))
        normal = torch.randn(self.shapes[tensor], generator=draw)
        return (normal * normal.abs() * 0.01).to(torch.bfloat16)


def experts(shard: Shard) -> dict[str, list[Matrix]]:
    """The matrices of each routed expert, by a name for it."""
    found: dict[str, list[Matrix]] = {}
    for tensor, shape in shard.shapes.items():
        if 0 in shape:
            continue
        if len(shape) == 2 and (numbered := _NUMBERED.fullmatch(tensor)):
            found.setdefault(numbered[1], []).append(Matrix(tensor, None, shape[0] * shape[1]))
        elif len(shape) == 3 and (fused := _FUSED.search(tensor)):
            for position in range(shape[0]):
                matrix = Matrix(tensor, position, shape[1] * shape[2])
                found.setdefault(f"{tensor[: fused.end()]}{position}", []).append(matrix)
    return found
