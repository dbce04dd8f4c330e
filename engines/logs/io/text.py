"""Turns a log's bytes into text that is safe to put on a terminal."""

import re

from engines.patterns import Pattern

_ESCAPE = re.compile(
    r"(?P<colour>\x1b\[[0-9;]{0,64}m)"
    r"|\x1b\[[0-?]*[ -/]*[@-~]"  # cursor movement and modes
    r"|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)"  # titles, the clipboard, device strings
    r"|\x1b[ -/]*[0-~]"
)
# Control characters, and those that reorder or break the text around them.
_UNPRINTABLE = re.compile(
    r"(?!\x1b\[[0-9;]{0,64}m)"
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPE_IN_A_LINE = re.compile(
    rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_NOT_PLAIN_ASCII = Pattern(rb"[^\t -~]")


def last_drawn(line: bytes) -> bytes:
    """What remains of a line once a progress bar has redrawn it with carriage returns."""
    if b"\r" not in line:
        return line
    # A bar often ends on a bare erase or cursor movement, so look a few drawings back.
    for drawing in reversed(line.rstrip(b"\r").rsplit(b"\r", 8)[-8:]):
        if len(drawing) > 64 or plain(decode(drawing)).strip():
            return drawing
    return b""


def decode(raw: bytes) -> str:
    return raw.decode("utf-8-sig", errors="replace")


def with_plain_spaces(text: str) -> str:
    """A log that was pasted from a page or a chat has no-break spaces."""
    return text if text.isascii() else _ODD_SPACE.sub(" ", text)


def coloured(text: str) -> str:
    """Keep colour codes, and nothing else that a terminal would act on."""
    return _UNPRINTABLE.sub("", _ESCAPE.sub(lambda match: match["colour"] or "", text))


def strip_escapes(text: str) -> str:
    return _ESCAPE.sub("", text)


def without_escapes(block: bytes) -> bytes:
    """The same lines, in which a colour code can neither split a match nor make one."""
    return _ESCAPE_IN_A_LINE.sub(b"", block) if b"\x1b" in block else block


def plain(text: str) -> str:
    return _UNPRINTABLE.sub("", strip_escapes(text))


def plain_line(line: bytes) -> str:
    return plain(decode(last_drawn(line)))


def plain_lines(block: bytes) -> str:
    """`plain_line` of each line, at a fraction of the cost."""
    return _NOT_PLAIN_ASCII.rewrite(block, lambda line: plain_line(line).encode()).decode()
