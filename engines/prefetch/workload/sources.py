"""Where weights come from: a safetensors checkpoint, or a seed."""

import hashlib
import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx

from engines.errors import UserError
from engines.prefetch import architecture
from engines.prefetch.settings import VOCABULARY, Shape

Weights = dict[str, mx.array]

_EXPERT = re.compile(
    r"(?:^|\.)layers\.(?P<layer>\d+)\.(?:mlp|feed_forward)\.(?:experts|switch_mlp)"
    r"(?:\.(?P<expert>\d+))?\.(?P<projection>\w+)(?P<part>\..+)?$"
)
_MIXTRAL = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


@dataclass(frozen=True)
class Source:
    name: str  # another if the weights are
    config: dict[str, Any]
    layers: list[int]  # those that have experts
    experts_of: Callable[[int], list[Weights]]  # lazy arrays, asked for once for each layer
    others: Weights


def generated(shape: Shape, seed: int) -> Source:
    """Independent random weights, scaled so that each matrix keeps the variance of its input.

    Nothing ties one layer's gate to another's, or makes any expert a favourite.
    """
    hidden = shape.hidden

    def matrix(name: str, rows: int, columns: int, fan_in: int | None = None) -> mx.array:
        key = mx.random.key(seed << 32 | zlib.crc32(name.encode()))
        bound = (3 / (fan_in or columns)) ** 0.5
        return mx.random.uniform(-bound, bound, (rows, columns), key=key).astype(mx.bfloat16)

    def experts_of(layer: int) -> list[Weights]:
        up, down = (shape.ffn, hidden), (hidden, shape.ffn)
        sizes = {"gate_proj.weight": up, "up_proj.weight": up, "down_proj.weight": down}
        return [
            {name: matrix(f"{layer}.{expert}.{name}", *size) for name, size in sizes.items()}
            for expert in range(shape.experts)
        ]

    rows, norms = {"lm_head": VOCABULARY}, ["model.norm"]
    for at in (f"model.layers.{layer}" for layer in range(shape.layers)):
        rows |= {f"{at}.self_attn.{letter}_proj": hidden for letter in "qkvo"}
        rows[f"{at}.mlp.gate"] = shape.experts
        norms += [f"{at}.input_layernorm", f"{at}.post_attention_layernorm"]
    others = {f"{name}.weight": matrix(name, count, hidden) for name, count in rows.items()}
    others |= {f"{name}.weight": mx.ones((hidden,), mx.bfloat16) for name in norms}
    others["model.embed_tokens.weight"] = matrix("embedding", VOCABULARY, hidden, fan_in=1)
    name = f"generated-{'x'.join(map(str, vars(shape).values()))}-seed{seed}"
    return Source(name, architecture.config_of(shape), [*range(shape.layers)], experts_of, others)


def checkpoint(folder: Path) -> Source:
    """As Hugging Face or mlx-lm saves it."""
    config = architecture.read_config(folder)
    files = sorted(path for path in folder.glob("*.safetensors") if not path.name.startswith("."))
    files = [path for path in files if path.name.startswith("model")] or files
    others: Weights = {}
    by_layer = defaultdict[int, list[tuple[re.Match[str], mx.array]]](list)
    for path in files:
        for name, tensor in load(path).items():
            name = name.replace(".block_sparse_moe.", ".mlp.")
            if match := _EXPERT.search(name):
                by_layer[int(match["layer"])].append((match, tensor))
            else:
                others[name] = tensor
    if not by_layer:
        raise UserError(f"{folder} has no .safetensors file with experts in it")

    def experts_of(layer: int) -> list[Weights]:
        experts = defaultdict[int, Weights](dict)
        for match, tensor in by_layer.pop(layer):  # or every layer would stay in memory
            stacked = enumerate(tensor) if match["expert"] is None else None
            for expert, own in stacked or [(int(match["expert"]), tensor)]:
                experts[expert] |= _named(match["projection"], match["part"] or ".weight", own)
        return [experts[expert] for expert in range(min(max(experts), len(experts)) + 1)]

    stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    digest = hashlib.sha256(ascii([stamps, config]).encode()).hexdigest()[:12]
    return Source(f"{folder.resolve().name}-{digest}", config, sorted(by_layer), experts_of, others)


def load(path: Path) -> Weights:
    try:
        weights = mx.load(str(path))
    except (RuntimeError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    assert isinstance(weights, dict)
    return weights


def _named(projection: str, part: str, tensor: mx.array) -> Weights:
    if projection == "gate_up_proj":
        gate, up = mx.split(tensor, 2)
        return {f"gate_proj{part}": gate, f"up_proj{part}": up}
    return {f"{_MIXTRAL.get(projection, projection)}{part}": tensor}
