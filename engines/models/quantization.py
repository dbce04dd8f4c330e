"""How a checkpoint's weights are stored, from its `quantization_config`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from engines.models import json_values

# Bits for each weight, and weights to a scale, where the method's name settles them.
_FORMATS = {"mxfp4": (4, 32), "nvfp4": (4, 16), "mxfp8": (8, 32), "fp8": (8, None)}
_UNCHANGED = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")


class Quantization(NamedTuple):
    method: str  # such as fp8, mxfp4, awq or compressed-tensors, or MLX's affine
    bits: int | None  # None if the config does not say
    is_float: bool
    block: tuple[int, int] | None  # outputs and inputs that share a scale; None for whole rows
    expert_bits: int | None  # of the routed experts
    unchanged: tuple[str, ...]  # names or patterns of the modules that are not quantised
    cache_bits: int | None


def of(table: Mapping[str, Any], expert_dtype: str = "") -> Quantization | None:
    """An unknown method is kept by name: only what needs the weights has to refuse it."""
    if not table:
        return None
    method = str(table.get("quant_method") or table.get("mode") or "").lower()
    algorithm = str(table.get("quant_algo") or "").lower()
    method = method or ("modelopt" if algorithm else "affine")
    weights = _table(next(iter(_table(table.get("config_groups")).values()), None)).get("weights")
    sizes = {**table, **_table(weights)}
    named = next((name for name in _FORMATS if name in f"{method} {algorithm}"), None)
    bits, group = _FORMATS.get(named or "", (None, None))
    bits = bits or json_values.count(sizes, "bits", "num_bits", "w_bit")
    bits = bits or next((n for n in (4, 8) if table.get(f"load_in_{n}bit")), None)
    group = json_values.count(sizes, "group_size", "q_group_size") or group
    block = (1, group) if group else None
    match sizes.get("weight_block_size") or sizes.get("block_structure"):
        case [int(outputs), int(inputs)]:
            block = outputs, inputs
    unchanged: list[Any] = next(
        (table[key] for key in _UNCHANGED if isinstance(table.get(key), list)), []
    )
    cache = json_values.count(_table(table.get("kv_cache_scheme")), "num_bits")
    return Quantization(
        method,
        bits,
        bool(named) or sizes.get("type") == "float",
        block,
        4 if "fp4" in str(table.get("expert_dtype") or expert_dtype) else bits,
        tuple(map(str, unchanged)),
        cache or (8 if str(table.get("kv_cache_quant_algo")).lower() == "fp8" else None),
    )


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
