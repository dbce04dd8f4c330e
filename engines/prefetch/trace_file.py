"""Follows a trace file as it grows."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.logs.file import Bookmark, open_log
from engines.prefetch import events
from engines.prefetch.analysis import Analysis
from engines.prefetch.events import Entry, Event, Firing, Step

MAX_KEPT = 100_000  # events for the timeline; the sums cover the older ones too
DRAWN = frozenset(["compute", "stall", "fired", "read", "demand", "warm", "wasted"])
_NUMBER = rb"\s*[-+.\deE]+\s*"
_FIRST_LINE = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"%s"|(?:\[\s*)?\[%s,%s,%s[],])'
    % (events.HEADER_KEY.encode(), _NUMBER, _NUMBER, _NUMBER)
)


def starts_like_one(content: bytes) -> bool:
    return bool(_FIRST_LINE.match(content[:512]))


def is_one(path: Path) -> bool:
    with suppress(UserError), open_log(path) as file:
        return starts_like_one(file.read(0, 512))
    return False


class TraceFile:
    def __init__(self, path: Path, *, most_kept: int | None = MAX_KEPT) -> None:
        self.path, self._most_kept = path, most_kept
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
                raise UserError(self._problem)
            began = self._place.offset if self._place else 0
            for start, block in file.blocks(began, finished=True):
                if start + len(block) == file.size and not _is_whole(block):
                    return False
                self._place = file.bookmark(start + len(block))
                self._feed(block)
                if limit is not None and self._place.offset - began >= limit:
                    return self._place.offset < file.size
        return False

    def _start_over(self) -> None:
        self.analysis = Analysis()
        self.events = deque[Event](maxlen=self._most_kept)
        self.steps = deque[Step](maxlen=self._most_kept)
        self._place: Bookmark | None = None
        self._lines, self._problem = 0, ""

    def _feed(self, block: bytes) -> None:
        try:
            for entry in self._entries(block):
                if step := self.analysis.add(entry):
                    self.steps.append(step)
                if isinstance(entry, Firing):
                    time = entry.seconds
                    self.events.append(Event("fired", entry.gen, entry.layer, -1, time, time, 0))
                elif isinstance(entry, Event) and (entry.kind in DRAWN or not self._most_kept):
                    self.events.append(entry)
        except ValueError as error:
            self._problem = f"{self.path}:{self._lines}: {error}"
            raise UserError(self._problem) from None

    def _entries(self, block: bytes) -> Iterator[Entry]:
        for line in block.splitlines():
            self._lines += 1
            if text := line.decode("utf-8-sig", "replace").strip():
                yield from events.parse(text)


def _is_whole(last: bytes) -> bool:
    """A last line without its line break may still be being written."""
    return last.endswith((b"\n", b"\r")) or last.count(b"[") + last.count(b"{") == last.count(
        b"]"
    ) + last.count(b"}")
