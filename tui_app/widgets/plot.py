"""A live chart. Importing this loads numpy, so panes import it only when they draw one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.events import Click, MouseEvent
from textual.message import Message
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point
from engines.logs.metrics.history import Series
from tui_app import wording
from tui_app.widgets import scales
from tui_app.widgets.charts import RunChart, SweepChart, View
from tui_app.widgets.picture import BEST, Picture, looks_of
from tui_app.widgets.text import one_line

_CREEP, _LATELY, _CATCH_UP_S = 0.1, 12, 10  # a share of the curve; drawn points; at the latest


class Plot(Widget):
    """A caption, over a picture."""

    DEFAULT_CSS = "Plot { width: 1fr; height: 1fr; }"

    @dataclass
    class Pointed(Message):
        x: float
        zoom: float  # by the wheel

    def __init__(self) -> None:
        super().__init__()
        self.points: dict[str, list[Point]] = {}  # as drawn, by curve
        self.limits = (0.0, 1.0)  # of the scale; on a log scale, their logarithms
        self.outliers: list[float] = []
        self.columns = 1
        self._chart: Chart | None = None
        self._picture: Picture | None = None
        self._strips: list[Strip] = []
        self._catching_up: Timer | None = None

    def show(self, chart: Chart) -> None:
        """A long curve that has only crept on is drawn later, since drawing is costly."""
        if chart == self._chart:
            return
        before, self._chart = self._chart, chart
        if before and _manner(before) == _manner(chart) and self._has_only_crept_on(chart):
            self._strips[:1] = [self._caption(_as_run(chart))]
            self.refresh(self.size.region.split_horizontal(1)[0])
            self._catching_up = self._catching_up or self.set_timer(_CATCH_UP_S, self._draw)
        else:
            self._draw()

    def render_line(self, y: int) -> Strip:
        strip = self._strips[y] if y < len(self._strips) else Strip([])
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def forget(self) -> None:
        """The next chart is of something else."""
        self.points, self._chart = {}, None

    def on_resize(self) -> None:
        self._draw()

    def on_click(self, event: Click) -> None:
        self._point(event, 1)

    def on_mouse_scroll_up(self, event: MouseEvent) -> None:
        self._point(event, 0.5)

    def on_mouse_scroll_down(self, event: MouseEvent) -> None:
        self._point(event, 2)

    def _point(self, event: MouseEvent, zoom: float) -> None:
        if self._picture and isinstance(self._chart, RunChart):
            first, last = self._picture.stretch_at(event.x)
            drawn = (x for points in self.points.values() for x, _ in points)
            nearest = min(drawn, key=lambda x: abs(x - (first + last) / 2), default=first)
            self.post_message(
                self.Pointed((self.most_unusual(first, last) or (0, nearest))[1], zoom)
            )

    def most_unusual(self, first: float, last: float) -> tuple[float, float] | None:
        """Of the points in this stretch: by what share of the scale it stands out, and its x."""
        found = []
        for series in _as_run(self._chart).series.values() if self._chart else ():
            part = series.between(first, last)
            found += [(math.inf, float(x)) for x in part.broken[:1]]
            if len(part.ys):
                away = np.abs(part.ys - np.median(part.sample()))
                share = float(away.max()) / (self.limits[1] - self.limits[0])
                found.append((share, float(part.xs[away.argmax()])))
        return max(found, default=None)

    def _has_only_crept_on(self, chart: Chart) -> bool:
        curves, row = chart.curves, (self.limits[1] - self.limits[0]) / max(1, self.size.height)
        return (
            curves.keys() == self.points.keys()
            and all(curve.points for curve in curves.values())
            and all(self.points.values())
            and any(len(curve.points) > 4 * self.size.width for curve in curves.values())
            and all(_creeps(self.points[name], curves[name].points, row) for name in curves)
        )

    def _draw(self) -> None:
        if self._catching_up:
            self._catching_up.stop()
            self._catching_up = None
        if self._chart is None or not self.size.area:
            return
        chart = _as_run(self._chart)
        sweep = self._chart if isinstance(self._chart, SweepChart) else None
        self._picture = picture = Picture(chart, self.size.width, self.size.height - 1, sweep)
        self.points, self.limits = picture.points, picture.scale[:2]
        self.outliers, self.columns = picture.outliers, picture.columns
        rows = (
            [Segment(text, Style.parse(style or "none")) for text, style in row]
            for row in picture.rows()
        )
        self._strips = [self._caption(chart), *map(Strip, rows)]
        self.refresh()

    def _caption(self, chart: RunChart) -> Strip:
        caption, sweep = (
            Text.assemble(" ", one_line(chart.title.removesuffix(": value"), "bold")),
            self._chart,
        )
        for label, (colour, marker) in [*looks_of(chart).items()][: 1 if chart.looks else None]:
            value = "" if isinstance(sweep, SweepChart) else _reading(chart, label)
            name = "" if label == "value" else f" {label}{':' * bool(chart.looks)}"
            caption.append_text(Text.assemble("  ", (marker, colour), one_line(name + value)))
        if isinstance(sweep, SweepChart) and sweep.best:
            caption.append_text(one_line(f"  {BEST} {sweep.note}"))
        values = [y for points in self.points.values() for _, y in points]
        peak = max(filter(math.isfinite, values), default=-math.inf)
        if any(map(math.isnan, values)):
            caption.append("  ✗ NaN or infinite", "red")
        if peak > (10 ** self.limits[1] if chart.view.is_log else self.limits[1]):
            said = f"  ↑ to {wording.number(peak)}"
            caption.append(said * (caption.cell_len + len(said) < self.size.width), "dim")
        caption.truncate(self.size.width - 1, overflow="ellipsis")
        return Strip(caption.render(self.app.console))


def extent_of(series: Iterable[Series]) -> tuple[float, float]:
    ends = [x for each in series for x in each.ends] or [0.0]
    return min(ends), max(ends) if max(ends) > min(ends) else min(ends) + 1


def _as_run(chart: Chart) -> RunChart:
    if isinstance(chart, RunChart):
        return chart
    series = {label: Series.of_points(curve.points) for label, curve in chart.curves.items()}
    view = View(fits_all=True)
    return RunChart(chart.name, chart.title, chart.curves, view, extent_of(series.values()), series)


def _manner(chart: Chart) -> object:
    """What cannot change without the plot's being drawn at once."""
    if not isinstance(chart, RunChart):
        return None
    return chart.view, chart.marks, chart.looks, [each.is_whole for each in chart.series.values()]


def _reading(chart: RunChart, label: str) -> str:
    """At the cursor, or at the end."""
    view, series = chart.view, chart.series[label]
    x = max(series.ends, default=0) if view.cursor is None else view.cursor
    if len(series.between(x, x).broken):
        return " nan"
    if (at := series.nearest(x)) is None:
        return " -"
    near = "" if series.xs[at] == x else "≈"
    value, mean = float(series.ys[at]), series.mean_around(at, view.smoothing)
    said = f" {near}{wording.number(value) if view.cursor is None else scales.figure(value, 5)}"
    return said + f" (mean {wording.number(mean)})" * chart.is_smoothed(label)


def _creeps(drawn: list[Point], now: list[Point], slack: float) -> bool:
    """Whether `now` is a little longer at most, and stays about where `drawn` ended."""
    (first, _), (last, _) = drawn[0], drawn[-1]
    if not 0 <= now[-1][0] - last <= _CREEP * (last - first):
        return False
    lately = [y for _, y in drawn[-_LATELY:]]
    low, high = min(lately) - slack, max(lately) + slack
    return all(low <= y <= high for _, y in takewhile(lambda p: p[0] > last, reversed(now)))
