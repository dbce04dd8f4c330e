"""Regular expressions over whole blocks of a log.

RE2 takes linear time whatever the expression, and passes over lines that do not match at
hundreds of megabytes a second, so that Python sees only those that do.
"""

from collections.abc import Callable, Iterator

import re2  # type: ignore[import-untyped]

from engines.errors import UserError


class Pattern:
    """A match never spans lines. A `str` expression reads UTF-8, and a `bytes` one any bytes."""

    def __init__(self, expression: str | bytes) -> None:
        options = re2.Options()
        options.never_nl = options.never_capture = True
        options.log_errors = False
        if isinstance(expression, bytes):
            options.encoding = re2.Options.Encoding.LATIN1
        else:
            expression = expression.encode()
        try:
            self._compiled = re2.compile(b"(?m)" + expression, options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
            raise UserError(f"bad expression: {reason}") from error

    @property
    def complexity(self) -> int:
        """The most steps that one byte of text can cost."""
        return int(self._compiled.programsize)

    def occurs_in(self, block: bytes) -> bool:
        return self._compiled.search(block) is not None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        return (match.span() for match in self._compiled.finditer(text))

    def lines(self, block: bytes) -> Iterator[tuple[int, int]]:
        """Where each matching line starts and ends, without its newline."""
        at, last = 0, len(block) - block.endswith(b"\n")
        while block and at <= last and (match := self._compiled.search(block, at, last)):
            newline = block.find(b"\n", match.start())
            end = last if newline < 0 else newline
            yield block.rfind(b"\n", 0, match.start()) + 1, end
            at = end + 1

    def line_numbers(self, block: bytes) -> Iterator[int]:
        """Of the matching lines, from 0."""
        number = counted_to = 0
        for start, _ in self.lines(block):
            number += block.count(b"\n", counted_to, start)
            counted_to = start
            yield number

    def rewrite(self, block: bytes, change: Callable[[bytes], bytes]) -> bytes:
        """The block with each matching line changed."""
        parts, done = [], 0
        for start, end in self.lines(block):
            parts += [block[done:start], change(block[start:end])]
            done = end
        return b"".join([*parts, block[done:]])


def escape(text: str) -> str:
    return str(re2.escape(text))
