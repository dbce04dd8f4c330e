"""What a trace adds up to. The sums cover all of it, in bounded memory."""

from collections import Counter, deque
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from engines.logs.metrics.curve import Curve
from engines.prefetch.events import Dropped, Entry, Event, Firing, Generated, Header, Step

HITS = ("cached", "staged")
MISSES = ("unpredicted", "late", "evicted")
READS = ("read", "demand", "warm")
SPREAD_ABOVE, BUNCHED_BELOW = 0.6, 0.15  # the span of a step's callbacks, over the step
MAX_MODES = 16
MOST_TEXT = 32_000  # characters of a mode's text, the last of which are kept
_RECENT = 1024  # steps that the verdict rests on, and whose late events still find their mode


@dataclass
class Totals:
    """Of one mode."""

    steps: int = 0
    seconds: float = 0
    stalled: float = 0
    reading: float = 0  # seconds in which some read was under way
    bytes_read: int = 0
    bytes_wasted: int = 0
    text: str = ""
    tokens: int = 0
    peak_bytes: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # of events, by kind
    step_ms: Curve = field(default_factory=Curve)
    spreads: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))

    def row(self) -> dict[str, Any]:
        """Times are means for a step. What the trace does not tell is None."""
        counts = self.counts
        needed = sum(counts[kind] for kind in (*HITS, *MISSES))
        knows_stalls = needed or counts["stall"] or counts["compute"]
        spread = median(self.spreads) if self.spreads else None
        return {
            "step_s": _ratio(self.seconds, self.steps),
            "stall_s": _ratio(self.stalled, self.steps) if knows_stalls else None,
            "hit_rate": _ratio(sum(counts[kind] for kind in HITS), needed),
            "steps": self.steps,
            "recall": _ratio(counts["recalled"], needed) if counts["fired"] else None,
            **{kind: counts[kind] if needed else None for kind in (*HITS, *MISSES)},
            "bytes_read": self.bytes_read if self.reading or needed else None,
            "bytes_wasted": self.bytes_wasted if self.bytes_wasted or needed else None,
            "bytes_per_s": _ratio(self.bytes_read, self.reading),
            "spread": spread,
            "verdict": verdict(spread),
            "tokens_per_s": _ratio(self.tokens, self.seconds) or None,
            "peak_gib": self.peak_bytes / 2**30 or None,
            "text": self.text if self.tokens else None,
        }


def verdict(spread: float | None) -> str | None:
    if spread is None:
        return None
    return "spread" if spread > SPREAD_ABOVE else "bunched" if spread < BUNCHED_BELOW else "mixed"


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


class Analysis:
    def __init__(self) -> None:
        self.note = ""
        self.modes: dict[str, Totals] = {}
        self.dropped = 0
        self._step: Step | None = None
        self._mode_of_gen: dict[int, str] = {}
        self._fired: list[float] = []  # the first and last callbacks of the step
        self._busy: list[tuple[float, float]] = []  # the latest stretches of reading, in order
        self._firings: list[Firing] = []  # of the step that is not yet over
        self._layers_fired: set[int] = set()

    def rows(self) -> list[dict[str, Any]]:
        return [{"mode": mode, **totals.row()} for mode, totals in sorted(self.modes.items())]

    def add(self, entry: Entry) -> Step | None:
        """Returns a step that has become known. Raises ValueError past the limit on modes."""
        match entry:
            case Event():
                self._add_event(entry)
            case Step():
                return self._begin(entry)
            case Firing():
                return self._add_firing(entry)
            case Generated():
                totals = self._totals(self._mode_of_gen.get(entry.gen, "prefetch"))
                totals.text = (totals.text + entry.text)[-MOST_TEXT:]
                totals.tokens += entry.tokens
                totals.peak_bytes = max(totals.peak_bytes, entry.peak_bytes)
            case Header():
                self.note = entry.note
            case Dropped():
                self.dropped += entry.events
        return None

    def _totals(self, mode: str) -> Totals:
        if mode not in self.modes:
            if len(self.modes) == MAX_MODES:
                raise ValueError(f"a trace may have {MAX_MODES} modes")
            self.modes[mode] = Totals()
        return self.modes[mode]

    def _begin(self, step: Step) -> Step:
        totals = self._totals(step.mode)
        totals.steps += 1
        totals.seconds += step.end - step.start
        totals.step_ms.add(totals.steps, (step.end - step.start) * 1e3)
        self._step, self._fired = step, []
        self._mode_of_gen[step.gen] = step.mode
        if len(self._mode_of_gen) > _RECENT:
            del self._mode_of_gen[next(iter(self._mode_of_gen))]
        return step

    def _add_event(self, event: Event) -> None:
        mode = self._step.mode if self._step else "prefetch"
        is_from_earlier = self._step is not None and event.start < self._step.start
        totals = self._totals(self._mode_of_gen.get(event.gen, mode) if is_from_earlier else mode)
        match event.kind:
            case "stall":
                totals.stalled += event.end - event.start
            case "wasted":
                totals.bytes_wasted += event.bytes
            case "read" | "demand" | "warm":
                totals.bytes_read += event.bytes
                totals.reading += self._newly_busy(event.start, event.end)
            case "fired":
                self._note_callback(event.start)
            case kind if kind not in (*HITS, *MISSES, "recalled", "compute"):
                return
        totals.counts[event.kind] += 1

    def _newly_busy(self, start: float, end: float) -> float:
        """Reads overlap, and come nearly in the order of their ends."""
        counted = 0.0
        while self._busy and self._busy[-1][1] >= start and self._busy[-1][0] <= end:
            earlier = self._busy.pop()
            counted += earlier[1] - earlier[0]
            start, end = min(start, earlier[0]), max(end, earlier[1])
        self._busy.append((start, end))
        del self._busy[:-64]
        return end - start - counted

    def _note_callback(self, time: float) -> None:
        """From its second callback on, a step has a spread, which each further one widens."""
        step = self._step
        if step is None or not step.start <= time <= step.end or step.start == step.end:
            return
        spreads = self.modes[step.mode].spreads
        if len(self._fired) == 2:
            spreads.pop()
        self._fired = (
            [min(self._fired[0], time), max(self._fired[-1], time)] if self._fired else [time]
        )
        if len(self._fired) == 2:
            spreads.append((self._fired[1] - self._fired[0]) / (step.end - step.start))

    def _add_firing(self, firing: Firing) -> Step | None:
        """hprof marks no steps, and its gen may count steps or callbacks.

        A step lasts from its first callback until the layers start over.
        """
        step, before = None, self._firings
        starts_over = before and firing.gen > before[-1].gen and firing.layer <= before[-1].layer
        if starts_over or firing.layer in self._layers_fired:
            if firing.seconds > before[0].seconds:  # or this is another run, with its own clock
                step = self._begin(
                    Step(before[0].gen, "prefetch", before[0].seconds, firing.seconds)
                )
                for earlier in before:
                    self._note_callback(earlier.seconds)
            self._firings, self._layers_fired = [], set()
        self._totals("prefetch")
        self._firings.append(firing)
        self._layers_fired.add(firing.layer)
        return step
