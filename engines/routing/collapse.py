"""Whether a layer's routing has collapsed, judged against its own past and its neighbours.

There are three signs: a figure has risen, it stands out, and it is severe. A collapse takes two.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from engines.logs.metrics.alerts import Alert
from engines.routing.history import Balance, Measure, Reading

_FIRST_STEPS, _FIRST_VERDICT = 20, 40  # steps
_UNSETTLED = 200  # steps in which all layers may be uneven
_WARM_UP, _LONGEST_WARM_UP = 0.01, 2000  # a share of the run; steps
_FEWEST, _LASTS = 3, 10  # readings that a collapse has to last for
_LONG, _NEIGHBOURS = 40, 4  # readings; layers
_OVER_PAST, _OVER_NEIGHBOURS, _RECOVERING = 2, 2.5, 0.85  # factors
_VIOLATION, _AUX = 1.5, 0.25  # less than these is no collapse, where far worse is possible
_DEAD, _LONG_DEAD = 0.25, 0.1  # shares of the experts
_SATURATED = 0.85  # of the worst possible
_MOST_ALERTS = 8


@dataclass(frozen=True)
class _Layer:
    """One figure of it, as an excess: 0 is even."""

    now: float  # the least of its latest readings, so that a passing burst does not count
    level: float
    before: float  # its level just before those readings
    lasting: float  # what most of a long stretch has been above
    best: float | None  # of its past, after the first steps
    beside: float | None  # its neighbours' level
    since: int
    latest: int

    @property
    def has_risen(self) -> bool:
        return self.best is not None and self.now >= _OVER_PAST * self.best

    def has_collapsed(self, is_severe: bool, worst: float, warm_up: float) -> bool:
        # With few experts the worst possible is not far above what is usual.
        stands_out = self.beside is not None and (
            self.now >= _OVER_NEIGHBOURS * self.beside
            or self.now >= _SATURATED * worst >= 1.5 * self.beside
        )
        if self.latest < _FIRST_VERDICT:
            return False
        if self.latest <= warm_up:
            return stands_out and is_severe and self.has_risen
        if self.latest <= _UNSETTLED:
            is_recovering = self.level < _RECOVERING * self.before
            return stands_out and (is_severe or self.has_risen) and not is_recovering
        return sum([stands_out, is_severe, self.has_risen]) >= 2


def alerts(balance: Balance, top_k: int | None, total_steps: int) -> list[Alert]:
    """The worst first. Counts are the better evidence; without them the auxiliary loss serves."""
    warm_up = min(_LONGEST_WARM_UP, _WARM_UP * total_steps)
    if balance.max_violation.layers:
        found = _by_counts(balance, top_k or 2, warm_up)
    else:
        found = _by_loss(balance.aux_loss, warm_up)
    return [*found][:_MOST_ALERTS]


def _by_counts(balance: Balance, top_k: int, warm_up: float) -> Iterator[Alert]:
    deaths = _layers(balance.dead_experts)
    for number, layer in _layers(balance.max_violation).items():
        experts, dead = len(balance.tokens[number]), deaths[number]
        worst, has_many_dead = max(experts / top_k - 1, 1), dead.now >= _DEAD * experts
        is_severe = has_many_dead or layer.now >= _SATURATED * worst
        is_severe |= layer.lasting >= worst / 2 or dead.lasting >= _LONG_DEAD * experts
        said = f"{balance.tokens[number].count(0)} of {experts} experts dead"
        is_uneven = layer.now >= min(_VIOLATION, worst / 2)
        if is_uneven and layer.has_collapsed(is_severe, worst, warm_up):
            yield _alert(number, layer, "max violation", also=said * (0 in balance.tokens[number]))
        # The others may share the dead experts' tokens so evenly that none is overloaded.
        elif has_many_dead and dead.has_collapsed(True, math.inf, warm_up):
            beside = "" if dead.beside is None else f"; its neighbours have {dead.beside:.0f}"
            yield Alert("routing", _opening(number, dead) + said + beside, None, dead.since, number)


def _by_loss(losses: Measure, warm_up: float) -> Iterator[Alert]:
    unit = _even_loss(losses)
    for number, layer in _layers(losses, unit).items():
        if layer.now >= _AUX and layer.has_collapsed(layer.now >= 1, math.inf, warm_up):
            yield _alert(number, layer, "aux loss", unit=unit)


def _levels(values: list[float], count: int) -> list[float]:
    return [median(values[at : at + count]) for at in range(0, len(values) - count + 1, count)]


def _even_loss(measure: Measure) -> float:
    """About 1 in Megatron, but trainers scale it differently."""
    layers = ([each.value for each in readings] for readings in measure.layers.values())
    levels = [min(_levels(values, min(len(values), _FEWEST))) for values in layers]
    return max(median(levels or [1]), 1e-12)


def _layers(measure: Measure, unit: float | None = None) -> dict[int, _Layer]:
    """Those that have enough readings, the worst first."""
    known = {}
    for number, readings in measure.layers.items():
        count = min(max(len(readings) // 4, _FEWEST), _LASTS)
        settled = [each for each in readings if each.step > _FIRST_STEPS]
        if unit:
            settled = [Reading(step, max(0, value / unit - 1)) for step, value in settled]
        if len(settled) >= count:
            known[number] = settled, count
    levels = {n: median(value for _, value in own[-count:]) for n, (own, count) in known.items()}
    layers = {}
    for number, (readings, count) in known.items():
        near = sorted(known.keys() - {number}, key=lambda other: abs(other - number))
        beside = median(levels[other] for other in near[:_NEIGHBOURS]) if near else None
        layers[number] = _judged(readings, count, beside)
    return dict(sorted(layers.items(), key=lambda pair: -pair[1].now))


def _judged(readings: list[Reading], count: int, beside: float | None) -> _Layer:
    values = [each.value for each in readings]
    latest, past = values[-count:], values[:-count]
    now, best, start = min(latest), min(_levels(past, count), default=None), len(past)
    while start and values[start - 1] > (now + (best or 0)) / 2:
        start -= 1
    return _Layer(
        now=now,
        level=median(latest),
        before=median(past[-count:] or latest[:1]),
        lasting=_lasting(values[-_LONG:]),
        best=best,
        beside=beside,
        since=readings[start].step,
        latest=readings[-1].step,
    )


def _lasting(values: list[float]) -> float:
    """A figure that is falling counts for less, as the layer may be on its way to even."""
    if len(values) < _LONG:
        return 0
    quarter = _LONG // 4
    is_falling = median(values[-quarter:]) < _RECOVERING * median(values[:quarter])
    return sorted(values)[quarter] * (2 / 3 if is_falling else 1)


def _opening(number: int, layer: _Layer) -> str:
    return f"Layer {number}'s routing collapsed at iteration {layer.since}: "


def _alert(number: int, layer: _Layer, name: str, *, unit: float = 0, also: str = "") -> Alert:
    def figure(excess: float) -> str:
        return f"{(excess + 1) * unit:.3g}" if unit else f"{excess:.2f}"

    said = f"{_opening(number, layer)}{name} {figure(layer.level)}"
    said += f", up from {figure(layer.best)}" if layer.best is not None and layer.has_risen else ""
    said += f", {also}" * bool(also)
    said += "" if layer.beside is None else f"; its neighbours have {figure(layer.beside)}"
    return Alert("routing", said, None, layer.since, number)
