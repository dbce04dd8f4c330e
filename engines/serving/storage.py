"""How each part of a model is held in memory, and which arithmetic its products use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from engines.models import json_values
from engines.models.model import Model
from engines.models.quantization import Quantization

# Modules as checkpoints name them, to hold against the list of those that are not quantised.
_MODULES = {
    "mixer": ("self_attn.o_proj",),
    "mlp": ("mlp.down_proj",),
    "shared": ("mlp.shared_experts.down_proj", "mlp.shared_expert.down_proj"),
    "experts": ("mlp.experts.0.down_proj",),
}
_AT_LOAD = {"fp8": 8, "experts_int8": 8, "bitsandbytes": 4, "mxfp8": 8, "mxfp4": 4}
_MOST_PATTERNS = 100_000


class Format(NamedTuple):
    bytes: float  # to a weight, with its share of the scales
    bits: int
    is_float: bool = True
    block: tuple[int, int] | None = None

    @property
    def is_quantized(self) -> bool:
        return self.bits < 16


class Formats(NamedTuple):
    mixer: Format
    mlp: Format
    shared: Format
    experts: Format
    plain: Format  # of tables, norms and routers


@dataclass(frozen=True, eq=False)
class ServedModel:
    """A model, and what else its config says that bears on a server."""

    model: Model
    tower: int = 0  # parameters that encode images
    state_dtype: str = "auto"  # of recurrent layers, unless a flag gives it

    @classmethod
    def of(cls, model: Model, entries: Mapping[str, Any]) -> "ServedModel":
        tower = _tower(entries.get("vision_config"), model.hidden)
        return cls(model, tower, _state_dtype(model.family, entries))


def _state_dtype(family: str, entries: Mapping[str, Any]) -> str:
    """vLLM reads it from the configs of these families only."""
    if family == "nemotron_h":
        return str(entries.get("mamba_ssm_cache_dtype") or "float32")
    is_read = family.startswith(("qwen3_5", "qwen4"))
    return str((is_read and entries.get("mamba_ssm_dtype")) or "auto")


@lru_cache(maxsize=64)
def formats_of(served: ServedModel, element_bytes: int, asked: str) -> Formats:
    """`asked` is --quantization, which converts a checkpoint that is not quantised already."""
    model = served.model
    plain, stored = Format(element_bytes, 8 * element_bytes), model.quantization
    if not stored:
        bits = next((bits for name, bits in _AT_LOAD.items() if asked.startswith(name)), None)
        made = Format(bits / 8, bits, "fp" in asked) if bits else plain
        others = plain if asked in ("experts_int8", "mxfp4") else made
        return Formats(others, others, others, made, plain)
    if not (stored.bits and stored.expert_bits):
        raise ValueError(f"its quantization_config ({stored.method}) does not say how many bits")

    def format_of(part: str) -> Format:
        layer = 0 if part == "mlp" else len(model.layers) // 2  # dense layers come first
        names = [f"model.layers.{layer}.{module}" for module in _MODULES[part]]
        if _is_left(stored, names) or (stored.method == "mxfp4" and part != "experts"):
            return plain
        return _format(stored, (stored.expert_bits if part == "experts" else stored.bits) or 16)

    mixer, mlp, shared, experts = map(format_of, _MODULES)
    return Formats(mixer, mlp, shared, experts, plain)


def _format(stored: Quantization, bits: int) -> Format:
    block = (1, 32) if bits != stored.bits else stored.block
    if not block:
        return Format(bits / 8, bits, stored.is_float)
    # A square of weights has a float, and a run of floats a byte. Integers have half a float,
    # and outside compressed-tensors a zero point too.
    zero_point = bits / 8 * (stored.method != "compressed-tensors")
    scale = 4 if block[0] > 1 else 1 if stored.is_float else 2 + zero_point
    return Format(bits / 8 + scale / max(1, block[0] * block[1]), bits, stored.is_float, block)


def _is_left(stored: Quantization, names: list[str]) -> bool:
    """Lists name whole modules, with wildcards or as regular expressions."""
    for pattern in stored.unchanged[:_MOST_PATTERNS]:
        if pattern.startswith("re:"):
            if _is_quick(pattern) and any(_matches(pattern[3:], name) for name in names):
                return True
            continue
        tail = pattern.replace("language_model.", "").removesuffix("*").removesuffix(".")
        tail = tail if tail.startswith("model.") else f"*.{tail}"
        is_near = tail.rpartition(".")[2] in "".join(names)  # which spares a long list's patterns
        if is_near and any(fnmatchcase(f"{name}.", f"{tail}.*") for name in names):
            return True
    return False


def _is_quick(pattern: str) -> bool:
    """Repeated groups and many repeats can take for ever."""
    return not re.search(r"\)[*+{]", pattern) and len(re.findall(r"[*+{?]", pattern)) < 6


def _matches(pattern: str, name: str) -> bool:
    try:
        return any(re.match(pattern, start + name) for start in ("", "language_model."))
    except re.error:
        return False


def _tower(config: object, hidden: int) -> int:
    """A plain transformer, and two layers that project four patches into the language model."""
    if not isinstance(config, dict):
        return 0
    width = json_values.count(config, "embed_dim", "hidden_size", "vt_hidden_size") or 0
    inner = json_values.count(config, "intermediate_size", "vt_intermediate_size") or 4 * width
    depth = json_values.count(config, "num_hidden_layers", "depth", "vt_num_hidden_layers") or 0
    return depth * width * (4 * width + 2 * inner) + 4 * width * (4 * width + hidden)
