"""Stretches and instants of time in lanes, as a trace yields them and a timeline draws them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple


class Span(NamedTuple):
    """In seconds. One that ends where it starts is an instant."""

    start: float
    end: float
    kind: str
    label: str = ""


@dataclass(frozen=True)
class Lane:
    """`spans` may overlap and come in any order. To follow a trace cheaply, pass the same list
    each time and only append to it; what is still going on belongs in `unfinished`.
    """

    name: str
    spans: Sequence[Span]
    unfinished: Sequence[Span] = ()


class Track:
    """Spans, kept so that a question about any stretch of time costs one binary search."""

    def __init__(self) -> None:
        self.spans: list[Span] = []  # by start
        self._starts, self._ends = _Times(), _Times()

    def extend(self, spans: Sequence[Span]) -> None:
        if spans:
            at = bisect_right(self.spans, min(spans))
            self.spans[at:] = sorted([*self.spans[at:], *spans])
            self._starts.extend([span.start for span in spans])
            self._ends.extend([span.end for span in spans])

    def covered(self, until: float) -> float:
        """The sum of the spans' lengths, up to that time."""
        return self._starts.elapsed(until) - self._ends.elapsed(until)

    def started(self, before: float) -> int:
        return bisect_left(self._starts.times, before)

    def at(self, time: float) -> Span | None:
        """The last to start by then, if it is still going."""
        count = bisect_right(self._starts.times, time)
        return self.spans[count - 1] if count and self.spans[count - 1].end > time else None


class _Times:
    def __init__(self) -> None:
        self.times: list[float] = []
        self._sums = [0.0]  # of the first n

    def extend(self, times: list[float]) -> None:
        at = bisect_right(self.times, min(times))
        self.times[at:] = tail = sorted(self.times[at:] + times)
        self._sums[at:] = accumulate(tail, initial=self._sums[at])

    def elapsed(self, now: float) -> float:
        """Summed over the times that have passed."""
        count = bisect_left(self.times, now)
        return count * now - self._sums[count]
