"""A log as rows of the screen, read around one position and never as a whole."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from rich.console import Console
from rich.text import Text
from textual.strip import Strip

from engines.logs.io import text
from engines.logs.io.file import Line, LogFile
from engines.logs.view.searching.query import Matcher
from engines.logs.view.selecting.folding import BADGE
from engines.logs.view.selecting.pages import SelectedLines
from engines.masking import Masker

MAX_SHOWN_BYTES = 4096  # of one line
_MASK_MARGIN = 1024  # read past the cut, so that a secret that straddles it is still recognised
# Megatron's line for a step, up to its number, and then what comes before its loss.
_STEP = re.compile(
    r"(.{0,80}? iteration +\d+/ *\d+ \|)(.*?)(?= lm loss:)|.{0,40} tokens per expert at "
)


class Position(NamedTuple):
    offset: int  # where the line starts
    row: int = 0  # within the line, when it wraps


Row = tuple[Position, Strip]
Lines = LogFile | SelectedLines


@dataclass(frozen=True)
class Layout:
    console: Console
    mask: Masker
    width: int
    height: int
    wrap: bool
    indent: int  # columns scrolled past, when not wrapping
    matcher: Matcher | None
    marked: int | None  # the offset of a line to single out

    def rows_from(self, log: Lines, top: Position, count: int) -> list[Row]:
        rows = (row for line in log.lines_from(top.offset) for row in self._rows(line))
        return list(islice((row for row in rows if row[0] >= top), count))

    def rows_before(self, log: Lines, end: Position, count: int) -> list[Row]:
        def backwards() -> Iterator[Row]:
            if end.row:
                above = self.rows_from(log, Position(end.offset), end.row)
                yield from (row for row in reversed(above) if row[0] < end)
            for line in log.lines_before(end.offset):
                yield from reversed(self._rows(line))

        return list(islice(backwards(), count))[::-1]

    def row_of_match(self, log: Lines, offset: int) -> int:
        """Which of a line's rows the first match is on."""
        for line in islice(log.lines_from(offset), 1):
            for row, part in enumerate(self._parts(line)):
                if any(span.style == "reverse" for span in part.spans):
                    return row
        return 0

    def _rows(self, line: Line) -> list[Row]:
        strips = (Strip(part.render(self.console)) for part in self._parts(line))
        return [
            (Position(line.start, row), strip.crop(self.indent, self.indent + self.width))
            for row, strip in enumerate(strips)
        ]

    def _parts(self, line: Line) -> list[Text]:
        styled = self._styled(line)
        if self.wrap and styled.cell_len > self.width:
            is_found = self.matcher and self.matcher.spans(styled.plain)
            is_wanted = is_found or line.start == self.marked or "Error" in styled.plain
            if not is_wanted and (step := _STEP.match(styled.plain)):
                return [_in_one_row(styled, step, self.width)]
            return list(styled.wrap(self.console, self.width, overflow="fold"))
        return [styled]

    def _styled(self, line: Line) -> Text:
        drawn = text.last_drawn(line.content)
        safe = text.coloured(text.decode(drawn[: MAX_SHOWN_BYTES + _MASK_MARGIN]))
        styled = Text.from_ansi(safe) if "\x1b" in safe else Text(safe)
        if (masked := self.mask(styled.plain)) != styled.plain:
            styled = Text(masked)
        if len(drawn) > MAX_SHOWN_BYTES + _MASK_MARGIN:
            styled.right_crop(min(_MASK_MARGIN, len(styled)))
            styled.append(f" … cut from {line.end - line.start:,} bytes", "dim")
        styled.highlight_regex(BADGE, "bold cyan")
        if line.start == self.marked:
            styled.stylize("bold underline")
        for start, end in self.matcher.spans(styled.plain) if self.matcher else ():
            styled.stylize("reverse", start, end)
        styled.expand_tabs(8)
        return styled


def _in_one_row(line: Text, step: re.Match[str], width: int) -> Text:
    """The plots show the rest of a step. Wrapped, steps would push all else off the screen."""
    row = Text.assemble(line[: step.end(1)], " … |", line[step.end() :]) if step[2] else line.copy()
    row.truncate(width, overflow="ellipsis")
    return row
