"""A trace as a lane of steps and a lane for each layer."""

from collections import defaultdict

from engines.prefetch.events import Event, Step
from engines.spans import Lane, Span

MAX_SPANS = 200_000  # past it the older half goes; the sums still cover them
_STEPS, _NO_LAYER = -2, -1
_KINDS = {"compute": "compute", "stall": "stall", "fired": "callback", "wasted": "wasted"}
_KINDS |= {"read": "read", "warm": "read"}  # a read on demand is shown as its stall


class Lanes:
    """Times count from the first that is kept. The lists only grow, until the older half goes."""

    def __init__(self) -> None:
        self.end = 0.0
        self.boundaries: list[float] = []
        self.is_whole = True
        self._origin: float | None = None
        self._spans = defaultdict[int, list[Span]](list)
        self._count = 0

    @property
    def lanes(self) -> list[Lane]:
        names = {_STEPS: "step", _NO_LAYER: "warm"}
        return [Lane(names.get(n, f"L{n}"), spans) for n, spans in sorted(self._spans.items())]

    def add_step(self, step: Step, number: int) -> None:
        """`number` counts the steps of its mode."""
        start = self._add(_STEPS, step.start, step.end, "step", f"{number} {step.mode}")
        if not self.boundaries or start > self.boundaries[-1]:
            self.boundaries.append(start)

    def add_event(self, event: Event) -> None:
        if kind := _KINDS.get(event.kind):
            label = f"e{event.expert}" if event.expert >= 0 else ""
            self._add(event.layer, event.start, event.end, kind, label)

    def _add(self, lane: int, start: float, end: float, kind: str, label: str) -> float:
        if self._count >= MAX_SPANS:
            self._forget_the_older_half()
        if self._origin is None:
            self._origin = start
        span = Span(start - self._origin, end - self._origin, kind, label)
        self._spans[lane].append(span)
        self._count, self.end = self._count + 1, max(self.end, span.end)
        return span.start

    def _forget_the_older_half(self) -> None:
        starts = sorted(span.start for spans in self._spans.values() for span in spans)
        cut = starts[len(starts) // 2]
        for lane, spans in self._spans.items():
            kept = (span for span in spans if span.start > cut)
            self._spans[lane] = [Span(s.start - cut, s.end - cut, s.kind, s.label) for s in kept]
        self.boundaries = [time - cut for time in self.boundaries if time > cut]
        self._origin, self.end = (self._origin or 0) + cut, self.end - cut
        self._count, self.is_whole = sum(map(len, self._spans.values())), False
