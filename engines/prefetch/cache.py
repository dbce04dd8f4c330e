"""Which expert lies in which row of one array.

Every token passes through every layer, so one queue for all would drop each expert just before it
is wanted again. Each layer has its own share instead, for the experts that it has lately used most.
"""

from collections.abc import Iterable, Mapping, Sequence

HALF_LIFE = 32  # tokens after which a use counts half


class RowCache:
    """An expert is read into a borrowed row and may stay there, so nothing is ever copied."""

    def __init__(self, layers: Sequence[int], kept: int, spare_rows: int) -> None:
        each, rest = divmod(kept, len(layers))
        self._shares = {layer: each + (n < rest) for n, layer in enumerate(layers)}
        self._rows: dict[int, dict[int, int]] = {layer: {} for layer in layers}
        self._uses: dict[int, dict[int, float]] = {layer: {} for layer in layers}
        self._free = [*reversed(range(kept + spare_rows))]
        self.is_frozen = False  # it then learns and keeps nothing, for a fair second measurement

    def resident(self, layer: int) -> Mapping[int, int]:
        """The row of each of its experts."""
        return self._rows[layer]

    def count(self, layer: int, tokens: Iterable[Sequence[int]]) -> None:
        """Note the experts that each token has chosen."""
        uses, decay = self._uses[layer], 0.5 ** (1 / HALF_LIFE)
        for chosen in () if self.is_frozen else tokens:
            uses = {expert: score * decay for expert, score in uses.items()}
            uses |= {expert: uses.get(expert, 0) + 1 for expert in chosen}
        self._uses[layer] = uses

    def borrow(self, count: int) -> list[int]:
        return [self._free.pop() for _ in range(count)]

    def give_back(self, rows: Iterable[int]) -> None:
        self._free += rows

    def settle(self, layer: int, arrived: Mapping[int, int]) -> None:
        """Once they have been used: keep the best of them and of the residents."""
        if self.is_frozen:
            return self.give_back(arrived.values())
        rows, uses = self._rows[layer], self._uses[layer]
        rows |= arrived
        ranked = sorted(rows, key=lambda expert: (-uses.get(expert, 0), expert))
        return self.give_back([rows.pop(expert) for expert in ranked[self._shares[layer] :]])
