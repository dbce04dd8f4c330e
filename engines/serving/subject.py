"""What is known of the model that a launch loads."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from engines.models import json_values, reading
from engines.models.checkpoints import Checkpoint
from engines.serving.storage import ServedModel, formats_of
from engines.vllm.arguments import Arguments

CHANGE_THE_CONFIG = frozenset({"hf-overrides", "hf-config-path", "rope-scaling"})
_QUANTIZATION_FILES = ("quant_config.json", "quantize_config.json")
_ASSUMED_LENGTH = 2048  # by vLLM, where a config states none


@dataclass(frozen=True)
class Subject:
    heads: int | None
    kv_heads: int | None
    longest: int | None
    served: ServedModel | None
    problem: str  # why it cannot be sized from its config
    is_named: bool  # by a model_type
    stored_bytes: Callable[[int], float]  # at the least, if loaded with elements of this size
    has_quantization_file: bool = False  # older AWQ and GPTQ models have one beside the config

    @property
    def length(self) -> int:
        return self.longest or _ASSUMED_LENGTH


def of(checkpoint: Checkpoint, arguments: Arguments) -> Subject:
    changes = _table(arguments.get("hf-overrides"))
    changes |= _table(changes.pop("text_config", None))
    if scaling := _table(arguments.get("rope-scaling")):
        changes["rope_scaling"] = scaling
    checkpoint = replace(checkpoint, config=_changed(checkpoint.config, changes))
    served, problem = _read(json.dumps(checkpoint.config))

    @lru_cache(maxsize=2)
    def stored_bytes(element_bytes: int) -> float:
        if size := checkpoint.stored_bytes():
            return (
                size if checkpoint.is_quantized else size * element_bytes / checkpoint.stored_width
            )
        return _fewest_parameters(checkpoint.config) * (0.5 if checkpoint.is_quantized else 2)

    sizes = checkpoint.heads, checkpoint.kv_heads, checkpoint.max_length
    has_file = any(os.path.lexists(checkpoint.folder / name) for name in _QUANTIZATION_FILES)
    is_named = "model_type" in checkpoint.config
    return Subject(*sizes, served, problem, is_named, stored_bytes, has_file)


def _table(value: object) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    return dict(value) if isinstance(value, dict) else {}


def _fewest_parameters(config: Mapping[str, Any]) -> int:
    """Whatever the family, a layer has two square matrices and the two of an MLP."""
    names = ("num_hidden_layers", "hidden_size", "intermediate_size")
    layers, hidden, inner = (json_values.count(config, name) or 0 for name in names)
    return 2 * layers * hidden * (hidden + inner)


def _changed(config: Mapping[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    inner = config.get("text_config")
    nested = {"text_config": inner | changes} if isinstance(inner, dict) else {}
    return {**config, **changes, **nested}


@lru_cache(maxsize=256)
def _read(config: str) -> tuple[ServedModel | None, str]:
    """The same object for the same config, since what is worked out from it is kept by that."""
    entries = json.loads(config)
    try:
        served = ServedModel.of(reading.read(entries), entries)
        formats_of(served, 2, "")
    except ValueError as error:
        return None, str(error)
    return served, ""
