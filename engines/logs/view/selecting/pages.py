"""The selected lines of a log of any size, worked out a page at a time as they are asked for."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from engines.logs.io import text
from engines.logs.io.file import Bookmark, Line, LogFile
from engines.logs.view.selecting.selection import CONTEXT, Selection

PAGE = 1 << 20  # a line belongs to the page that it starts in
KEPT_BYTES = 8 << 10  # of one line
_CACHE_BYTES = 12 << 20
_LINE_OVERHEAD = 160
_WALK_S = 0.1
_PAGES_PER_WALK = 3  # at least, since the last two may be new each time


@dataclass(frozen=True)
class _Page:
    lines: list[Line]
    priority: int
    log_size: int | None  # for which it holds, or None if the log's growth cannot change it


class Pages:
    """Remembers the pages last used, and those with nothing to show. For one thread at a time."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._recent: dict[int, _Page] = {}
        self._blank: set[int] = set()
        self._end: Bookmark | None = None

    def catch_up(self, log: LogFile) -> None:
        if self._end and not log.still_has(self._end):
            self._recent, self._blank = {}, set()
        self._end = log.bookmark(log.size)

    def knows(self, log: LogFile, number: int) -> bool:
        page = self._recent.get(number)
        return number in self._blank or (page is not None and page.log_size in (None, log.size))

    def lines(self, log: LogFile, number: int) -> list[Line]:
        if number in self._blank:
            return []
        page = self._recent[number] if self.knows(log, number) else self._read(log, number)
        self._recent.pop(number, None)
        if not page.lines and page.log_size is None:
            self._blank.add(number)
            return []
        self._recent[number] = page
        while (
            len(self._recent) > 2 and sum(p.priority for p in self._recent.values()) > _CACHE_BYTES
        ):
            del self._recent[next(iter(self._recent))]
        return page.lines

    def _read(self, log: LogFile, number: int) -> _Page:
        start, block = log.lines_starting_in(number * PAGE, (number + 1) * PAGE)
        lines = [_shortened(line) for line in self.selection.lines(log, start, block)]
        priority = sum(len(line.content) + _LINE_OVERHEAD for line in lines)
        is_final = start + len(block) + CONTEXT <= log.size
        return _Page(lines, priority, None if is_final else log.size)


def _shortened(line: Line) -> Line:
    if len(line.content) <= KEPT_BYTES:
        return line
    return replace(line, content=text.last_drawn(line.content)[:KEPT_BYTES])


class SelectedLines:
    """Walks a log as `LogFile` does, over the selected lines and the `pinned` one.

    A walk that takes too long ends early and sets `stopped_at`. The next one gets further.
    """

    def __init__(self, log: LogFile, pages: Pages, pinned: int | None = None) -> None:
        pages.catch_up(log)
        self._log, self._pages, self._pinned = log, pages, pinned
        self.stopped_at: int | None = None

    def lines_from(self, start: int) -> Iterator[Line]:
        for lines in self._walk(range(start // PAGE, self._log.size // PAGE + 1)):
            yield from (line for line in lines if line.start >= start)

    def lines_before(self, end: int) -> Iterator[Line]:
        for lines in self._walk(range((end - 1) // PAGE, -1, -1)):
            yield from (line for line in reversed(lines) if line.start < end)

    def _walk(self, numbers: Iterable[int]) -> Iterator[list[Line]]:
        deadline, read = time.monotonic() + _WALK_S, 0
        for number in numbers:
            if not self._pages.knows(self._log, number):
                if read >= _PAGES_PER_WALK and time.monotonic() > deadline:
                    self.stopped_at = number * PAGE
                    return
                read += 1
            yield self._with_pinned(self._pages.lines(self._log, number), number)

    def _with_pinned(self, lines: list[Line], number: int) -> list[Line]:
        pinned = self._pinned
        if pinned is None or pinned // PAGE != number or any(x.start == pinned for x in lines):
            return lines
        line = next(self._log.lines_from(pinned), None)
        return sorted([*lines, line], key=lambda x: x.start) if line else lines
