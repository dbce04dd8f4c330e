"""What quantising prints for moetui to read: a line for each file, each layer and the whole."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engines.dts.quantizing.output import Written
    from engines.dts.quantizing.plan import Plan

KEYWORDS = (b"quantize file: ", b"quantize layer: ", b"quantize result: ")
_LINE = re.compile(r"quantize (file|layer|result): (?=\{)")
_NUMBERS = {
    "file": ("seconds", "cpu_s"),
    "layer": ("layer", "error_percent"),
    "result": ("bits", "experts", "error_percent", "source_gib", "size_gib"),
}


def of(plan: "Plan", files: Mapping[str, "Written"]) -> dict[str, Any]:
    by_layer = defaultdict[int, list[tuple[float, float]]](list)
    for layer, noise, signal in (error for file in files.values() for error in file.errors):
        by_layer[layer].append((noise, signal))
    pieces = [piece for group in plan.files.values() for piece in group]
    result = {
        "bits": plan.scheme.bits,
        "group_size": plan.scheme.group_size,
        "clip_candidates": plan.scheme.candidates,
        "experts": len({piece.name.rsplit(".", 2)[0] for piece in pieces if piece.is_expert}),
        "error_percent": _percent([error for errors in by_layer.values() for error in errors]),
        "source_gib": _gib(sum(piece.nbytes for piece in pieces)),
        "size_gib": _gib(sum(sum(file.tensors.values()) for file in files.values())),
        "model_type": plan.config.get("model_type"),
        "sha256": hashlib.sha256("".join(f.sha256 for f in files.values()).encode()).hexdigest(),
    }
    layers = [{"layer": n, "error_percent": _percent(by_layer[n])} for n in sorted(by_layer)]
    return {"result": result, "layers": layers}


def say(what: str, row: Mapping[str, object]) -> None:
    print(f"quantize {what}: {json.dumps(row)}\n", end="", flush=True)  # in one write


def read(line: str) -> tuple[str, dict[str, Any]] | None:
    """None for another line, or one that was damaged."""
    if found := _LINE.search(line):
        with suppress(ValueError, RecursionError, KeyError, TypeError, OverflowError):
            row, _ = json.JSONDecoder().raw_decode(line, found.end())
            if all(math.isfinite(row[key]) for key in _NUMBERS[found[1]]):
                return found[1], row
    return None


def _percent(errors: list[tuple[float, float]]) -> float:
    """The root mean square of the error, over that of the weights."""
    noise, signal = map(math.fsum, zip(*errors, strict=True))
    return round(100 * math.sqrt(noise / signal), 4) if signal else 0.0


def _gib(size: int) -> float:
    return float(f"{size / 2**30:.4g}")
