"""A loss or gradient norm that creeps up, too slowly to be a spike.

It goes by a curve's floor, the least value of each stretch: spikes do not move that, and a thinned
curve still has it.
"""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point

_STRETCHES, _LASTS = 16, 3  # that a span is cut into; that a rise has to last for
_SPANS = (1, 1 / 3, 1 / 8, 1 / 16)  # shares of the run, at its end
_FEWEST = 80  # points
_WARM_UP = 0.1  # of the run so far: a gradient often starts small
_LOSS_RISE, _NORM_RISE, _NOISES = 0.02, 2.5, 4  # a share; a factor; in the floor's usual changes


def alerts(charts: Sequence[Chart]) -> list[Alert]:
    curves = {(c.name, label): own.points for c in charts for label, own in c.curves.items()}
    loss, norm = curves.get(("Loss", "train"), []), curves.get(("Grad", "norm"), [])
    found = [_drift("loss", loss, _LOSS_RISE), _drift("gradient norm", norm, None)]
    return [alert for alert in found if alert]


def _drift(name: str, points: list[Point], share: float | None) -> Alert | None:
    for starts, floors in _floors(points):
        before, latest = floors[:-_LASTS], floors[-_LASTS:]
        # Of three stretches, so that one lucky batch does not set it.
        level, at = min((median(before[n : n + 3]), n + 1) for n in range(len(before) - 2))
        changes = [b - a for a, b in pairwise(floors)]
        noise = median(abs(b - a) for a, b in pairwise(changes))  # without the curve's slope
        # Near zero, as a policy's loss is, any change is a large share.
        least = share * max(abs(level), 1) if share else (_NORM_RISE - 1) * level
        margin = max(least, _NOISES * noise)
        is_recovering = latest[-1] < latest[0] - max(2 * noise, (latest[0] - level) / 4)
        has_lasted = min(latest) > level + max(least / 2, _NOISES * noise)
        if margin > 0 and latest[-1] > level + margin and has_lasted and not is_recovering:
            low = max(n for n, floor in enumerate(floors) if floor <= level + margin / 4 or n == at)
            step = round(starts[low])
            said = f"The {name} has drifted up from {level:.3g} to {latest[-1]:.3g}"
            return Alert("drift", f"{said} since iteration {step}", None, step)
    return None


def _floors(points: list[Point]) -> Iterator[tuple[list[float], list[float]]]:
    if len(points) < _FEWEST:
        return
    first, last = points[0][0], points[-1][0]
    first = max(first, _WARM_UP * last)
    for share in _SPANS:
        edges = [last - share * (last - first) * n / _STRETCHES for n in range(_STRETCHES, -1, -1)]
        places = [bisect(points, edge, key=lambda point: point[0]) for edge in edges]
        if places[-1] - places[0] < _FEWEST and len(points) > last - points[0][0]:
            return
        stretches = ([y for _, y in points[a:b] if math.isfinite(y)] for a, b in pairwise(places))
        floors = [min(values) for values in stretches if len(values) > 1]
        if len(floors) == _STRETCHES:
            yield edges, floors
