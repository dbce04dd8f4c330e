"""Many lines of a log as plain text. Apart from `io.text`, which the first frame imports."""

from engines.logs.io.text import plain_line
from engines.patterns import Pattern

_NOT_PLAIN_ASCII = Pattern(rb"[^\t -~]")


def plain_lines(block: bytes) -> str:
    """`plain_line` of each line, at a fraction of the cost."""
    return _NOT_PLAIN_ASCII.rewrite(block, lambda line: plain_line(line).encode()).decode()
