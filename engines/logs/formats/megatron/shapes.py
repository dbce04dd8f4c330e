"""Reads thousands of iteration lines at once.

Megatron pads its numbers, so most lines differ from the one before only in their digits. One line
of such a shape is parsed, and the others are read as the rows of a matrix.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engines.logs.formats.megatron import line_parser
from engines.logs.formats.step_table import Alike, Integers, Numbers
from engines.logs.io.keywords import Gaps

Bytes = NDArray[np.uint8]

_FEWEST_LINES = 4  # of one length; fewer are quicker to parse singly
_MOST_TRIES = 12  # shapes of one length
_IN_CACHE = 256 << 10  # bytes; a pass over a piece of this size stays in the processor's cache
_LENGTHS = range(30, 4000)
_EXACT_DIGITS = 15  # a float holds these exactly, as it does the powers of ten below
_POWERS = np.array([float(10**n) for n in range(23)])
_LABEL_OR_DIGITS = re.compile(rb"(\|[^:|]*:)|\d+")
_PLAIN_NUMBER = re.compile(r"(\d+)(?:\.(\d*))?(?:[eE]([-+]?)(\d{1,3}))?")


@dataclass(frozen=True)
class _Number:
    """Where in a line a number's digits are."""

    digits: list[int]
    decimals: int
    exponent: list[int]
    exponent_sign: int
    is_count: bool

    def read(self, lines: Bytes) -> Numbers:
        whole = _integers(lines, self.digits)
        if self.is_count:
            return whole
        if not self.exponent:
            return whole / float(10**self.decimals)
        power: Integers = self.exponent_sign * _integers(lines, self.exponent) - self.decimals
        if np.abs(power).max() >= len(_POWERS):
            return np.array([float(f"{w}e{p}") for w, p in zip(whole, power, strict=True)])
        scale = _POWERS[np.abs(power)]
        values: Numbers = np.where(power < 0, whole / scale, whole * scale)
        return values


@dataclass(frozen=True)
class _Shape:
    lowest: Bytes  # that each byte can be
    highest: Bytes
    numbers: dict[str, _Number | None] | None  # None if such lines have to be parsed singly


def read(block: bytes, is_wanted: Callable[[str], bool]) -> tuple[list[Alike], Gaps, int]:
    """The lines that could be read so, the stretches that are left, and the count of all lines."""
    data = np.frombuffer(block, np.uint8)
    pieces = range(0, len(data) + 1, _IN_CACHE)
    ends = np.concatenate(
        [np.flatnonzero(data[at : at + _IN_CACHE] == ord("\n")) + at for at in pieces]
    )
    starts = np.concatenate([[0], ends[:-1] + 1])[: len(ends)]
    lengths = ends - starts
    last, before_last = data[ends - 1], data[np.maximum(ends - 2, 0)]
    candidates = np.flatnonzero((last == ord("|")) | (before_last == ord("|")))
    found, is_left = [], np.ones(len(ends), np.bool_)
    for length, count in zip(*np.unique(lengths[candidates], return_counts=True), strict=True):
        if count >= _FEWEST_LINES and int(length) in _LENGTHS:
            chosen = candidates[lengths[candidates] == length]
            lines = sliding_window_view(data, int(length))[starts[chosen]]
            for numbers, which, alike in _by_shape(chosen, lines):
                columns = {
                    name: number.read(alike) if number and is_wanted(name) else None
                    for name, number in numbers.items()
                }
                found.append(Alike(starts[which], columns))
                is_left[which] = False
    after = np.concatenate([[0], ends[~is_left] + 1])
    before = np.concatenate([starts[~is_left], [len(block)]])
    is_gap = after < before
    return found, Gaps(after[is_gap].tolist(), before[is_gap].tolist()), len(ends)


def _by_shape(
    which: Integers, lines: Bytes
) -> Iterator[tuple[dict[str, _Number | None], Integers, Bytes]]:
    for _ in range(_MOST_TRIES):
        shape = _shape(_with_digits(lines[0].tobytes(), b"0"))
        varying = (lines.min(axis=0) < shape.lowest) | (lines.max(axis=0) > shape.highest)
        if not varying.any():
            if shape.numbers:
                yield shape.numbers, which, lines
            return
        part = lines[:, varying]
        differs = ((part < shape.lowest[varying]) | (part > shape.highest[varying])).any(axis=1)
        if shape.numbers:
            yield shape.numbers, which[~differs], lines[~differs]
        which, lines = which[differs], lines[differs]


def _with_digits(line: bytes, digit: bytes) -> bytes:
    """Those of a label, such as `mtp_1 loss`, are part of the shape."""
    return _LABEL_OR_DIGITS.sub(lambda match: match[1] or digit * len(match[0]), line)


@lru_cache(maxsize=512)
def _shape(line: bytes) -> _Shape:
    lowest = np.frombuffer(line, np.uint8)
    highest = np.frombuffer(_with_digits(line, b"9"), np.uint8)
    return _Shape(lowest, highest, _numbers(line.decode("latin-1")))


def _numbers(line: str) -> dict[str, _Number | None] | None:
    spans = line_parser.sole_iteration(line)
    if spans is None:
        return None
    numbers: dict[str, _Number | None] = {"iteration": None, "loss": None, "step_s": None}
    for name, span in spans.items():
        if not (match := _PLAIN_NUMBER.fullmatch(line, *span)):
            return None  # such as NaN
        digits = [*range(*match.span(1)), *range(*match.span(2))]
        if len(digits) > _EXACT_DIGITS:
            return None
        numbers["step_s" if name == "step_ms" else name] = _Number(
            digits,
            decimals=len(match[2] or "") + (3 if name == "step_ms" else 0),
            exponent=[*range(*match.span(4))],
            exponent_sign=-1 if match[3] == "-" else 1,
            is_count=name in line_parser.COUNTS and match[0].isdigit(),
        )
    return numbers


def _integers(lines: Bytes, places: list[int]) -> Integers:
    total = lines[:, places[0]].astype(np.int64)
    for place in places[1:]:
        total *= 10
        total += lines[:, place]
    return total - ord("0") * int("1" * len(places))
