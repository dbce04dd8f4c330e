"""Follows Python tracebacks, interleaved as ranks print them, to the line with the exception."""

import re
from dataclasses import dataclass

from engines.logs.file import lines_holding

_OPENING = b"Traceback (most recent call last):"
_REACH = 64 << 10  # bytes from its opening within which a traceback must end
_MAX_OPEN = 1024  # in one block; when more ranks fail at once, they say the same
_INTRODUCTION = 512  # bytes above an opening, as other ranks' lines may come between
_EXCEPTION = re.compile(rb"(?:\w+\.[\w.]*\w|[A-Z]\w*[a-z]\w*)(?::|\r?$)")
# What introduces a traceback that the program goes on after.
_HANDLED = re.compile(rb"Exception ignored|--- Logging error ---|found but failed to import")


@dataclass
class Traceback:
    prefix: bytes  # such as `[rank3]: `, on each of its lines
    read_to: int
    deadline: int
    is_handled: bool
    last_frame: bytes = b""
    last_source: bytes = b""


class Tracebacks:
    def __init__(self) -> None:
        self._open: list[Traceback] = []
        self._tail = b""

    def endings(self, offset: int, block: bytes) -> dict[int, Traceback]:
        """The tracebacks that end in this block, by where in it their last line starts."""
        ended: dict[int, Traceback] = {}
        self._open = [each for each in self._open if _follow(each, offset, block, ended)]
        for start, line in lines_holding(block, _OPENING)[:_MAX_OPEN]:
            above = self._before(block, start).rpartition(_OPENING)[2]
            after = offset + start + len(line) + 1
            prefix = line[: line.index(_OPENING)].rpartition(b"\r")[2]
            opened = Traceback(prefix, after, after + _REACH, bool(_HANDLED.search(above)))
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
        end = block.find(b"\n", at)
        end = len(block) if end < 0 else end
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
