"""Which values a plot shows, and the ticks on its axes."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from textual_plot import NumericAxisFormatter

from engines.logs.metrics.history import Series
from tui_app import wording
from tui_app.widgets.charts import tokens

_FEW = 20  # points, of which none can be called an outlier
_RARE, _RARE_OF_EXTREMES = 0.02, 0.1  # shares of the values, at each end
_REACH = 1.5  # beyond the usual values, in their own spread
_TIMES = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, *(3600 * n for n in (1, 2, 6, 12, 24, 48)))


def usual(series: Series, first: float, last: float, *, is_log: bool) -> tuple[float, float]:
    """What lies outside is an outlier, judged by the stretch from `first` to `last`."""
    recent = series.between(first, last)
    if len(recent.ys) < _FEW // 2:
        recent = series.between(-math.inf, last)
        half = len(recent.ys) // 2
        if len(recent.ys) < _FEW:
            return -math.inf, math.inf
        recent = Series(recent.xs[half:], recent.ys[half:], recent.broken)
    values, now = recent.sample(), recent.ys[-5:]
    if is_log:
        values, now = np.log10(values[values > 0]), np.log10(now[now > 0])
    if not (len(values) and len(now)):
        return -math.inf, math.inf
    share = _RARE if series.is_whole else _RARE_OF_EXTREMES
    rare = min(max(2, round(share * len(values))), len(values) // 4)
    low, high = map(float, np.sort(values)[[rare, -1 - rare]])
    level = float(np.median(now))  # a run that has just diverged is at its new level
    low, high = min(low, level), max(high, level)
    reach = _REACH * (high - low) or abs(high)
    return low - reach, high + reach


def padded(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values, default=0), max(values, default=0)
    margin = max((high - low) * 0.05, abs(high) * (1e-4 if high > low else 0.01), 1e-12)
    return (low - margin, high + margin) if low or high else (-1, 1)


def _ticks(low: float, high: float, most: int, steps: Sequence[float]) -> list[float]:
    """The finest round steps that fit, and at least two ticks."""
    ticks: list[float] = []
    for step in steps:
        coarser = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if (ticks and len(coarser) < 2) or 0 < len(ticks) <= most:
            break
        ticks = coarser
    return ticks


def _round_steps(span: float, most: int) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(span / most))
    return [unit * factor for factor in (0.5, 1, 2, 5, 10)]


def _apart(ticks: Sequence[float], label: Callable[[float], str]) -> list[str]:
    """With more digits, where a close zoom would make two labels the same."""
    labels = [*map(label, ticks)]
    return labels if len({*labels}) == len(labels) else [f"{tick:.6g}" for tick in ticks]


class Values(NumericAxisFormatter):
    def __init__(self, most: int) -> None:
        self._most = max(2, most)

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        return _ticks(min_, max_, self._most, _round_steps(max_ - min_, self._most))

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return _apart(ticks, wording.number)


class Logarithms(Values):
    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        if max_ - min_ >= 2:
            steps = [max(1, step) for step in _round_steps(max_ - min_, self._most)]
            return _ticks(min_, max_, self._most, steps)
        powers = range(math.floor(min_), math.ceil(max_))
        ticks = [t for p in powers for n in (1, 2, 5) if min_ <= (t := p + math.log10(n)) <= max_]
        if len(ticks) < 2:
            return [math.log10(tick) for tick in super().get_ticks(10**min_, 10**max_)]
        return ticks[:: math.ceil(len(ticks) / self._most)]

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return super().get_labels_for_ticks([float(f"{10**tick:.9g}") for tick in ticks])


class Along(Values):
    """Steps, tokens or seconds."""

    def __init__(self, most: int, axis: str) -> None:
        super().__init__(most)
        self._axis = axis

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        steps = [max(1.0, step) for step in _round_steps(max_ - min_, self._most)]
        if self._axis == "time" and steps[0] < _TIMES[-1]:
            steps = [step for step in _TIMES if step >= steps[0]]
        elif self._axis == "time":
            steps = [86400 * step for step in _round_steps((max_ - min_) / 86400, self._most)]
        return _ticks(min_, max_, self._most, steps)

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        if self._axis == "step":
            return [f"{tick:.0f}" for tick in ticks]
        return _apart(ticks, wording.duration if self._axis == "time" else tokens)


class Settings(NumericAxisFormatter):
    """As many of their names as fit."""

    def __init__(self, names: list[str], width: int) -> None:
        self._names = names
        self._stride = math.ceil(len(names) * (max(map(len, names)) + 2) / max(1, width))

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        return [*range(0, len(self._names), self._stride)]

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [self._names[round(tick)] for tick in ticks]
