"""One lane of a timeline as a row of cells. The cost depends on the width, not on the spans."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

from rich.cells import cell_len
from rich.text import Text

from engines.spans import Lane, Span, Track
from tui_app.widgets.text import one_line

IDLE, BRIEF, BOUNDARY = "·", "╷", "│"
_START, _SOLID = "▐", "█"

Cell = tuple[str, str]  # a character and its style


@dataclass(frozen=True)
class Look:
    """How one kind is drawn. Give each its own `fill`, so that colour is not the only signal."""

    legend: str
    fill: str  # one cell, such as █ ▒ ░, or for a mark ▼ ◆ ✗
    colour: str
    is_mark: bool = False  # drawn over the spans, at its start alone


@dataclass(frozen=True)
class Window:
    start: float
    length: float
    columns: int

    @property
    def edges(self) -> list[float]:
        return [self.start + self.length * n / self.columns for n in range(self.columns + 1)]

    def column(self, time: float) -> float:
        return (time - self.start) / self.length * self.columns


class LaneIndex:
    def __init__(self) -> None:
        self._lane, self._count = Lane("", ()), 0
        self._tracks: dict[str, Track] = defaultdict(Track)
        self._unfinished: dict[str, Track] = {}

    def catch_up(self, lane: Lane) -> None:
        if lane.spans is not self._lane.spans or len(lane.spans) < self._count:
            self._tracks.clear()
            self._count = 0
        new = lane.spans[self._count :]
        self._lane, self._count, self._unfinished = lane, self._count + len(new), defaultdict(Track)
        for spans, tracks in ((new, self._tracks), (lane.unfinished, self._unfinished)):
            for kind in {span.kind for span in spans}:
                tracks[kind].extend([span for span in spans if span.kind == kind])

    @property
    def kinds(self) -> set[str]:
        return {*self._tracks, *self._unfinished}

    def beside(self, span: Span, direction: int) -> Span | None:
        """The next or the previous, by start."""
        found = []
        for _, track in self._every():
            at = (
                bisect_right(track.spans, span)
                if direction > 0
                else bisect_left(track.spans, span) - 1
            )
            found += track.spans[at : at + 1] if at >= 0 else []
        return (min if direction > 0 else max)(found, default=None)

    def cells(self, window: Window, looks: Mapping[str, Look]) -> list[Cell]:
        edges = window.edges
        tracks = [(looks[kind], track) for kind, track in self._every() if kind in looks]
        tracks.sort(key=lambda pair: [*looks.values()].index(pair[0]))
        bars = [pair for pair in tracks if not pair[0].is_mark]
        chosen = list(_shares_drawn(bars, edges))
        cells = [(look.fill, look.colour) if look else (IDLE, "dim") for look, _ in chosen]
        middles = [(left + right) / 2 for left, right in pairwise(edges)]
        spans = [on.at(t) if on else None for (_, on), t in zip(chosen, middles, strict=True)]
        for span, run in groupby(range(len(spans)), spans.__getitem__):
            if span:
                _label(cells, [*run], span, looks[span.kind], window)
        closed = [*edges[:-1], edges[-1] + window.length * 1e-9]  # so a mark at the very end shows
        for look, track in tracks:
            counts = [*map(track.started, closed)]
            if look.is_mark and bars and len({*counts}) > window.columns // 3:
                continue  # so many marks would hide the spans
            for column, (before, after) in enumerate(pairwise(counts)):
                if after > before and look.is_mark:
                    cells[column] = look.fill, f"bold {look.colour}"
                elif after > before and cells[column][0] == IDLE and not any(spans[column:][:2]):
                    cells[column] = BRIEF, look.colour
        return cells

    def _every(self) -> list[tuple[str, Track]]:
        return [*self._tracks.items(), *self._unfinished.items()]


def _shares_drawn(
    bars: list[tuple[Look, Track]], edges: list[float]
) -> Iterator[tuple[Look | None, Track | None]]:
    """A cell shows what takes most of it. What loses is owed to later cells, so that a crowded
    row has each kind in proportion. Of overlapping kinds the last is on top.
    """
    step = edges[1] - edges[0]
    covered = [[track.covered(edge) for edge in edges] for _, track in bars]
    owed = [0.0] * (len(bars) + 1)
    for column in range(len(edges) - 1):
        shares, free = [0.0] * len(owed), 1.0
        for number in reversed(range(len(bars))):
            shares[number] = min(
                free, (covered[number][column + 1] - covered[number][column]) / step
            )
            free -= shares[number]
        shares[-1] = free
        present = [number for number, share in enumerate(shares) if share > 1e-3]
        is_mixed = len(present) > 1
        owed = [debt * is_mixed + share for debt, share in zip(owed, shares, strict=True)]
        winner = max(present, key=owed.__getitem__)
        owed[winner] -= 1
        yield bars[winner] if winner < len(bars) else (None, None)


def _tail(label: str, room: int) -> str:
    """The end of a path says the most, but only in whole parts: `experts.3`, or `…3`."""
    parts = label.split(".")
    tails = (".".join(parts[start:]) for start in range(1, len(parts)))
    tail = next((tail for tail in tails if len(tail) <= room), "")
    return f"…{tail}" if 0 < len(tail) < room else tail


def _label(cells: list[Cell], columns: list[int], span: Span, look: Look, window: Window) -> None:
    is_solid = look.fill == _SOLID
    if len(columns) < (2 if is_solid else 5):  # too little of its fill would be left
        return
    if window.column(span.start) > columns[0] - 1:
        cells[columns[0]] = _START if is_solid else "▏", look.colour
    label, room = one_line(span.label).plain, len(columns) - 2
    if len(label) > room:
        label = _tail(label, room)
    for column, character in zip(columns[1:], label, strict=False):
        narrow = character if cell_len(character) == 1 else "?"
        cells[column] = narrow, f"{look.colour} reverse" if is_solid else look.colour


def joined(cells: list[Cell]) -> Text:
    runs = groupby(cells, lambda cell: cell[1])
    return Text.assemble(*(("".join(cell[0] for cell in run), style) for style, run in runs))


def axis(window: Window) -> list[Cell]:
    cells = [("─", "dim")] * window.columns
    least = window.length * 12 / window.columns
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    scale, suffix = (1e3, "ms") if window.start + window.length < 1 else (1, "s")
    digits = max(0, -math.floor(math.log10(step * scale) + 1e-9))
    tick = math.ceil(window.start / step - 1e-9)
    while (column := max(0, int(window.column(tick * step) + 1e-6))) < window.columns:
        text = f"┴{tick * step * scale:.{digits}f} {suffix}"
        if column + len(text) <= window.columns:
            cells[column : column + len(text)] = [(character, "dim") for character in text]
        tick += 1
    return cells


def seconds(value: float) -> str:
    if value >= 1:
        return f"{value:.3f} s" if value < 100 else f"{value:.1f} s"
    return f"{value * 1e3:.4g} ms" if value >= 1e-3 else f"{value * 1e6:.0f} µs"
