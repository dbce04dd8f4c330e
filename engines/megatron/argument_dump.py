"""Finds the list of all its arguments that Megatron prints as it starts."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from engines.logs.io import text
from engines.logs.io.file import open_log
from engines.logs.io.keywords import Keywords, line_at

_OPENING, _ENDING = b"--- arguments ---", b"--- end of arguments ---"
_EDGES = Keywords(_OPENING, _ENDING)
_FIRST_LOOK = 8 << 20
_LONGEST = 4 << 20  # a blend of thousands of data sets is one line of it
# A long name leaves no room for dots.
_ENTRY = re.compile(r"(?<!\S)(?:(\w{1,100}) \.+(?: |$)|(\w{48,100})  )(.*)")
# What another rank printed before this one had ended its line.
_INTRUDER = re.compile(
    r"\[(?:rank\d|default\d|[WE]\d{3,4} )|(?:WARNING|INFO):|/\S{1,300}\.py:\d+: \w+Warning"
)


@dataclass
class Dump:
    line: int  # of its opening
    values: dict[str, str] = field(default_factory=dict)  # as Python prints them, by destination
    is_whole: bool = False


def starts_with_one(path: Path) -> bool:
    with open_log(path) as log:
        _, opening, rest = log.read(0, _FIRST_LOOK).partition(_OPENING)
    return bool(opening and _entries(rest[: 64 << 10]))


def first_in(head: bytes) -> dict[str, str]:
    """The values of the dump in the start of a log, if it has one."""
    return _entries(head.partition(_OPENING)[2].partition(_ENDING)[0][:_LONGEST])


def find(path: Path) -> list[Dump]:
    """The last two at most, of which only the last may be cut short. A requeue prints another."""
    dumps: list[Dump] = []
    lines_before, opened_at = 0, None
    with open_log(path) as log:
        for offset, block in log.blocks(0, finished=True):
            counted_to = 0
            for start in _EDGES.lines(block):
                lines_before += block.count(b"\n", counted_to, start)
                counted_to = start
                if _OPENING in line_at(block, start, _LONGEST):
                    dumps = [*(dump for dump in dumps if dump.is_whole), Dump(lines_before + 1)][
                        -2:
                    ]
                    opened_at = offset + start
                elif opened_at is not None:
                    length = min(offset + start - opened_at, _LONGEST)
                    dumps[-1].values = _entries(log.read(opened_at, length))
                    dumps[-1].is_whole, opened_at = True, None
            lines_before += block.count(b"\n", counted_to)
    return dumps


def _entries(lines: bytes) -> dict[str, str]:
    matches = map(_ENTRY.search, text.plain(text.decode(lines)).split("\n"))
    return {
        match[1] or match[2]: _INTRUDER.split(match[3], maxsplit=1)[0].strip()
        for match in matches
        if match
    }
