"""Applies a choice of ranks, severity and folding to one block of a log."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import accumulate

from engines.logs.io import text
from engines.logs.io.file import Line, LogFile
from engines.logs.view.selecting import folding, stacks
from engines.logs.view.selecting.ranks import Ranks, prefix_of
from engines.logs.view.selecting.severity import HINTS, Severity, severity_of

CONTEXT = 64 << 10  # bytes read on each side of a block, for the tracebacks that cross its edges


@dataclass(frozen=True)
class Selection:
    ranks: Ranks | None = None
    severity: Severity | None = None  # the least that is shown
    fold: bool = False

    def __bool__(self) -> bool:
        return bool(self.ranks or self.severity or self.fold)

    @property
    def labels(self) -> list[str]:
        severities = {Severity.WARNING: "warnings and errors", Severity.ERROR: "errors"}
        return [
            *([severities[self.severity]] if self.severity else []),
            *([self.ranks.label] if self.ranks else []),
            *(["folded"] if self.fold else []),
        ]

    def lines(self, log: LogFile, start: int, block: bytes) -> list[Line]:
        """Those that are shown, of the whole lines that `block` holds from offset `start`."""
        bare = text.without_escapes(block)
        hint = self.ranks.hint if self.ranks else None
        if not block or (hint and not hint.occurs_in(bare)):
            return []
        is_traced = self.severity or self.fold
        places, prefixes = _places(log, start, block, bare) if is_traced else ({}, [])
        if self.severity:
            marked = set(HINTS[self.severity].line_numbers(bare))
            if not marked and not places:
                return []
        raw = block.removesuffix(b"\n").split(b"\n")
        lines = raw if bare is block else bare.split(b"\n")[: len(raw)]
        numbers: Iterable[int] = range(len(raw))
        if self.severity:
            grave = {n for n in marked if severity_of(lines[n]) >= self.severity}
            numbers = sorted(grave.union(places))
        elif hint:
            numbers = hint.line_numbers(bare)
        if self.ranks:
            numbers = [n for n in numbers if self.ranks.printed(lines[n])]
        shown: dict[int, bytes | None] = dict.fromkeys(numbers)
        if self.fold:
            numbered = ((n, prefixes[n] if prefixes else prefix_of(lines[n])) for n in shown)
            shown = folding.fold(lines, numbered, places, folding.steps_in(bare))
        lengths_before = [0, *accumulate(map(len, raw))]
        end = start + len(block)
        starts = [min(start + length + n, end) for n, length in enumerate(lengths_before)]
        return [Line(starts[n], starts[n + 1], folded or raw[n]) for n, folded in shown.items()]


def _places(
    log: LogFile, start: int, block: bytes, bare: bytes
) -> tuple[dict[int, Hashable], list[re.Match[bytes]]]:
    """Of the block's lines that are part of a traceback. If any are, also each line's prefix."""
    before = text.without_escapes(log.read(max(0, start - CONTEXT), min(start, CONTEXT)))
    if not (stacks.HINT.occurs_in(before) or stacks.HINT.occurs_in(bare)):
        return {}, []
    after = text.without_escapes(log.read(start + len(block), CONTEXT))
    first = before.count(b"\n")
    count = block.count(b"\n", 0, -1) + 1
    prefixes = [*map(prefix_of, (before + bare + after).split(b"\n"))]
    places = stacks.places_in_stacks(prefixes).items()
    inside = {n - first: place for n, place in places if first <= n < first + count}
    return inside, prefixes[first:]
