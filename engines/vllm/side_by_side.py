"""Several sweeps, point by point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engines.vllm import results
from engines.vllm.results import Result

Sweeps = Mapping[str, Sequence[Result]]  # by label


@dataclass(frozen=True)
class Line:
    point: Result  # with no model or TP, if those are what is being compared
    each: list[Result | None]

    def change(self, rate: str) -> float | None:
        """From the first sweep to the last, as a fraction."""
        first, last = (each.rate(rate) if each else None for each in (self.each[0], self.each[-1]))
        return last / first - 1 if first and last is not None else None


def lines(sweeps: Sweeps) -> list[Line]:
    """Sweeps of one model each are matched by their sizes alone, as for TP 4 against TP 8."""
    models = [{result.place[:2] for result in sweep} for sweep in sweeps.values()]
    by_size = all(len(own) == 1 for own in models) and len(set().union(*models)) > 1

    def place(result: Result) -> tuple[Any, ...]:
        return (None, None, *result.place[2:]) if by_size else result.place

    by_place = [{place(result): result for result in sweep} for sweep in sweeps.values()]
    places = dict.fromkeys(place for sweep in by_place for place in sweep)
    return [Line(Result(*each), [sweep.get(each) for sweep in by_place]) for each in places]


def rows(sweeps: Sweeps) -> list[dict[str, Any]]:
    """For a spreadsheet, with the points that failed."""
    names = (*results.PLACE, *results.RATES, "state", "cause")
    return [
        {"sweep": label, **{name: getattr(result, name) for name in names}}
        for label, sweep in sweeps.items()
        for result in sweep
    ]
