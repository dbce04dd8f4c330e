"""Finds the lines that hold any of many literals, in one pass."""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

_WINDOW = 256 << 10  # bounds the list of hits, even in a line that is nothing but hits


class Gaps(NamedTuple):
    """Runs of whole lines in a block."""

    starts: list[int]
    stops: list[int]


class Keywords:
    """Up to 64 literals are searched for with SIMD, nearly as fast as one."""

    def __init__(self, *literals: bytes) -> None:
        self.literals = literals
        self._overlap = max(map(len, literals))
        self._search = BytesAhoCorasick(
            literals, MatchKind.LeftmostFirst, Implementation.DFA
        ).find_matches_as_indexes

    def are_in(self, text: bytes) -> bool:
        return next(self.lines(text), None) is not None

    def lines(self, block: bytes, start: int = 0, stop: int | None = None) -> Iterator[int]:
        """Where they start. `start` and `stop` are the starts of lines too."""
        view, done = memoryview(block)[:stop], start
        while start < len(view):
            for _, at, _ in self._search(view[start : start + _WINDOW + self._overlap]):
                if (hit := start + at) >= done:
                    yield block.rfind(b"\n", 0, hit) + 1
                    done = line_end(block, hit)
            start = max(done, start + _WINDOW)

    def lines_within(self, block: bytes, gaps: Gaps) -> Iterator[int]:
        """The gaps are joined first, since a search of each would cost more than the copy."""
        pieces = list(map(memoryview(block).__getitem__, map(slice, *gaps)))
        joined_starts = [0, *accumulate(map(len, pieces))]
        for start in self.lines(b"".join(pieces)):
            gap = bisect(joined_starts, start) - 1
            yield gaps.starts[gap] + start - joined_starts[gap]


def line_end(block: bytes, at: int) -> int:
    newline = block.find(b"\n", at)
    return len(block) if newline < 0 else newline


def line_at(block: bytes, start: int, longest: int) -> bytes:
    """Of a longer line the end, since what matters gets glued to the end of a progress bar."""
    end = line_end(block, start)
    return block[max(start, end - longest) : end]
