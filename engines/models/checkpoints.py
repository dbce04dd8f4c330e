"""What a model's folder tells without loading it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.models import hub, json_values

_LENGTH_KEYS = (
    "max_position_embeddings n_positions max_seq_len seq_length max_target_positions"
    " max_sequence_length max_seq_length seq_len"
).split()
_NEVER_SCALED = ("su", "longrope", "llama3")
_LARGEST_JSON = 32 << 20  # the index of a large MoE model has some 100,000 names


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Mapping[str, Any]

    @property
    def heads(self) -> int | None:
        return self._count("num_attention_heads", "n_head", "n_heads")

    @property
    def kv_heads(self) -> int | None:
        return None if "kv_lora_rank" in self.config else self._count("num_key_value_heads")

    @property
    def max_length(self) -> int | None:
        """The most that any version of vLLM would accept."""
        longest = min(filter(None, map(self._count, _LENGTH_KEYS)), default=None)
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters")
        if longest and isinstance(rope, dict) and isinstance(rope.get("factor"), int | float):
            kind, factor = str(rope.get("rope_type") or rope.get("type")), rope["factor"]
            original = rope.get("original_max_position_embeddings") if "yarn" in kind else None
            if kind not in _NEVER_SCALED and 1 < factor < 1e6:
                base = original if isinstance(original, int) and original < longest else longest
                longest = max(longest, int(base * factor))
        return max(longest or 0, self._count("model_max_length") or 0) or None

    @property
    def is_quantized(self) -> bool:
        return bool(self.config.get("quantization_config"))

    @property
    def stored_width(self) -> int:
        """Bytes to a weight."""
        return 4 if "float32" in (self.config.get("torch_dtype"), self.config.get("dtype")) else 2

    def stored_bytes(self) -> int | None:
        """A folder may hold the same weights in several forms, so only one is counted."""
        with suppress(OSError):
            for suffix in ("safetensors", "bin", "pt"):
                files = [*self.folder.glob(f"*.{suffix}")]
                shards = [file for file in files if not file.name.startswith("consolidated")]
                if size := sum(file.stat().st_size for file in shards or files):
                    return size
        index = _json(self.folder / "model.safetensors.index.json").get("metadata")
        return json_values.count(index, "total_size") if isinstance(index, dict) else None

    def _count(self, *names: str) -> int | None:
        return json_values.count(self.config, *names)


def may_be_on_the_hub(path: str) -> bool:
    return hub.is_a_name(path) or "://" in path


def find(path: str, cwd: Path, env: Mapping[str, str]) -> Checkpoint | None:
    """In a folder, or else in Hugging Face's cache."""
    folder = cwd / path
    if not os.path.isdir(folder):  # noqa: PTH112
        folder = hub.cached(path, env) or folder
    if not (config := _json(folder / "config.json")):
        return None
    inner = config.get("text_config")
    return Checkpoint(folder, config | (inner if isinstance(inner, dict) else {}))


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= _LARGEST_JSON:
            content = json.loads(path.read_bytes())
            return content if isinstance(content, dict) else {}
    return {}
