"""Goes through a log to the nearest line that matches."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError
from engines.logs.io.file import LogFile, open_log
from engines.logs.view.searching.query import Matcher, Query
from engines.logs.view.selecting.pages import PAGE
from engines.logs.view.selecting.selection import Selection
from engines.masking import Masker

_STRIDE = 512 << 10
_OVERLAP = 4 << 10  # of the strides within one long line, as a match may straddle two
_SLOWEST_STRIDE_S = 1


@dataclass(frozen=True)
class Search:
    path: Path
    query: Query
    mask: Masker
    selection: Selection
    start: int  # of a line; going backwards, the search begins above it
    backwards: bool = False
    skips_start: bool = False  # going forwards, it begins below it


@dataclass(frozen=True)
class Found:
    offset: int  # of the line
    went_round: bool  # past one end of the log, to come in from the other


def find(search: Search, progress: Callable[[float], None] = lambda _: None) -> Found | None:
    matcher, backwards = Matcher(search.query), search.backwards
    with open_log(search.path) as log:
        start = min(search.start, log.size)
        if search.skips_start and not backwards:
            # An endless line comes in pieces, of which only the last has a newline.
            ends = (x.end for x in log.lines_from(start) if x.end - x.start > len(x.content))
            start = next(ends, log.size)
        laps = [(start, log.size), (0, start)]
        done = 0
        for lap, (first, last) in enumerate(laps[::-1] if backwards else laps):
            look = _in_selection if search.selection else _in_everything
            began = time.process_time()
            for length, offsets in look(log, search, matcher, first, last):
                if offsets:
                    return Found(log.line_start(offsets[-1 if backwards else 0]), lap > 0)
                if search.query.is_regex and time.process_time() - began > _SLOWEST_STRIDE_S:
                    raise UserError("the expression is too slow: use smaller repeat counts")
                done += length
                progress(min(1, done / log.size))
                began = time.process_time()
    return None


def _in_everything(
    log: LogFile, search: Search, matcher: Matcher, first: int, last: int
) -> Iterator[tuple[int, list[int]]]:
    strides = _backwards if search.backwards else _forwards
    for start, block in strides(log, first, last):
        yield len(block), [start + offset for offset in matcher.offsets(block, search.mask)]


def _in_selection(
    log: LogFile, search: Search, matcher: Matcher, first: int, last: int
) -> Iterator[tuple[int, list[int]]]:
    numbers = range(first // PAGE, (last + PAGE - 1) // PAGE)
    for number in reversed(numbers) if search.backwards else numbers:
        start, block = log.lines_starting_in(number * PAGE, (number + 1) * PAGE)
        matching = {start + offset for offset in matcher.offsets(block, search.mask)}
        shown = search.selection.lines(log, start, block) if matching else []
        yield PAGE, [x.start for x in shown if x.start in matching and first <= x.start < last]


def _forwards(log: LogFile, first: int, last: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines where they fit. Unlike `LogFile.blocks`, never much more than a stride."""
    while last - first > _STRIDE:
        whole = log.whole_lines(first, _STRIDE)
        yield first, whole or log.read(first, _STRIDE)
        first += len(whole) or _STRIDE - _OVERLAP
    if last > first:
        yield first, log.read(first, last - first)


def _backwards(log: LogFile, first: int, last: int) -> Iterator[tuple[int, bytes]]:
    while last - first > _STRIDE:
        start = last - _STRIDE
        begun_earlier = log.read(start, _OVERLAP).find(b"\n") + 1
        yield start + begun_earlier, log.read(start + begun_earlier, _STRIDE - begun_earlier)
        last = start + (begun_earlier or _OVERLAP)
    if last > first:
        yield first, log.read(first, last - first)
