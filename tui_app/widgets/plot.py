"""A live chart. Importing this loads numpy, so panes import it only when they draw one."""

import math
from collections.abc import Iterable
from itertools import takewhile

import numpy as np
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.events import Mount
from textual.timer import Timer
from textual.widgets import Static
from textual_plot import HiResMode, PlotWidget

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point
from engines.logs.metrics.history import Series
from tui_app import wording
from tui_app.widgets import scales
from tui_app.widgets.charts import LOOKS, Look, RunChart, SweepChart, View
from tui_app.widgets.text import one_line

_MARKERS_ON_A_CURVE, _MARKERS = 12, 36
_BEST, _ABOVE, _BELOW = "★", "↑", "↓"
_RAW = "grey42"  # of the values around a median or a mean
_MARGINS = 10  # columns of the frame and its labels
_CREEP, _LATELY, _CATCH_UP_S = 0.1, 12, 10  # a share of the curve; drawn points; at the latest


class _Axes(PlotWidget, can_focus=False, inherit_bindings=False):
    DEFAULT_CSS = """
    _Axes { layer: plot; }
    _Axes > .plot--axis { color: $foreground 25%; }
    _Axes > .plot--tick { color: $text-muted; text-style: none; }
    """

    def _on_mount(self, event: Mount) -> None:
        if self.children:
            self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 8
        else:  # it was removed while it was being composed, which PlotWidget does not expect
            event.prevent_default()

    def _update_margin_sizes(self) -> None:
        if self.children:
            super()._update_margin_sizes()


class Plot(Vertical):
    DEFAULT_CSS = """
    Plot { layers: plot legend caption; }
    Plot > Static {
        layer: caption;  /* over the frame's top edge, which saves a row */
        width: auto; max-width: 100%; height: 1; padding: 0 1;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.points: dict[str, list[Point]] = {}  # as drawn, by curve
        self.limits = (0.0, 1.0)  # of the scale; on a log scale, their logarithms
        self.outliers: list[float] = []  # the x of what is marked at an edge
        self._chart: Chart | None = None
        self._catching_up: Timer | None = None

    @property
    def columns(self) -> int:
        return max(1, self.size.width - _MARGINS)

    @property
    def _is_whole(self) -> bool:
        """Its parts come and go one by one."""
        return len(self.children) == 2

    def compose(self) -> ComposeResult:
        yield Static()
        yield _Axes(allow_pan_and_zoom=False)

    def show(self, chart: Chart) -> None:
        """A long curve that has only crept on is drawn later, since drawing is costly."""
        if chart == self._chart:
            return
        before, self._chart = self._chart, chart
        if not self._is_whole:
            return
        if before and _manner(before) == _manner(chart) and self._has_only_crept_on(chart):
            line, caption = self.query_one(Static), self._caption(_as_run(chart))
            line.update(caption, layout=line.size.width < caption.cell_len < self.size.width)
            self._catching_up = self._catching_up or self.set_timer(_CATCH_UP_S, self._draw)
        else:
            self._draw()

    def forget(self) -> None:
        """The next chart is of something else."""
        self.points, self._chart = {}, None

    def on_resize(self) -> None:
        self._draw()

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
        if self._chart is None or not self.size.area or not self._is_whole:
            return
        (width, height), chart = self.size, _as_run(self._chart)
        view, (first, last) = chart.view, chart.extent
        self.points = {n: s.outline(first, last, self.columns) for n, s in chart.series.items()}
        raw = {name: _scaled(points, view) for name, points in self.points.items()}
        lines, under = dict(raw), list[list[Point]]()
        for name, series in chart.series.items():
            band = [_scaled(line, view) for line in series.band(first, last, self.columns)]
            if view.smoothing > 1 and len(series.xs) > view.smoothing:
                lines[name] = _scaled(
                    series.smoothed(first, last, self.columns, view.smoothing), view
                )
            elif band:
                lines[name] = band[1]
            if lines[name] is not raw[name] and not (chart.looks and name != next(iter(raw))):
                under += band[::2] or [raw[name]]
        self.limits = _limits(chart, lines if chart.looks and view.smoothing > 1 else raw)
        axes = self.query_one(_Axes)
        axes.display = width >= 16 and height >= 4
        axes.clear()
        self._draw_axes(axes, chart)
        if view.cursor is not None and first <= view.cursor <= last:
            axes.scatter([view.cursor] * height, np.linspace(*self._edges, height), "┊", "bold")
        for points in under:
            axes.plot(*self._clamped(points), line_style=_RAW, hires_mode=HiResMode.BRAILLE)
        self._draw_curves(axes, chart, lines)
        self._draw_edges(axes, chart, raw)
        self.query_one(Static).update(self._caption(chart))

    @property
    def _edges(self) -> tuple[float, float]:
        low, high = self.limits
        return low + (high - low) / 200, high - (high - low) / 200

    def _clamped(self, points: list[Point]) -> tuple[list[float], list[float]]:
        bottom, top = self._edges
        return [x for x, _ in points], [min(max(y, bottom), top) for _, y in points]

    def _draw_axes(self, axes: _Axes, chart: RunChart) -> None:
        (width, height), (first, last) = self.size, chart.extent
        if isinstance(sweep := self._chart, SweepChart):
            axes.set_xlimits(-0.25, len(sweep.settings) - 0.75)
            axes.set_x_formatter(scales.Settings(sweep.settings, width - axes.margin_left))
        else:  # a point just at the right limit would fall on the frame
            axes.set_xlimits(first, last + (last - first) / (4 * width))
            axes.set_x_formatter(scales.Along(width // 12, chart.view.axis))
        axes.set_ylimits(*self.limits)
        ticks = scales.Logarithms if chart.view.is_log else scales.Values
        axes.set_y_formatter(ticks((height - 1) // 2))

    def _draw_curves(self, axes: _Axes, chart: RunChart, lines: dict[str, list[Point]]) -> None:
        is_sweep = isinstance(self._chart, SweepChart)
        curves = [(self._clamped(lines[name]), look) for name, look in _looks(chart).items()]
        for points, look in reversed(curves):  # the first on top
            axes.plot(*points, line_style=look.colour, hires_mode=HiResMode.BRAILLE)
        markers = max(2, min(_MARKERS_ON_A_CURVE, _MARKERS // max(1, len(curves))))
        for index, ((xs, ys), (colour, marker)) in reversed([*enumerate(curves)]):
            if xs and (marker != LOOKS[0].marker or is_sweep or len(xs) == 1):
                stride = 1 if is_sweep else math.ceil(len(xs) / markers)
                # Each in columns of its own, since runs' curves lie close together.
                places = slice(-1 - index * stride // len(curves), None, -stride)
                axes.scatter(xs[places], ys[places], marker.replace("─", "•"), f"bold {colour}")
        if isinstance(self._chart, SweepChart) and (best := self._chart.best):
            axes.scatter([best[0]], [best[1]], _BEST, "bold green")

    def _draw_edges(self, axes: _Axes, chart: RunChart, drawn: dict[str, list[Point]]) -> None:
        (low, high), (bottom, top), (first, last) = self.limits, self._edges, chart.extent

        def mark(xs: list[float], y: float, marker: str, style: str) -> None:
            if xs:
                axes.scatter(xs, [y] * len(xs), marker, style)

        for look in dict.fromkeys(each.look for each in chart.marks):
            xs = [each.x for each in chart.marks if each.look == look and first <= each.x <= last]
            spaced = {round((x - first) / (last - first) * self.columns): x for x in xs}
            mark([*spaced.values()], bottom, look.marker, look.colour)
        self.outliers = []
        for name, look in _looks(chart).items():
            above = [x for x, y in drawn[name] if y > high]
            below = [x for x, y in drawn[name] if y < low]
            mark(above, top, _ABOVE, f"bold {look.colour}")
            mark(below, bottom, _BELOW, f"bold {look.colour}")
            self.outliers += above + below
        broken = [x for points in self.points.values() for x, y in points if math.isnan(y)]
        mark(broken, top, "✗", "bold red")
        self.outliers += broken

    def _caption(self, chart: RunChart) -> Text:
        caption, sweep = Text.assemble(one_line(chart.title, "bold")), self._chart
        for label, (colour, marker) in [*_looks(chart).items()][: 1 if chart.looks else None]:
            value = "" if isinstance(sweep, SweepChart) else _reading(chart, chart.series[label])
            name = "" if label == "value" else f" {label}"
            caption.append_text(Text.assemble("  ", (marker, colour), one_line(name + value)))
        if isinstance(sweep, SweepChart) and sweep.best:
            caption.append_text(one_line(f"  {_BEST} {sweep.note}"))
        values = [y for points in self.points.values() for _, y in points]
        peak = max(filter(math.isfinite, values), default=-math.inf)
        if peak > (10 ** self.limits[1] if chart.view.is_log else self.limits[1]):
            caption.append(f"  {_ABOVE} to {wording.number(peak)}", "dim")
        if any(map(math.isnan, values)):
            caption.append("  ✗ NaN or infinite", "red")
        return caption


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


def _looks(chart: RunChart) -> dict[str, Look]:
    if chart.looks:
        return {label: chart.looks[label] for label in chart.series}
    return dict(zip(chart.series, LOOKS, strict=False))


def _scaled(points: list[Point], view: View) -> list[Point]:
    finite = [(x, y) for x, y in points if not math.isnan(y)]
    return (
        [(x, math.log10(y) if y > 0 else -math.inf) for x, y in finite] if view.is_log else finite
    )


def _limits(chart: RunChart, drawn: dict[str, list[Point]]) -> tuple[float, float]:
    """Of a whole run, its later half sets them."""
    view, (first, last), inside = chart.view, chart.extent, list[float]()
    since = first if view.window else (first + last) / 2
    for name, points in drawn.items():
        low, high = -math.inf, math.inf
        if not view.fits_all:
            low, high = scales.usual(chart.series[name], since, last, is_log=view.is_log)
        inside += [y for _, y in points if low <= y <= high and math.isfinite(y)]
    return scales.padded(inside)


def _reading(chart: RunChart, series: Series) -> str:
    """At the cursor, or at the end."""
    view, ends = chart.view, series.ends
    x = max(ends, default=0) if view.cursor is None else view.cursor
    if len(series.between(x, x).broken):
        return " nan"
    if (at := series.nearest(x)) is None:
        return " -"
    near = "" if series.xs[at] == x else "≈"
    mean = series.mean_around(at, view.smoothing)
    said = f" {near}{wording.number(float(series.ys[at]))}"
    return said + f" (mean {wording.number(mean)})" * (view.smoothing > 1)


def _creeps(drawn: list[Point], now: list[Point], slack: float) -> bool:
    """Whether `now` is a little longer at most, and stays about where `drawn` ended."""
    (first, _), (last, _) = drawn[0], drawn[-1]
    if not 0 <= now[-1][0] - last <= _CREEP * (last - first):
        return False
    lately = [y for _, y in drawn[-_LATELY:]]
    low, high = min(lately) - slack, max(lately) + slack
    return all(low <= y <= high for _, y in takewhile(lambda p: p[0] > last, reversed(now)))
