"""Turns what Transformers 5 saves into the older names and layouts that mlx-lm reads."""

from collections.abc import Collection
from typing import Any

import mlx.core as mx

from engines.models.families.parts import EXPERTS

Weights = dict[str, Any]

# A stored name that the model lacks is tried in these spellings.
_SPELLINGS = (
    (".mlp.", ".block_sparse_moe."),
    (".router.weight", ".router.layer.weight"),
    (".mlp.router.", ".block_sparse_moe.gate."),
)


def older_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Those that `config` lacks."""
    older: dict[str, Any] = {}
    if count := next((config[name] for name in EXPERTS if config.get(name)), None):
        older |= dict.fromkeys(EXPERTS, count)
    if isinstance(rope := config.get("rope_parameters"), dict) and "rope_theta" in rope:
        older |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        is_scaled = rope.get("rope_type", "default") != "default"
        older["rope_scaling"] = {"type": rope["rope_type"], **rope} if is_scaled else None
    return {name: value for name, value in older.items() if config.get(name) is None}


def turned(stored: Weights, model_type: object) -> Weights:
    """Unquantised, gpt-oss has a row for each input. mlx-lm knows only its quantised layout."""
    if model_type == "gpt_oss":
        for name in [name for name in stored if ".experts." in name and name.endswith("_proj")]:
            stored[f"{name}.weight"] = stored.pop(name).swapaxes(1, 2)
    return stored


def fitted(stored: Weights, wanted: Collection[str]) -> Weights:
    """What mlx-lm's own renaming has left over, under the names that the model wants."""
    for name in [name for name in stored if name.endswith(".experts.gate_up_proj")]:
        at = name.removesuffix(".experts.gate_up_proj")
        for switch in (f"{at}.switch_mlp", f"{at}.experts"):
            if _spelled(f"{switch}.up_proj.weight", wanted) in wanted:
                gate, up = mx.split(stored.pop(name), 2, axis=1)
                stacks = {"gate": gate, "up": up, "down": stored.pop(f"{at}.experts.down_proj")}
                stored |= {f"{switch}.{part}_proj.weight": stack for part, stack in stacks.items()}
                break
    return {_spelled(name, wanted): weight for name, weight in stored.items()}


def _spelled(name: str, wanted: Collection[str]) -> str:
    """A quantised layer has more parts than the model has yet, so its weight stands for them."""
    spellings = [name, *(name.replace(old, new) for old, new in _SPELLINGS)]
    return next((each for each in spellings if f"{each.rpartition('.')[0]}.weight" in wanted), name)
