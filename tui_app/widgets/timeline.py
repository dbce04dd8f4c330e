"""Lanes of labelled spans and marks over time, which can follow a growing trace."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from rich.text import Text
from textual.binding import Binding
from textual.widget import Widget

from engines.spans import Lane, Span
from tui_app.widgets.keys import key, moves
from tui_app.widgets.text import one_line
from tui_app.widgets.timeline_rows import (
    BOUNDARY,
    BRIEF,
    IDLE,
    Cell,
    LaneIndex,
    Look,
    Window,
    axis,
    joined,
    seconds,
)

_SHORTEST_S = 1e-5
_WIDEST_NAME = 16
_OTHER_ROWS = 2  # the axis, and the legend or the chosen span


class Timeline(Widget, can_focus=True):
    """Time starts at 0. It shows all of the trace until it is zoomed."""

    DEFAULT_CSS = "Timeline { height: 1fr; text-wrap: nowrap; text-overflow: ellipsis; }"
    BINDINGS = [
        key("plus,equals_sign", "zoom(0.5)", "zoom", "Zoom in on the timeline"),
        key("minus", "zoom(2)", "out", "Zoom out"),
        key("full_stop", "step(1)", "next span", "Next span in the lane; , goes back"),
        Binding("comma", "step(-1)", show=False),
        key("right_square_bracket", "jump(1)", "next part", "Next boundary; [ goes back"),
        Binding("left_square_bracket", "jump(-1)", show=False),
        key("0", "all", "all", "Show the whole timeline"),
        Binding("h,left", "pan(-0.25)", show=False),
        Binding("l,right", "pan(0.25)", show=False),
        *moves(up="lane(-1)", down="lane(1)", top="start", bottom="follow"),
    ]

    def __init__(
        self,
        looks: Mapping[str, Look],
        *,
        idle: str = "idle",
        boundary: str = "boundary",
        classes: str = "",
    ) -> None:
        """`looks` are by kind. `idle` and `boundary` are the legend's words for those."""
        super().__init__(classes=classes)
        self._looks, self._idle, self._boundary = looks, idle, boundary
        self.lanes: Sequence[Lane] = ()
        self._boundaries: Sequence[float] = ()
        self._end = 0.0
        self.reset()

    def reset(self) -> None:
        """For another trace."""
        self._indexes: dict[int, LaneIndex] = defaultdict(LaneIndex)
        self._start: float | None = None  # None follows the end
        self._length: float | None = None  # None fits the trace
        self._lane = self._top = 0
        self.chosen: Span | None = None
        self.refresh()

    def show(self, lanes: Sequence[Lane], end: float, boundaries: Sequence[float] = ()) -> None:
        """`boundaries` are times, in order, that divide the trace into steps or runs."""
        had_boundaries = bool(self._boundaries)
        self.lanes, self._end, self._boundaries = lanes, end, boundaries
        self._lane = max(0, min(self._lane, len(lanes) - 1))
        if had_boundaries != bool(boundaries) and self.is_attached:
            self.refresh_bindings()
        self.refresh()

    def focus_on(self, start: float | None, length: float) -> None:
        """With no `start`, the last `length` seconds, however the trace grows."""
        self._length = max(length, _SHORTEST_S) if length < self._end or start is None else None
        self._start = None if start is None else max(0, min(start, self._end - length))
        self.refresh()

    @property
    def wanted_height(self) -> int:
        return len(self.lanes) + _OTHER_ROWS

    @property
    def window(self) -> Window:
        length = self._length or max(self._end, _SHORTEST_S)
        start = max(0, self._end - length) if self._start is None else self._start
        return Window(start, length, max(1, self.size.width - self._name_width - 1))

    @property
    def _name_width(self) -> int:
        return min(_WIDEST_NAME, max((len(lane.name) for lane in self.lanes), default=0)) + 1

    @property
    def _rows(self) -> int:
        return max(1, self.size.height - _OTHER_ROWS)

    def render(self) -> Text:
        if not self.lanes:
            return Text()
        window, rows = self.window, self._rows
        self._top = max(
            0, self._lane - rows + 1, min(self._top, self._lane, len(self.lanes) - rows)
        )
        shown = range(self._top, min(len(self.lanes), self._top + rows))
        passed = [bisect_left(self._boundaries, edge) for edge in window.edges]
        crossings = [n for n, (before, after) in enumerate(pairwise(passed)) if after > before]
        if len(crossings) > window.columns // 4:  # they would hide the spans
            crossings = []
        lines = [self._line(number, window, crossings) for number in shown]
        seen = {character for line in lines for character in line.plain}
        scale = Text.assemble(" " * (self._name_width + 1), joined(axis(window)))
        return Text("\n").join([*lines, scale, self._caption(shown, seen)])

    def _line(self, number: int, window: Window, crossings: list[int]) -> Text:
        cells: list[Cell] = self._index(number).cells(window, self._looks)
        marks = {look.fill for look in self._looks.values() if look.is_mark}
        for column in crossings:
            if cells[column][0] not in marks:
                cells[column] = BOUNDARY, "bold"
        row, is_current = joined(cells), number == self._lane and self.has_focus
        if is_current and (span := self.chosen) and span.end >= window.start:
            first = max(0, int(window.column(span.start)))
            row.stylize(
                "bold underline bright_white", first, max(first + 1, round(window.column(span.end)))
            )
        name = one_line(self.lanes[number].name, "bold" if is_current else "")
        name.truncate(self._name_width - 1, overflow="ellipsis", pad=True)
        return Text.assemble(">" if is_current else " ", name, " ", row)

    def _caption(self, shown: range, seen: set[str]) -> Text:
        parts = []
        if (span := self.chosen) and self.has_focus and (look := self._looks.get(span.kind)):
            length = "" if look.is_mark else f" for {seconds(span.end - span.start)}"
            facts = f" {look.legend} at {seconds(span.start)}{length}  "
            parts.append(
                Text.assemble((look.fill, look.colour), facts, one_line(span.label, "bold"))
            )
        else:
            kinds = {kind for number in shown for kind in self._index(number).kinds}
            keys = [(v.fill, v.colour, v.legend) for k, v in self._looks.items() if k in kinds]
            keys += [(IDLE, "dim", self._idle)]
            keys += [(BRIEF, "", "brief")] * (BRIEF in seen)
            keys += [(BOUNDARY, "bold", self._boundary)] * (BOUNDARY in seen)
            parts += [Text.assemble((fill, style), f" {words}") for fill, style, words in keys]
        if len(shown) < len(self.lanes):
            parts.insert(0, Text(f"{shown.start + 1}-{shown.stop} of {len(self.lanes)}", "dim"))
        return Text.assemble(" ", Text("  ").join(parts))

    def _index(self, number: int) -> LaneIndex:
        self._indexes[number].catch_up(self.lanes[number])
        return self._indexes[number]

    def on_focus(self) -> None:
        self.refresh()

    on_blur = on_focus

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self._boundaries if action == "jump" else self.lanes)

    def action_zoom(self, factor: float) -> None:
        """Around the chosen span. Without one, a view that follows the end goes on doing so."""
        window = self.window
        length = max(window.length * factor, _SHORTEST_S)
        if length >= self._end:
            self.focus_on(0, length)
        elif self.chosen:
            self.focus_on(self.chosen.start - length / 4, length)
        elif self._start is None or self._length is None:
            self.focus_on(None, length)
        else:
            self.focus_on(window.start + (window.length - length) / 2, length)

    def action_pan(self, share: float) -> None:
        window, self.chosen = self.window, None
        self.focus_on(window.start + share * window.length, window.length)

    def action_step(self, direction: int) -> None:
        window = self.window
        edge = window.start if direction > 0 else window.start + window.length
        origin = self.chosen or Span(edge, -direction * math.inf, "")
        self._choose(self._index(self._lane).beside(origin, direction) or self.chosen)

    def action_jump(self, direction: int) -> None:
        """Fits the view to the next or previous part."""
        edges = [0, *(time for time in self._boundaries if 0 < time < self._end), self._end]
        part = bisect_right(edges, self.window.start + _SHORTEST_S / 10) - 1 + direction
        if self._length is None:
            part = 0 if direction > 0 else len(edges)
        part, self.chosen = max(0, min(part, len(edges) - 2)), None
        self.focus_on(edges[part], edges[part + 1] - edges[part])

    def action_lane(self, change: int) -> None:
        self._lane = max(0, min(self._lane + change, len(self.lanes) - 1))
        if self.chosen:
            index, origin = self._index(self._lane), Span(self.chosen.start, math.inf, "")
            self._choose(index.beside(origin, -1) or index.beside(origin, 1))
        self.refresh()

    def action_page_up(self) -> None:
        self.action_lane(-self._rows)

    def action_page_down(self) -> None:
        self.action_lane(self._rows)

    def action_start(self) -> None:
        self.chosen = None
        self.focus_on(0, self.window.length)

    def action_follow(self) -> None:
        self.chosen = self._start = None
        self.refresh()

    def action_all(self) -> None:
        self.chosen = None
        self.focus_on(0, self._end)

    def _choose(self, span: Span | None) -> None:
        window, self.chosen = self.window, span
        if span:  # the view stops following, or the span would slide out of it
            is_seen = window.start <= span.start < window.start + window.length
            self.focus_on(
                window.start if is_seen else span.start - window.length / 4, window.length
            )
        self.refresh()
