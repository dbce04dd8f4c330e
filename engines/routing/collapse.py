"""Whether a layer's routing has collapsed, judged against its own past and its neighbours."""

from dataclasses import dataclass
from statistics import median

from engines.logs.metrics.alerts import Alert
from engines.routing.history import Balance, Measure, Reading

_FIRST_STEPS, _WARM_UP, _LONGEST_WARM_UP = 20, 0.01, 2000  # steps; a share of the run; steps
_FEWEST, _LASTS = 3, 10  # readings that a collapse has to last for
_LONG, _NEIGHBOURS = 40, 4  # readings; layers
_OVER_PAST, _OVER_NEIGHBOURS = 2, 2.5
_VIOLATION, _AUX = 1.5, 0.25  # less than these is no collapse, where far worse is possible
_DEAD, _SATURATED = 0.25, 0.85  # shares of the experts, and of the worst possible
_MOST_ALERTS = 8


@dataclass(frozen=True)
class _Layer:
    """Its figures are excesses: 0 is even."""

    now: float  # the least of its latest readings, so that a passing burst does not count
    level: float
    lasting: float  # what most of a long stretch has been above
    best: float | None  # of its past, after the first steps
    since: int
    latest: int

    @property
    def has_risen(self) -> bool:
        return self.best is not None and self.now >= _OVER_PAST * self.best


def alerts(balance: Balance, top_k: int | None, total_steps: int) -> list[Alert]:
    """The worst first. Counts are the better evidence; without them the auxiliary loss serves."""
    is_counted = bool(balance.max_violation.layers)
    measure = balance.max_violation if is_counted else balance.aux_loss
    unit = None if is_counted else _even_loss(measure)
    judged = {n: _judged(readings, unit) for n, readings in measure.layers.items()}
    layers = {number: layer for number, layer in judged.items() if layer}
    warm_up = min(_LONGEST_WARM_UP, _WARM_UP * total_steps)
    found = []
    for number, layer in sorted(layers.items(), key=lambda pair: -pair[1].now):
        if is_counted:
            experts = len(balance.tokens[number])
            worst = max(experts / (top_k or 2) - 1, 1)
            dead = min(each.value for each in _latest(balance.dead_experts.layers[number]))
            least = min(_VIOLATION, worst / 2)
            is_severe = dead >= _DEAD * experts or layer.now >= _SATURATED * worst
            is_severe |= layer.lasting >= worst / 2
        else:
            least, is_severe = _AUX, layer.now >= 1
        near = sorted(layers.keys() - {number}, key=lambda other: abs(other - number))
        beside = median([layers[other].level for other in near[:_NEIGHBOURS]] or [layer.now])
        stands_out = layer.now >= _OVER_NEIGHBOURS * beside
        signs = sum([stands_out, is_severe, layer.has_risen])
        if layer.now >= least and signs >= (2 if layer.latest > warm_up else 3):
            message = _message(balance, number, layer, beside if near else None, unit)
            found.append(Alert("routing", message, None, layer.since, number))
    return found[:_MOST_ALERTS]


def _latest(readings: list[Reading]) -> list[Reading]:
    return readings[-min(max(len(readings) // 4, _FEWEST), _LASTS) :]


def _levels(values: list[float], count: int) -> list[float]:
    return [median(values[at : at + count]) for at in range(0, len(values) - count + 1, count)]


def _even_loss(measure: Measure) -> float:
    """About 1 in Megatron, but trainers scale it differently."""
    layers = ([each.value for each in readings] for readings in measure.layers.values())
    levels = [min(_levels(values, min(len(values), _FEWEST))) for values in layers]
    return max(median(levels or [1]), 1e-12)


def _judged(readings: list[Reading], unit: float | None) -> _Layer | None:
    count = len(_latest(readings))
    settled = [each for each in readings if each.step > _FIRST_STEPS]
    if len(settled) < count or count < _FEWEST:
        return None
    values = [max(0, each.value / unit - 1) if unit else each.value for each in settled]
    now, best = min(values[-count:]), min(_levels(values[:-count], count), default=None)
    start = len(values) - count
    while start and values[start - 1] > (now + (best or 0)) / 2:
        start -= 1
    lasting = sorted(values[-_LONG:])[_LONG // 4] if len(values) >= _LONG else 0
    return _Layer(
        now, median(values[-count:]), lasting, best, settled[start].step, settled[-1].step
    )


def _message(
    balance: Balance, number: int, layer: _Layer, beside: float | None, unit: float | None
) -> str:
    def figure(excess: float) -> str:
        return f"{(excess + 1) * unit:.3g}" if unit else f"{excess:.2f}"

    said = f"Layer {number}'s routing collapsed at iteration {layer.since}:"
    said += f" {'aux loss' if unit else 'max violation'} {figure(layer.level)}"
    said += f", from {figure(layer.best)}" if layer.best is not None and layer.has_risen else ""
    if dead := int(balance.dead_experts.latest(number) or 0):
        said += f", {dead} of {len(balance.tokens[number])} experts dead"
    return said + (f"; its neighbours have {figure(beside)}" if beside is not None else "")
