"""A live chart. Importing this loads numpy, so panes import it only when they draw one."""

import math
from collections.abc import Sequence
from itertools import takewhile

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.events import Mount
from textual.timer import Timer
from textual.widgets import Static
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point, thin
from tui_app import wording
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.text import one_line

# After the first, each curve has a marker of its own, so that colour is not the only signal.
_LOOKS = (
    ("cyan", "─"),
    ("yellow", "●"),
    ("magenta", "◆"),
    ("green", "▲"),
    ("blue", "■"),
    ("bright_red", "○"),
    ("bright_green", "◇"),
    ("bright_magenta", "△"),
)
_LARGEST = 1e30  # beyond this the axis arithmetic overflows; such a value has diverged anyway
_MARKERS_ON_A_CURVE = 12
_BEST = "★"
_CREEP, _LATELY, _CATCH_UP_S = 0.1, 12, 10  # a share of the curve; drawn points; at the latest


class _Axis(NumericAxisFormatter):
    def __init__(self, most: int, *, whole: bool) -> None:
        self._most, self._whole = max(2, most), whole

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        """The finest round steps that fit, and at least two ticks."""
        unit = 10.0 ** math.floor(math.log10((max_ - min_) / self._most))
        ticks: list[float] = []
        for step in (unit * factor for factor in (0.5, 1, 2, 5, 10)):
            step = max(step, 1) if self._whole else step
            coarser = [n * step for n in range(math.ceil(min_ / step), math.floor(max_ / step) + 1)]
            if len(coarser) < 2 or 0 < len(ticks) <= self._most:
                break
            ticks = coarser
        return ticks

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        if self._whole:
            return [f"{tick:.0f}" for tick in ticks]
        return [wording.number(tick) for tick in ticks]


class _Settings(NumericAxisFormatter):
    """As many of their names as fit."""

    def __init__(self, names: list[str], width: int) -> None:
        self._names = names
        self._stride = math.ceil(len(names) * (max(map(len, names)) + 2) / max(1, width))

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        return [*range(0, len(self._names), self._stride)]

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [self._names[round(tick)] for tick in ticks]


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
        self._chart: Chart | None = None
        self._row = 0.0  # the values that one row of cells spans
        self._catching_up: Timer | None = None

    def compose(self) -> ComposeResult:
        yield Static()
        yield _Axes(allow_pan_and_zoom=False)

    def show(self, chart: Chart) -> None:
        """A long curve that has only crept on is drawn later, since drawing is costly."""
        if chart == self._chart:
            return
        self._chart = chart
        if self._has_only_crept_on(chart):
            line, caption = self.query_one(Static), self._caption(chart)
            line.update(caption, layout=line.size.width < caption.cell_len < self.size.width)
            self._catching_up = self._catching_up or self.set_timer(_CATCH_UP_S, self._draw)
        else:
            self._draw()

    def forget(self) -> None:
        """The next chart is of something else."""
        self.points, self._chart = {}, None

    def on_resize(self) -> None:
        self._draw()

    def _has_only_crept_on(self, chart: Chart) -> bool:
        curves = chart.curves
        return (
            curves.keys() == self.points.keys()
            and any(len(curve.points) > 4 * self.size.width for curve in curves.values())
            and all(_creeps(self.points[name], curves[name].points, self._row) for name in curves)
        )

    def _draw(self) -> None:
        if self._catching_up:
            self._catching_up.stop()
            self._catching_up = None
        if self._chart is None or not self.size.area or not self.children:
            return
        width, height = self.size
        self.points = {label: thin(c.points, width) for label, c in self._chart.curves.items()}
        self.query_one(Static).update(self._caption(self._chart))
        axes = self.query_one(_Axes)
        axes.display = width >= 16 and height >= 4
        every = [point for points in self.points.values() for point in points]
        low, high = _padded([y for _, y in every if abs(y) < _LARGEST] or [0.0])
        self._row = (high - low) / height
        first, last = min(x for x, _ in every), max(x for x, _ in every)
        axes.clear()
        sweep = self._chart if isinstance(self._chart, SweepChart) else None
        if sweep:
            axes.set_xlimits(-0.25, len(sweep.settings) - 0.75)
            axes.set_x_formatter(_Settings(sweep.settings, width - axes.margin_left))
        else:
            axes.set_xlimits(first, max(last, first + 1))
            axes.set_x_formatter(_Axis(width // 12, whole=True))
        axes.set_ylimits(low, high)
        axes.set_y_formatter(_Axis((height - 1) // 2, whole=False))
        curves = list(zip(self.points.values(), _LOOKS, strict=False))
        for points, (colour, _) in reversed(curves):  # the first on top
            axes.plot(*_drawable(points), line_style=colour, hires_mode=HiResMode.BRAILLE)
        for index, (points, (colour, marker)) in enumerate(curves):
            xs, ys = _drawable(points)
            if xs and (index or sweep or len(xs) == 1):
                stride = math.ceil(len(xs) / _MARKERS_ON_A_CURVE)
                axes.scatter(xs[::-stride], ys[::-stride], marker if index else "•", colour)
        if broken := [x for x, y in every if not abs(y) < _LARGEST]:
            axes.scatter(broken, [high - (high - low) / 100] * len(broken), "✗", "bold red")
        if sweep and sweep.best:
            axes.scatter([sweep.best[0]], [sweep.best[1]], _BEST, "bold green")

    def _caption(self, chart: Chart) -> Text:
        caption = Text.assemble(one_line(chart.title, "bold"))
        for (label, curve), (colour, marker) in zip(chart.curves.items(), _LOOKS, strict=False):
            _, last = curve.points[-1]
            latest = "" if isinstance(chart, SweepChart) else f" {wording.number(last)}"
            caption.append_text(
                Text.assemble("  ", (marker, colour), one_line(f" {label}{latest}"))
            )
        if isinstance(chart, SweepChart) and chart.best:
            caption.append_text(one_line(f"  {_BEST} {chart.note}"))
        if any(not abs(y) < _LARGEST for points in self.points.values() for _, y in points):
            caption.append("  ✗ NaN or infinite", "red")
        return caption


def _creeps(drawn: list[Point], now: list[Point], slack: float) -> bool:
    """Whether `now` is a little longer at most, and stays about where `drawn` ended."""
    (first, _), (last, _) = drawn[0], drawn[-1]
    if not 0 <= now[-1][0] - last <= _CREEP * (last - first):
        return False
    lately = [y for _, y in drawn[-_LATELY:]]
    low, high = min(lately) - slack, max(lately) + slack
    return all(low <= y <= high for _, y in takewhile(lambda p: p[0] > last, reversed(now)))


def _drawable(points: list[Point]) -> tuple[list[float], list[float]]:
    finite = [point for point in points if abs(point[1]) < _LARGEST]
    return [x for x, _ in finite], [y for _, y in finite]


def _padded(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = max((high - low) * 0.05, abs(high) * 0.01, 1e-12) if low or high else 1
    return low - margin, high + margin
