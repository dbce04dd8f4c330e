"""The files of a quantised model, in the compressed-tensors format. Each is one rank's task."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from engines.dts.quantizing import layout
from engines.dts.quantizing.layout import EXPERT, Piece
from engines.dts.quantizing.source import Source
from engines.errors import UserError

GROUP_SIZES = (128, 64, 32)  # that vLLM's kernels take
_CANDIDATES = {8: 1, 4: 4}  # by bits: clipping gains next to nothing at 8
_FILES = 48  # about so many, to keep all ranks busy
_SMALLEST, _LARGEST = 1 << 20, 4 << 30  # bytes that are read for one file


@dataclass(frozen=True)
class Scheme:
    bits: int
    group_size: int | None  # inputs that share a scale; None for whole rows
    candidates: int


@dataclass(frozen=True)
class Plan:
    source: Source
    scheme: Scheme
    config: dict[str, Any]
    files: dict[str, list[Piece]]

    @property
    def identity(self) -> str:
        """Equal for two runs just if one can continue the other."""
        facts = [self.source.stamp, self.source.config, vars(self.scheme), [*self.files]]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def of(
    source: Source, bits: int = 8, group_size: int | None = None, candidates: int | None = None
) -> Plan:
    config, pieces = layout.of(source)
    experts = [piece for piece in pieces if piece.is_expert]
    scheme = Scheme(bits, _group_size(experts, bits, group_size), candidates or _CANDIDATES[bits])
    config = config | {"quantization_config": _quantization_config(experts, scheme)}
    return Plan(source, scheme, config, _files(pieces))


def _group_size(experts: list[Piece], bits: int, wanted: int | None) -> int | None:
    sizes = [wanted] if wanted else GROUP_SIZES
    for size in sizes:
        if not (odd := next((piece for piece in experts if piece.inputs % size), None)):
            return size
    if odd and (wanted or bits == 4):
        raise UserError(
            f"{odd.stored.name} has {odd.inputs} inputs, which make no whole groups of {sizes[-1]}"
        )
    return None


def _quantization_config(experts: list[Piece], scheme: Scheme) -> dict[str, Any]:
    names = {re.sub(EXPERT, "", piece.name).removesuffix(".weight") for piece in experts}
    names |= {"gate_proj", "up_proj", "down_proj"}  # which vLLM may ask for, whatever is stored
    matrices = f"{EXPERT}(?:{'|'.join(map(re.escape, sorted(names)))})$"
    weights = {
        "num_bits": scheme.bits,
        "type": "int",
        "symmetric": True,
        "strategy": "group" if scheme.group_size else "channel",
        "group_size": scheme.group_size,
        "dynamic": False,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"experts": {"targets": [f"re:{matrices}"], "weights": weights}},
        "ignore": [f"re:(?!{matrices})"],  # vLLM may refuse a layer that neither list has
    }


def _files(pieces: list[Piece]) -> dict[str, list[Piece]]:
    """In the order of the checkpoint, so that each is read from few places."""
    size = min(max(sum(piece.nbytes for piece in pieces) // _FILES, _SMALLEST), _LARGEST)
    groups: list[list[Piece]] = []
    room = 0
    for piece in sorted(pieces, key=lambda piece: (piece.stored.path, piece.stored.offset)):
        if room <= 0:
            groups.append([])
            room = size
        groups[-1].append(piece)
        room -= piece.nbytes
    count = len(groups)
    return {f"model-{n:05}-of-{count:05}.safetensors": group for n, group in enumerate(groups, 1)}
