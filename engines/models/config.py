"""The values of a Hugging Face `config.json`. A wrong one raises ValueError, naming its key."""

from collections.abc import Mapping
from typing import Any

EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts")


class ModelConfig:
    def __init__(self, entries: Mapping[str, Any]) -> None:
        self.entries = {key: value for key, value in entries.items() if value is not None}
        self.family = str(self.entries.get("model_type", "")).strip().lower()

    def count(self, *names: str, otherwise: int | None = None, least: int = 0) -> int:
        """The first of the names that is there."""
        name = next((name for name in names if name in self.entries), None)
        if name is None and otherwise is None:
            raise ValueError(f"{names[0]} is missing")
        value = self.entries[name] if name else otherwise
        if type(value) is not int or not least <= value < 10**12:
            above = f" above {least - 1}" * bool(least)
            raise ValueError(f"{name} must be a whole number{above}, not {value!r:.40}")
        return value

    def real(self, name: str, otherwise: float) -> float:
        value = self.entries.get(name, otherwise)
        if type(value) not in (int, float) or not abs(value) < 10**15:
            raise ValueError(f"{name} must be a number, not {value!r:.40}")
        return float(value)

    def has(self, name: str) -> bool:
        return bool(self.entries.get(name))

    def inner(self, *names: str) -> "ModelConfig":
        tables = (self.entries.get(name) for name in names)
        return ModelConfig(next((table for table in tables if isinstance(table, dict)), {}))
