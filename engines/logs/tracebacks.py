"""Follows Python tracebacks, interleaved as ranks print them, to the line with the exception."""

import re
from dataclasses import dataclass
from itertools import islice

from engines.logs.needles import Needles, line_end

_OPENING = b"Traceback (most recent call last):"
_OPENINGS = Needles(_OPENING)
_REACH = 64 << 10  # bytes from its opening within which a traceback must end
_MAX_OPEN = 256  # in one block; when more ranks fail at once, they say the same
_INTRODUCTION = 512  # bytes above an opening, as other ranks' lines may come between
_EXCEPTION = re.compile(rb"(?:\w+\.[\w.]*\w|[A-Z][A-Z\d_]*[a-z]\w*)(?::|\r?$| ranks:)")
# What introduces a traceback that the program goes on after.
_HANDLED = re.compile(rb"Exception ignored|--- Logging error ---|found but failed to import")


@dataclass
class Traceback:
    prefix: bytes  # such as `[rank3]: `, on each of its lines
    read_to: int
    deadline: int
    is_handled: bool
    is_in_thread: bool
    last_frame: bytes = b""
    last_source: bytes = b""


class Tracebacks:
    def __init__(self) -> None:
        self._open: list[Traceback] = []
        self._tail = b""

    @property
    def is_within_one(self) -> bool:
        return bool(self._open)

    def endings(self, offset: int, block: bytes, since: int) -> dict[int, Traceback]:
        """The tracebacks that end in `block[since:]`, by where their last line starts."""
        ended: dict[int, Traceback] = {}
        carried = [] if since else self._open
        self._open = [each for each in carried if _follow(each, offset, block, ended)]
        for start in islice(_OPENINGS.lines(block, since), _MAX_OPEN):
            line = block[start : line_end(block, start)]
            above = self._before(block, start).rpartition(_OPENING)[2]
            after = offset + start + len(line) + 1
            prefix = line[: line.index(_OPENING)].rpartition(b"\r")[2]
            is_handled, is_in_thread = bool(_HANDLED.search(above)), b"Exception in thread" in above
            opened = Traceback(prefix, after, after + _REACH, is_handled, is_in_thread)
            if _follow(opened, offset, block, ended):
                self._open.append(opened)
        self._tail = self._before(block, len(block))
        return ended

    def _before(self, block: bytes, at: int) -> bytes:
        return (self._tail + block[max(0, at - _INTRODUCTION) : at])[-_INTRODUCTION:]


def _follow(traceback: Traceback, offset: int, block: bytes, ended: dict[int, Traceback]) -> bool:
    """Returns whether the traceback goes on past the block."""
    at, limit = traceback.read_to - offset, min(len(block), traceback.deadline - offset)
    while at < limit:
        end = line_end(block, at)
        if block.startswith(traceback.prefix, at):
            rest = block[at + len(traceback.prefix) : end]
            if rest.startswith(b'  File "'):
                traceback.last_frame, traceback.last_source = rest, b""
            elif rest.startswith(b"    "):
                traceback.last_source = traceback.last_source or rest
            elif traceback.last_frame and _EXCEPTION.match(rest):
                ended.setdefault(at, traceback)
                return False
        at = end + 1
    traceback.read_to = offset + len(block)
    return traceback.read_to < traceback.deadline
