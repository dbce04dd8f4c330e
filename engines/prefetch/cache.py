"""Which expert lies in which row of one array. The least recently used makes room."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence


class RowCache:
    """An expert is read into a borrowed row and stays there, so nothing is ever copied."""

    def __init__(self, capacity: int, spare_rows: int) -> None:
        self._capacity = capacity
        self._by_age: OrderedDict[tuple[int, int], None] = OrderedDict()
        self._rows = defaultdict[int, dict[int, int]](dict)
        self._free = [*reversed(range(capacity + spare_rows))]

    def __len__(self) -> int:
        return len(self._by_age)

    def resident(self, layer: int) -> dict[int, int]:
        """The row of each of its experts."""
        return self._rows[layer]

    def make_room(self, layer: int, needed: Sequence[int]) -> int:
        """For those that are missing, at the cost of none that is needed. Returns how many."""
        present = [expert for expert in needed if expert in self._rows[layer]]
        for expert in present:
            self._by_age.move_to_end((layer, expert))
        missing = len(needed) - len(present)
        while len(self) + missing > self._capacity:
            (other_layer, expert), _ = self._by_age.popitem(last=False)
            self._free.append(self._rows[other_layer].pop(expert))
        return missing

    def borrow(self, count: int) -> list[int]:
        return [self._free.pop() for _ in range(count)]

    def settle(self, layer: int, borrowed: Iterable[int], arrived: dict[int, int]) -> None:
        """Keep the rows of the experts that have arrived, and free the others."""
        self._rows[layer] |= arrived
        self._by_age.update(((layer, expert), None) for expert in arrived)
        kept = set(arrived.values())
        self._free += [row for row in borrowed if row not in kept]
