"""The values of a Hugging Face `config.json`. A wrong one raises ValueError, naming its key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
MAX_LAYERS = 10_000


class ModelConfig:
    """An absent key has its family's default. Remembers which keys were asked for."""

    def __init__(self, entries: Mapping[str, Any], defaults: Mapping[str, Any] = {}) -> None:
        self.entries, self.defaults = entries, defaults
        self.asked: set[str] = set()

    def get(self, *names: str) -> Any:
        """Under the first of the names that has a value. A null stands, as in Transformers."""
        return self._find(names)[1]

    def _find(self, names: Sequence[str]) -> tuple[str, Any]:
        self.asked.update(names)
        source = self.entries if any(name in self.entries for name in names) else self.defaults
        name = next((name for name in names if source.get(name) is not None), names[0])
        return name, source.get(name)

    def count(self, *names: str, otherwise: int | None = None, least: int = 0) -> int:
        name, value = self._find(names)
        if value is None and otherwise is None:
            raise ValueError(f"{name} is missing")
        return whole(name, otherwise if value is None else value, least)

    def size(self, *names: str, otherwise: int | None = None) -> int:
        return self.count(*names, otherwise=otherwise, least=1)

    def optional(self, *names: str) -> int:
        return self.count(*names, otherwise=0)

    def real(self, *names: str, otherwise: float) -> float:
        name, value = self._find(names)
        value = otherwise if value is None else value
        if type(value) not in (int, float) or not abs(value) < 10**15:
            raise ValueError(f"{name} must be a number, not {value!r:.40}")
        return float(value)

    def has(self, *names: str, otherwise: bool = False) -> bool:
        name, value = self._find(names)
        if value not in (None, True, False):
            raise ValueError(f"{name} must be true or false, not {value!r:.40}")
        return otherwise if value is None else bool(value)

    def word(self, *names: str, otherwise: str = "") -> str:
        name, value = self._find(names)
        if not isinstance(value, str | None):
            raise ValueError(f"{name} must be text, not {value!r:.40}")
        return (value or otherwise).strip().lower()

    def inner(self, *names: str) -> "ModelConfig":
        name, table = self._find(names)
        if not isinstance(table, dict | None):
            raise ValueError(f"{name} must be an object, not {table!r:.40}")
        return ModelConfig(table or {})

    def numbers(self, name: str) -> list[int] | None:
        if not isinstance(value := self.get(name), list | None):
            raise ValueError(f"{name} must be a list, not {value!r:.40}")
        return value and [whole(f"each of {name}", each) for each in value]

    def with_values(self, **values: Any) -> "ModelConfig":
        changed = ModelConfig({**self.entries, **values}, self.defaults)
        changed.asked = self.asked
        return changed

    @property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @property
    def depth(self) -> int:
        layers = self.count("num_hidden_layers")
        if not 1 <= layers <= MAX_LAYERS:
            raise ValueError(f"num_hidden_layers must be from 1 to {MAX_LAYERS}, not {layers}")
        return layers

    def by_layer(self, name: str, meanings: Mapping[Any, T], usual: Callable[[int], T]) -> list[T]:
        """What each entry of a list means, or without the list what is usual for the layer."""
        if (listed := self.listed(name)) is None:
            return [*map(usual, range(self.depth))]
        for each in listed:
            if not isinstance(each, str | int) or each not in meanings:
                known = ", ".join(map(str, meanings))
                raise ValueError(f"{name} holds {each!r:.40}, but this family has only {known}")
        return [meanings[each] for each in listed]

    def listed(self, name: str) -> list[Any] | None:
        """An entry for each layer. Any more are for the layers that predict further tokens."""
        if (listed := self.get(name)) is None:
            return None
        if not isinstance(listed, list) or len(listed) < self.depth:
            raise ValueError(f"{name} must list all {self.depth} layers (num_hidden_layers)")
        return listed[: self.depth]

    def of_layer(self, number: int, **usual: Any) -> "ModelConfig":
        """With what `per_layer_config` says of the layer, or without that table, with `usual`."""
        if not (table := self.inner("per_layer_config")).entries:
            return self.with_values(**usual) if usual else self
        return self.with_values(**table.inner(*(f"{number:0{n}}" for n in range(1, 6))).entries)


def whole(name: str, value: object, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 10**12:
        above = f" above {least - 1}" * bool(least)
        raise ValueError(f"{name} must be a whole number{above}, not {value!r:.40}")
    return value
