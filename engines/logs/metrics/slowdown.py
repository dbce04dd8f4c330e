"""Tells when steps have become slower, and stayed so."""

from collections.abc import Iterable
from statistics import median

from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point

_LASTING, _FEWEST_BEFORE, _RECENT = 12, 10, 400  # logged steps
_SLOWER, _LEAST_LOST_S = 1.25, 3


def slowdown(charts: Iterable[Chart], offset: int | None) -> Alert | None:
    curves = {
        chart.name: next(iter(chart.curves.values())).points for chart in charts if chart.curves
    }
    times, rates = curves.get("Step", []), curves.get("Throughput", [])
    # Further back only extremes are kept, among which just a large change shows.
    said = _change(times[-_RECENT:], rates[-_RECENT:]) or _change(times, rates)
    return Alert("slowdown", said, offset) if said else None


def _change(times: list[Point], rates: list[Point]) -> str | None:
    if len(times) < _LASTING + _FEWEST_BEFORE:
        return None
    now = sorted(seconds for _, seconds in times[-_LASTING:])
    # It began after the last step that is nearer to any earlier pace than to this one.
    bar = median(now) / _SLOWER**0.5
    if now[1] < bar:
        return None
    start = len(times) - _LASTING
    while start > 2 and median(seconds for _, seconds in times[start - 3 : start]) >= bar:
        start -= 1
    start -= times[start - 1][1] >= bar
    before = sorted(seconds for _, seconds in times[:start])
    if len(before) < _FEWEST_BEFORE or not (usual := median(before)):
        return None
    step, slow = int(times[start][0]), median(seconds for _, seconds in times[start:])
    is_clear = min(slow, median(now)) >= _SLOWER * usual and now[1] > before[len(before) * 3 // 4]
    if not is_clear or (slow - usual) * (times[-1][0] - step) < _LEAST_LOST_S:
        return None
    earlier, later = (
        [y for x, y in rates if (x >= step) == is_later] for is_later in (False, True)
    )
    if earlier and later and median(later) * _SLOWER**0.5 > median(earlier):
        return None  # the batch has grown
    said = f"Steps take {slow / usual:.1f} times as long since iteration {step}"
    return f"{said}: {slow:.3g} s, from {usual:.3g} s"
