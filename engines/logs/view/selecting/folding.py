"""Folds a line that many ranks printed into the first of them, with a count."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from engines.logs.io import text
from engines.logs.view.selecting.ranks import Ranks, prefix_of, ranks_of
from engines.patterns import Pattern

BADGE = re.compile(r"^\[\d+x(?: ranks? [\d,…-]+)?\]")

_RANKS_REACH = 1000  # lines, from one rank's copy to the next one's
_REPEATS_REACH = 40  # the same, for copies that no prefix tells apart
_MOST_RANGES = 8
_COMPARED = 16 << 10  # bytes; a longer line is never folded
# What differs between copies: the time with glog's pid after it, the date, and who is speaking.
_PARTICULARS = re.compile(
    rb"\d(?:\d:\d\d:\d\d(?:[.,]\d+)?(?: +\d+(?= \S+:\d+\]))?|\d{3}[-/]\d\d[-/]\d\d)"
    rb"|(?:pid|PID)(?:=|: | )\d+|host(?:name)?(?:=| *: )[\w.-]+|, node [\w.-]+,|Rank \d+[\],]"
)
_NCCL_ORIGIN = re.compile(rb"[\w.-]+:\d+:\d+ \[\d+\]")  # host, pid, thread and GPU
_SUMMARY_FIELD = re.compile(rb"  (?:time|host|rank|exitcode|error_file|traceback) *: ")
_WORD = re.compile(rb"[A-Za-z]{2}")
_STEP = Pattern(rb" iteration +\d+/")


@dataclass(slots=True)
class _Group:
    first: int
    last: int
    count: int = 0
    ranks: list[int] = field(default_factory=list)


def fold(
    lines: Sequence[bytes],
    prefixes: Iterable[tuple[int, re.Match[bytes]]],
    places: Mapping[int, Hashable],
    steps: set[int],
) -> dict[int, bytes | None]:
    """Of the lines that have `prefixes`, those that remain, each with a badge if it has copies.

    `places` keeps each traceback whole, and `steps` are the lines that report a training step.
    """
    groups: list[_Group] = []
    by_text: dict[Hashable, list[_Group]] = defaultdict(list)
    copies_printed: dict[Hashable, int] = defaultdict(int)
    out_of_reach: dict[Hashable, int] = defaultdict(int)  # how many of the first groups are
    essence = cache(_essence)
    later_steps, last_step = sorted(steps, reverse=True), -1
    for number, prefix in prefixes:
        while later_steps and later_steps[-1] < number:
            last_step = later_steps.pop()
        line = prefix.string
        said = line[prefix.end() :]
        if (compared := essence(said)) is None:
            groups.append(_Group(number, number, 1))
            continue
        key = (places.get(number), compared)
        alike, printer = by_text[key], (key, prefix[0])
        # A rank's nth copy goes with the other ranks' nth.
        turn = max(copies_printed[printer], out_of_reach[key])
        while turn < len(alike) and number - alike[turn].last > _RANKS_REACH:
            out_of_reach[key] += turn == out_of_reach[key]
            turn += 1
        if turn == len(alike):
            # Without a prefix of its own, a repeat may be the next process's copy.
            is_shared = not (prefix["rank"] or prefix["local"] or prefix["process"])
            reach = _RANKS_REACH if number in places else _REPEATS_REACH
            is_near = bool(alike) and alike[-1].last >= max(last_step + 1, number - reach)
            if is_shared and is_near and (number in places or _WORD.search(said)):
                turn -= 1
            else:
                alike.append(_Group(number, number))
                groups.append(alike[-1])
        group = alike[turn]
        group.last, group.count = number, group.count + 1
        group.ranks += ranks_of(line, prefix)
        copies_printed[printer] = turn + 1
    return {g.first: _badged(g, lines[g.first]) if g.count > 1 else None for g in groups}


def steps_in(block: bytes) -> set[int]:
    return set(_STEP.line_numbers(block))


def _essence(said: bytes) -> bytes | None:
    """None for a line that never folds. torchrun's summary is there to tell processes apart."""
    if len(said) > _COMPARED or _SUMMARY_FIELD.match(said):
        return None
    origin = _NCCL_ORIGIN.match(said)
    return _PARTICULARS.sub(b"\0", said[origin.end() :] if origin else said)


def _badged(group: _Group, line: bytes) -> bytes:
    ranges = Ranks.of(group.ranks).ranges
    who = f" {Ranks(ranges[:_MOST_RANGES]).label}" if ranges else ""
    more = ",…" if len(ranges) > _MOST_RANGES else ""
    said = text.last_drawn(line[prefix_of(line).end() :])
    return f"[{group.count}x{who}{more}] ".encode() + said
