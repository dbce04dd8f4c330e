"""Draws a chart's curves, axes and marks at a given size. Importing this loads numpy."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from engines.logs.metrics.curve import Point
from tui_app.widgets import scales
from tui_app.widgets.canvas import ACROSS, DOWN, Canvas, Cell, Dot
from tui_app.widgets.charts import LOOKS, Look, RunChart, SweepChart, View
from tui_app.widgets.text import one_line

BEST = "★"
_MARKERS_ON_A_CURVE, _MARKERS = 8, 36
_RAW, _AXIS = "#767676", "dim"
_LABELS = 6  # columns, unless a label needs more
_STANDS_OUT = 0.25  # of the scale, beyond the noise
_FAR = 50  # dots beyond an edge, up to which a line keeps its slope


class Picture:
    def __init__(self, chart: RunChart, width: int, height: int, sweep: SweepChart | None = None):
        self._chart, self._sweep, self._height = chart, sweep, height
        view, (first, last) = chart.view, chart.extent
        columns, rows = max(1, width - _LABELS - 2), max(1, height - 2 * (height > 3))
        self.points = {n: s.outline(first, last, columns) for n, s in chart.series.items()}
        self.outliers: list[float] = []  # the x of each spike or NaN that is marked at an edge
        raw = {name: _scaled(points, view) for name, points in self.points.items()}
        lines, backdrop = self._lines(raw, columns)
        limits = _limits(chart, lines if chart.looks and view.smoothing > 1 else raw)
        self.scale = (scales.logarithmic if view.is_log else scales.linear)(*limits, rows)
        self._margin = max([_LABELS, *map(len, self.scale.ticks.values())])
        self.columns = max(1, width - self._margin - 2)
        if sweep:
            self._along = scales.of_settings(sweep.settings, self.columns)
        else:
            self._along = scales.along(first, last, self.columns, view.axis)
        self._canvas = Canvas(self.columns, rows)
        for points in backdrop:
            self._canvas.line([*map(self._dot, points)], _RAW, is_backdrop=True)
        self._draw_curves(lines)
        self._draw_edges(raw)
        if view.cursor is not None and first <= view.cursor <= last:
            self._canvas.rule(self._column(view.cursor), "┊", "bold")

    def rows(self) -> Iterator[list[Cell]]:
        labels = {self._dot((0, y))[1] // DOWN: said for y, said in self.scale.ticks.items()}
        for row in range(self._canvas.rows):
            axis = f"{labels.get(row, ''):>{self._margin}}{'┤' if row in labels else '│'}"
            yield [(axis, _AXIS), *self._canvas.row(row)]
        if self._canvas.rows < self._height:
            yield from self._foot()

    def stretch_at(self, cell: int) -> tuple[float, float]:
        """What lies in that column of the screen."""
        (first, last), column = self._chart.extent, max(0, cell - self._margin - 1)
        width = (last - first) / self.columns
        return first + column * width, first + (column + 1) * width

    def _lines(
        self, raw: dict[str, list[Point]], columns: int
    ) -> tuple[dict[str, list[Point]], list[list[Point]]]:
        """Each curve's line, and the raw values behind those that are a mean or a median."""
        chart, view = self._chart, self._chart.view
        lines, backdrop = dict(raw), list[list[Point]]()
        for name, series in chart.series.items():
            band = [_scaled(line, view) for line in series.band(*chart.extent, columns)]
            if chart.is_smoothed(name):
                lines[name] = _scaled(series.smoothed(*chart.extent, columns, view.smoothing), view)
            elif band:
                lines[name] = band[1]
            if lines[name] is not raw[name] and name == next(iter(raw)):
                backdrop = [*map(list, zip(*band[::2], strict=True))] or [raw[name]]
        return lines, backdrop

    def _dot(self, point: Point) -> Dot:
        (left, right, _), (low, high, _) = self._along, self.scale
        width, height = self.columns * ACROSS, self._canvas.rows * DOWN
        x, y = (point[0] - left) / (right - left), (high - point[1]) / (high - low)
        down = min(max(y * height, -_FAR), height + _FAR)
        return min(max(int(x * width), 0), width - 1), math.floor(down)

    def _column(self, x: float) -> int:
        return self._dot((x, 0))[0] // ACROSS

    def _put(self, point: Point, marker: str, style: str) -> None:
        x, y = self._dot(point)
        self._canvas.put(x // ACROSS, y // DOWN, marker, style)

    def _draw_curves(self, lines: dict[str, list[Point]]) -> None:
        """The first on top."""
        looks = looks_of(self._chart)
        markers = max(2, min(_MARKERS_ON_A_CURVE, _MARKERS // max(1, len(looks))))
        for index, (name, (colour, marker)) in reversed([*enumerate(looks.items())]):
            self._canvas.line([*map(self._dot, lines[name])], colour)
            points = [p for p in lines[name] if self.scale.low <= p[1] <= self.scale.high]
            if points and (marker != LOOKS[0].marker or self._sweep or len(lines[name]) == 1):
                stride = 1 if self._sweep else math.ceil(len(points) / markers)
                # Each in columns of its own, since runs' curves lie close together.
                for point in points[-1 - index * stride // len(looks) :: -stride]:
                    self._put(point, marker.replace("─", "•"), f"bold {colour}")
        if self._sweep and self._sweep.best:
            self._put(self._sweep.best, BEST, "bold green")

    def _draw_edges(self, raw: dict[str, list[Point]]) -> None:
        low, high, _ = self.scale
        for name, look in reversed(looks_of(self._chart).items()):
            self._draw_edge(raw[name], high, 0, "↑▴", look)
            upside_down = [(x, -y) for x, y in raw[name]]
            self._draw_edge(upside_down, -low, self._canvas.rows - 1, "↓▾", look)
        for x, y in (point for points in self.points.values() for point in points):
            if math.isnan(y):
                self._canvas.put(self._column(x), 0, "✗", "bold red")
                self.outliers.append(x)

    def _draw_edge(
        self, points: list[Point], edge: float, row: int, signs: str, look: Look
    ) -> None:
        """A stretch beyond the edge has a lesser sign, so that a spike within it still shows."""
        if not any(y > edge for _, y in points):
            return
        by_column: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for x, y in points:
            by_column[self._column(x)].append((y, x))
        floors = [-math.inf, *(min(own)[0] for own in by_column.values()), -math.inf]
        margin = _STANDS_OUT * (self.scale.high - self.scale.low)
        noise = median(max(own)[0] - min(own)[0] for own in by_column.values())
        was_beyond = False
        for at, (column, own) in enumerate(by_column.items(), 1):
            top, x = max(own)
            # A curve that only falls or rises is nowhere above all of the column on its high side.
            is_a_peak = top > max(floors[at - 1], floors[at + 1]) + noise + margin
            if top > edge and (is_a_peak or not was_beyond):
                self._canvas.put(column, row, signs[0], f"bold {look.colour}")
                self.outliers.append(x)
            elif top > edge:
                self._canvas.put(column, row, signs[1], look.colour)
            was_beyond = top > edge

    def _foot(self) -> Iterator[list[Cell]]:
        """The axis with the marks on it, and its labels."""
        axis, labels = [("─", _AXIS)] * self.columns, ""
        width = self._margin + 1 + self.columns
        for x, name in self._along.ticks.items():
            label, column = one_line(name), self._column(x)
            start = min(self._margin + 1 + column - label.cell_len // 2, width - label.cell_len)
            if (gap := start - one_line(labels).cell_len) > 0:
                labels += " " * gap + label.plain
                axis[column] = "┬", _AXIS
        for x, look, _ in self._chart.marks:
            if self._along.low <= x <= self._along.high:
                axis[self._column(x)] = look.marker, look.colour
        yield [("└".rjust(self._margin + 1), _AXIS), *axis]
        yield [(labels, _AXIS)]


def looks_of(chart: RunChart) -> dict[str, Look]:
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
    view, (first, last) = chart.view, chart.extent
    since, usual = first if view.window else (first + last) / 2, {}
    for name, series in chart.series.items():
        if not view.fits_all and max(series.ends, default=first) >= since:
            usual[name] = scales.usual(series, since, last, is_log=view.is_log)
    is_judged, inside = any(usual.values()), list[float]()
    for name, points in drawn.items():
        if bounds := usual.get(name):
            inside += [y for _, y in points if bounds[0] <= y <= bounds[1]]
        else:  # a validation at step 0, or a run that crashed early, must not flatten the rest
            inside += [y for x, y in points if x >= since or not is_judged]
    return scales.padded([*filter(math.isfinite, inside)])
