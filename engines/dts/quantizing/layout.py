"""Finds a model's routed experts, and names each matrix as Transformers and vLLM look for it.

Both load quantised experts only one matrix at a time, with a row for each output.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from engines.dts.quantizing import granite
from engines.dts.quantizing.source import Source
from engines.errors import UserError
from engines.weights import Stored

FLOAT_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
EXPERT = r".*\.experts\.(?:expert_)?\d+\."  # starts the name of a routed expert's module
_NUMBERED = re.compile(rf"{EXPERT}.+")
_STACK = re.compile(r"(?:experts|moe)\.(?!.*conv)")
_PAIRED = re.compile(r"(.*\.experts)\.gate_up_proj(\.weight)?")
_OF_QUANTIZED = re.compile(r"(?:_packed|_scale(?:_inv|_2)?|_blocks|[._]scales|\.qweight|\.SCB)$")
_LAYER = re.compile(r"(?:layers?|blocks?|h)\.(\d+)\.")

_USE_THE_ORIGINAL = "name the unquantised model instead"

_AS_MIXTRAL = ("mixtral", "minimax", "minimax_m2")
_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
# The types that Transformers also loads from a matrix for each expert, and their names for those.
UNSTACKED = dict.fromkeys((*_AS_MIXTRAL, "lfm2_moe"), ("w1", "w3", "w2")) | dict.fromkeys(
    "afmoe cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe exaone_moe flex_olmo"
    " glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa hunyuan_v1_moe jamba llama4 llama4_text"
    " longcat_flash olmoe qwen2_moe qwen3_5_moe qwen3_5_moe_text qwen3_moe qwen3_next"
    " qwen3_omni_moe solar_open".split(),
    _PROJECTIONS,
)


@dataclass(frozen=True)
class Piece:
    """A tensor of the result, and where its values come from."""

    name: str
    stored: Stored  # of a stack, only one expert's matrix
    is_expert: bool = False
    is_transposed: bool = False  # stored with a row for each input
    half: int | None = None  # of the outputs, where gate and up are stored as one
    factor: float = 1

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes // (1 if self.half is None else 2)

    @property
    def inputs(self) -> int:
        return self.stored.shape[0 if self.is_transposed else 1]

    @property
    def layer(self) -> int:
        """Counted from 1."""
        return int(found[1]) + 1 if (found := _LAYER.search(self.name)) else 0


def of(source: Source) -> tuple[dict[str, Any], list[Piece]]:
    """The result's config and tensors. Raises UserError for what would not load, or load wrong."""
    _refuse_quantized(source)
    config, family = source.config, str(source.config.get("model_type")).strip().lower()
    pieces = {name: Piece(name, stored) for name, stored in source.tensors.items()}
    if family == "granitemoe":
        family, rewriting = "mixtral", granite.Rewriting(source)
        config = rewriting.config
        renamed = [
            Piece(granite.name(k), v.stored, factor=rewriting.factor(k)) for k, v in pieces.items()
        ]
        pieces = {piece.name: piece for piece in renamed}
    found: list[Piece] = []
    for name in [*pieces]:
        if (pair := _PAIRED.fullmatch(name)) and family in UNSTACKED:
            if not (down := pieces.pop(f"{pair[1]}.down_proj{pair[2] or ''}", None)):
                raise UserError(f"{source.name} has {name}, but no down_proj beside it")
            found += _unstacked(pair[1], pieces.pop(name).stored, down.stored, UNSTACKED[family])
    for name, piece in pieces.items():
        shape, is_numbered = piece.stored.shape, bool(_NUMBERED.fullmatch(name))
        if len(shape) == 3 and _STACK.search(name):
            raise UserError(
                f"{source.name} is of type {family}, whose stacked experts ({name}) cannot be"
                " quantised so that Transformers loads them. If Transformers saves this type with"
                " a matrix for each expert, use such a copy"
            )
        is_expert = is_numbered and name.endswith(".weight") and len(shape) == 2 and all(shape)
        found.append(replace(piece, is_expert=is_expert))
    if family in _AS_MIXTRAL:  # vLLM knows only the name that they were published with
        found = [replace(p, name=p.name.replace(".mlp.", ".block_sparse_moe.")) for p in found]
    _require_experts(source, found)
    return config, found


def _unstacked(at: str, both: Stored, down: Stored, names: tuple[str, ...]) -> Iterator[Piece]:
    """The two shapes together tell the orientation, even where one of them is square."""
    match both.shape, down.shape:
        case (n, rows, hidden), (m, outputs, ffn) if (n, rows, hidden) == (m, 2 * ffn, outputs):
            is_transposed = False
        case (n, hidden, rows), (m, ffn, outputs) if (n, rows, hidden) == (m, 2 * ffn, outputs):
            is_transposed = True
        case _:
            raise UserError(f"the shapes of {both.name} and {down.name} do not fit together")
    for expert in range(n):
        for name, stack, half in zip(names, (both, both, down), (0, 1, None), strict=True):
            size = stack.nbytes // n
            own = replace(
                stack, shape=stack.shape[1:], offset=stack.offset + expert * size, nbytes=size
            )
            yield Piece(f"{at}.{expert}.{name}.weight", own, True, is_transposed, half)


def refuse_by_config(name: str, config: dict[str, Any]) -> None:
    """What can be refused before the weights are downloaded."""
    tables = [table for table in (config, config.get("text_config")) if isinstance(table, dict)]
    keys = ("quantization_config", "compression_config", "quantization")
    for key in (key for table in tables for key in keys if table.get(key)):
        raise UserError(
            f"{name} is quantised already, as its config.json has a {key}: {_USE_THE_ORIGINAL}"
        )


def _refuse_quantized(source: Source) -> None:
    refuse_by_config(source.name, source.config)
    for name, stored in source.tensors.items():
        is_a_matrix = len(stored.shape) > 1 and stored.dtype not in ("I64", "BOOL")
        is_of_an_expert = _NUMBERED.fullmatch(name) and _OF_QUANTIZED.search(name)
        if is_of_an_expert or (is_a_matrix and stored.dtype not in FLOAT_BYTES):
            raise UserError(
                f"{source.name} is quantised already, as it has {name} in {stored.dtype}:"
                f" {_USE_THE_ORIGINAL}"
            )


def _require_experts(source: Source, pieces: list[Piece]) -> None:
    experts = [piece.stored for piece in pieces if piece.is_expert]
    if not experts:
        raise UserError(
            f"{source.name} has no experts: no matrix is named like experts.0.w1.weight,"
            " and no stack of matrices like experts.gate_up_proj"
        )
    for stored in experts:
        if stored.nbytes != stored.size * FLOAT_BYTES.get(stored.dtype, 0):
            raise UserError(
                f"{stored.name} in {stored.path} is no matrix of floating-point numbers"
            )
