"""Layers by experts, at any size. The shapes say as much as the colours do."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.text import Text

from engines.routing.history import Counts, max_violation
from tui_app.widgets.charts import BLUE, GREEN, OLIVE, ORANGE, PURPLE, RED

# By an expert's load over the mean: up to each bound, a shape and a colour.
_LEVELS = (
    (0.5, "▁", BLUE),
    (1.25, "▂", GREEN),
    (1.5, "▃", GREEN),
    (2, "▄", OLIVE),
    (4, "▆", ORANGE),
    (math.inf, "█", RED),
)
_DEAD = "·", f"bold {PURPLE}"
_LABEL, _FIGURE, _GAP = 4, 5, 2
_FEWEST_CELLS, _WIDEST_CELL = 8, 8


def key() -> Text:
    looks = [_DEAD, *(level[1:] for level in _LEVELS)]
    names = ["dead", "<0.5", "even", *(f">{bound}" for bound, *_ in _LEVELS[1:-1])]
    parts = (Text.assemble(look, (name, "dim")) for look, name in zip(looks, names, strict=True))
    return Text("  ").join([Text("Load/mean:", "dim"), *parts, Text("Right: max violation", "dim")])


def cells(counts: Sequence[int], width: int) -> Text:
    """Experts that share a cell show as the busiest, or as dead unless that one is overloaded."""
    mean, together = sum(counts) / len(counts), math.ceil(len(counts) / max(1, width))
    each = min(_WIDEST_CELL, max(1, width // len(counts)))
    row = Text()
    for start in range(0, len(counts), together):
        own = counts[start : start + together]
        load = max(own) / mean
        mark, colour = next(level[1:] for level in _LEVELS if load <= level[0])
        if 0 in own and load <= 2:
            mark, colour = _DEAD
        row.append(mark * max(1, each - 1) + " " * (each > 1), colour)
    return row


@dataclass(frozen=True)
class HeatMap:
    """A row for each layer, in as many columns as that takes. Each ends with its max violation."""

    tokens: Counts
    alerted: Collection[int] = ()
    chosen: int | None = None

    def lines(self, width: int, height: int) -> list[Text]:
        experts = max(map(len, self.tokens.values()))
        around = _LABEL + _FIGURE + _GAP
        most = max(1, (width + _GAP) // (min(experts, _FEWEST_CELLS) + around))
        columns = min(most, math.ceil(len(self.tokens) / max(1, height)))
        layers = [*self.tokens]
        if is_cut := len(layers) > columns * height:
            room = columns * max(1, height - 1)
            layers = sorted(sorted(layers, key=self._need, reverse=True)[:room])
        room, rows = (width + _GAP) // columns - around, math.ceil(len(layers) / columns)
        made = [self._row(layer, room) for layer in layers]
        lines = [Text(" " * _GAP).join(made[at::rows]) for at in range(rows)]
        more = Text(f"and {len(self.tokens) - len(layers)} layers that are more even", "dim")
        return lines + [more] * is_cut

    def _need(self, layer: int) -> tuple[bool, bool, float]:
        return layer == self.chosen, layer in self.alerted, max_violation(self.tokens[layer])

    def _row(self, layer: int, width: int) -> Text:
        counts, is_alerted = self.tokens[layer], layer in self.alerted
        sign = ">" if layer == self.chosen else " "
        style = "reverse" if layer == self.chosen else "bold red" if is_alerted else "dim"
        label = f"{sign}{layer}".rjust(_LABEL - 1) + ("!" if is_alerted else " ")
        return Text.assemble(
            (label, style),
            cells(counts, width),
            (figure(max_violation(counts)).rjust(_FIGURE), style),
        )


def figure(value: float) -> str:
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"
