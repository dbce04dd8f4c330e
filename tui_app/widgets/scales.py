"""Which values a plot shows, and the ticks on its axes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from engines.logs.metrics.history import Series

_FEW = 20  # points, of which none can be called an outlier
_RARE, _RARE_OF_EXTREMES = 0.02, 0.1  # shares of the values, at each end
_REACH = 1.5  # beyond the usual values, in their own spread
_TIMES = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, *(3600 * n for n in (1, 2, 6, 12, 24, 48)))
_DAY = 86_400
_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


class Scale(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]


def usual(series: Series, first: float, last: float, *, is_log: bool) -> tuple[float, float] | None:
    """What lies outside is an outlier, by the stretch from `first` to `last`. None for too few."""
    recent = series.between(first, last)
    if len(recent.ys) < _FEW // 2:
        recent = series.between(-math.inf, last)
        half = len(recent.ys) // 2
        if len(recent.ys) < _FEW:
            return None
        recent = Series(recent.xs[half:], recent.ys[half:], recent.broken)
    values, now = recent.sample(), recent.ys[-5:]
    if is_log:
        values, now = np.log10(values[values > 0]), np.log10(now[now > 0])
    if not (len(values) and len(now)):
        return None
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


def linear(low: float, high: float, rows: int) -> Scale:
    """The tightest around these whose round ticks lie mid-row, equally many rows apart."""
    fewest = 1 + (rows > 4) + (rows > 15)
    choices = [
        (step / apart, apart)
        for step in _round_steps(high - low, rows)
        for apart in range(fewest, max(2, min(rows, 3 * fewest)))
    ]
    for row, apart in sorted(choices, key=lambda choice: (float(f"{choice[0]:.6g}"), choice[1])):
        lowest, highest = round(high / row) - rows + 1, round(low / row)  # of the bottom row
        lowest, centred = max(lowest, 0) if low >= 0 else lowest, (lowest + highest) / 2
        for first in sorted(range(lowest, highest + 1), key=lambda each: abs(each - centred)):
            ticks = [n * row for n in range(first, first + rows) if n % apart == 0]
            if len(ticks) >= min(2, rows):
                return Scale((first - 0.5) * row, (first + rows - 0.5) * row, _labelled(ticks))
    return Scale(low, high, {})


def logarithmic(low: float, high: float, rows: int) -> Scale:
    """Its limits and ticks are logarithms."""
    most = max(2, rows // 2)
    if high - low >= 2:
        steps = [max(1, step) for step in _round_steps(high - low, most)]
        values = [10**power for power in _ticks(low, high, most, steps)]
    else:
        powers = range(math.floor(low), math.ceil(high))
        values = [v for p in powers for n in (1, 2, 5) if low <= math.log10(v := n * 10**p) <= high]
        if len(values) < 2:
            values = _ticks(10**low, 10**high, most, [*_round_steps(10**high - 10**low, most)])
        values = values[:: math.ceil(len(values) / most) or 1]
    return Scale(low, high, {math.log10(value): said for value, said in _labelled(values).items()})


def along(first: float, last: float, columns: int, axis: str) -> Scale:
    """Of steps, tokens or seconds."""
    most = max(2, columns // 9)
    steps = [max(1.0, step) for step in _round_steps(last - first, most)]
    if axis == "time":
        days = (_DAY * step for step in _round_steps((last - first) / _DAY, most) if step > 2)
        steps = [step for step in (*_TIMES, *days) if step >= steps[0]]
    ticks = _ticks(first, last, most, steps)
    if axis == "time":
        labels = {tick: _time(tick) for tick in ticks}
    elif axis == "step" and any(tick % 1000 for tick in ticks):
        labels = {tick: f"{tick:,.0f}" for tick in ticks}
    else:
        labels = _labelled(ticks)
    return Scale(first, last, labels)


def of_settings(names: Sequence[str], columns: int) -> Scale:
    """As many of their names as fit."""
    stride = math.ceil(len(names) * (max(map(len, names), default=0) + 2) / columns) or 1
    return Scale(-0.25, max(1, len(names)) - 0.75, dict([*enumerate(names)][::stride]))


def figure(value: float, digits: int) -> str:
    if value and not 1e-3 <= abs(value) < 1e15:
        mantissa, power = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):.{digits}g}e{int(power)}"
    size, unit = next((each for each in _UNITS if abs(value) >= each[0]), (1, ""))
    return f"{value / size:.{digits}g}{unit}"


def _labelled(ticks: Sequence[float]) -> dict[float, str]:
    return {tick: figure(tick, 9) for tick in ticks}


def _time(seconds: float) -> str:
    """Exactly, since a close zoom on the sixth day has ticks that are seconds apart."""
    parts, left = [], round(seconds)
    for size, unit in ((_DAY, "d"), (3600, "h"), (60, "m"), (1, "s")):
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] * bool(count)
    return "".join(parts) or "0"


def _ticks(low: float, high: float, most: int, steps: Sequence[float]) -> list[float]:
    """The finest round steps that fit, and at least two ticks."""
    ticks: list[float] = []
    for step in steps:
        coarser = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if (ticks and len(coarser) < 2) or 0 < len(ticks) <= most:
            break
        ticks = coarser
    return ticks


def _round_steps(span: float, most: int) -> Iterator[float]:
    power = math.floor(math.log10(span / most))
    return (factor * 10.0**power for factor in (1, 2, 5, 10, 20, 50, 100))
