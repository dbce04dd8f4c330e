"""The lines of a log that were asked for, as plain text with secrets masked."""

from collections.abc import Iterator, Sequence

from engines.logs.io import text
from engines.logs.io.file import LogFile
from engines.logs.view.searching.query import Matcher, Query
from engines.logs.view.selecting.selection import Selection
from engines.masking import Masker


class Excerpt:
    def __init__(self, selection: Selection, queries: Sequence[Query], mask: Masker) -> None:
        """A line must match every query."""
        self._selection, self._mask = selection, mask
        self._matchers = [Matcher(query) for query in queries]

    def of(self, log: LogFile, start: int, block: bytes) -> str:
        """Each line ends with a newline."""
        if self._selection:
            if not all(matcher.may_match(block) for matcher in self._matchers):
                return ""
            lines = self._selection.lines(log, start, block)
            block = b"".join(line.content + b"\n" for line in lines)
        if not self._matchers:
            is_unended = block and not block.endswith(b"\n")
            return self._mask(text.plain_lines(block + b"\n" if is_unended else block))
        first, *others = self._matchers
        found = first.shown(block, self._mask)
        return "".join(f"{line}\n" for line in found if all(m.matches(line) for m in others))

    def last(self, log: LogFile, end: int, count: int) -> Iterator[str]:
        """The last `count` lines before `end`. They are found first, so none need be kept."""
        spans, surplus = [], -count
        for start, block in log.blocks_before(end) if count else ():
            if found := self.of(log, start, block).count("\n"):
                spans.append((start, len(block)))
                surplus += found
            if surplus >= 0:
                break
        for start, length in reversed(spans):
            yield self.of(log, start, log.read(start, length)).split("\n", max(0, surplus))[-1]
            surplus = 0
