"""Follows a trace file as it grows."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.logs.io.file import Bookmark, LogFile, open_log
from engines.prefetch import events
from engines.prefetch.analysis import Analysis
from engines.prefetch.events import Entry, Event, Firing
from engines.prefetch.lanes import Lanes

_HEADER = re.compile(rb'\s*(?:\[\s*)?\{[^\n]*"%s"' % events.HEADER_KEY.encode())
_FIRING = re.compile(rb'\s*(?:\[\s*)?\[(?:[-+.\deE\s"]+,){2}[-+.\deE\s"]+[],]')
_LOOKED_AT = 2048


def is_one(path: Path) -> bool:
    """By its first line or, in case that is the bad one, by the two after it."""
    with suppress(UserError), open_log(path) as file:
        lines = file.read(0, _LOOKED_AT).removeprefix(BOM_UTF8).splitlines()
        lines = [line for line in lines if _content(line)]
        starts = [b"\n".join(lines[number:]) for number in range(3)]
        first, second, third = map(_FIRING.match, starts)
        return bool(first or (second and third) or any(map(_HEADER.match, starts[:2])))
    return False


def _content(line: bytes) -> str:
    text = line.removeprefix(BOM_UTF8).decode(errors="replace").strip()
    return "" if text.startswith("#") else text


def entries(path: Path) -> Iterator[Entry]:
    """All of them, one at a time. Raises UserError at a bad line."""
    lines = _Lines(path)
    with open_log(path) as file:
        for block in _blocks(file, 0):
            yield from lines.entries(block)


class TraceFile:
    _place: Bookmark | None
    _problem: UserError | None

    def __init__(self, path: Path) -> None:
        self.path = path
        self._start_over()

    def read_whole(self) -> Analysis:
        self.advance()
        return self.analysis

    def advance(self, limit: int | None = None) -> bool:
        """Read on, by about `limit` bytes. Returns whether there is more to read.

        Raises UserError at a bad line, and keeps what came before it.
        """
        with open_log(self.path) as file:
            if self._place and not file.still_has(self._place):
                self._start_over()
            if self._problem:
                raise self._problem
            began = offset = self._place.offset if self._place else 0
            for block in _blocks(file, began):
                offset += len(block)
                self._place = file.bookmark(offset)
                try:
                    self._feed(block)
                except UserError as error:
                    self._problem = error
                    raise
                if limit is not None and offset - began >= limit:
                    return offset < file.size
        return False

    def _start_over(self) -> None:
        self.analysis, self.lanes = Analysis(), Lanes()
        self._lines = _Lines(self.path)
        self._place = self._problem = None

    def _feed(self, block: bytes) -> None:
        for entry in self._lines.entries(block):
            try:
                if step := self.analysis.add(entry):
                    self.lanes.add_step(step, self.analysis.modes[step.mode].steps)
            except ValueError as error:
                raise self._lines.error(error) from None
            event = entry.event if isinstance(entry, Firing) else entry
            if isinstance(event, Event):
                self.lanes.add_event(event)


class _Lines:
    def __init__(self, path: Path) -> None:
        self._path, self._number = path, 0

    def entries(self, block: bytes) -> Iterator[Entry]:
        """hprof's firings come sorted, whichever way they were saved."""
        firings = []
        for line in block.splitlines():
            self._number += 1
            text = _content(line)
            try:
                for entry in events.parse(text) if text else ():
                    if isinstance(entry, Firing):
                        firings.append(entry)
                    else:
                        yield entry
            except ValueError as error:
                yield from sorted(firings)
                raise self.error(error) from None
        yield from sorted(firings)

    def error(self, cause: ValueError) -> UserError:
        return UserError(f"{self._path}:{self._number}: {cause}")


def _blocks(file: LogFile, start: int) -> Iterator[bytes]:
    """A last line with no line break is left out while a bracket is open: more may come."""
    held = b""
    for offset, block in file.blocks(start, finished=True):
        if offset + len(block) < file.size or block.endswith(b"\n"):
            yield from filter(None, [held])
            held = block
        elif sum(map(block.count, b"[{")) == sum(map(block.count, b"]}")):
            held += block  # to be sorted with the lines before it
    yield from filter(None, [held])
