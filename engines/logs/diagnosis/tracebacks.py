"""Follows Python tracebacks, interleaved as ranks print them, to the line with the exception."""

import re
from dataclasses import dataclass, field
from itertools import islice

from engines.logs.io.keywords import Keywords, line_end
from engines.logs.io.text import without_escapes

_OPENING = b"Traceback (most recent call last):"
_OPENINGS = Keywords(_OPENING)
_REACH = 64 << 10  # bytes from its opening within which a traceback must end
_MAX_OPEN = 256  # in one block; when more ranks fail at once, they say the same
_INTRODUCTION = 512  # bytes above an opening, as other ranks' lines may come between
_EXCEPTION = re.compile(rb"(?:\w+\.[\w.]*\w|[A-Z][A-Z\d_]*[a-z]\w*)(?::|\r?$| ranks:)")
# What introduces a traceback that the program goes on after.
_HANDLED = re.compile(
    rb"Exception ignored|--- Logging error ---|found but failed to import|waiting on exit barrier"
)
_WARNING_ABOVE = re.compile(rb"\bWARNING\b[^\n]*\n\Z")
_CLOCK = re.compile(rb"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?")
_RANK = re.compile(rb"\[rank\d{1,9}\]:")
_STRAY = re.compile(rb"\[rank\d{1,9}\]: ?(?=\[rank\d)")  # a prefix that got ahead of its line
_TOP_LEVEL = re.compile(rb"in (?:<module>|_run_module_as_main|_bootstrap)")


@dataclass
class Traceback:
    prefix: bytes  # such as `[rank3]: `, on each of its lines
    read_to: int
    deadline: int
    is_handled: bool
    is_in_thread: bool
    follows_a_warning: bool
    first_frame: bytes = b""
    last_frame: bytes = b""
    last_source: bytes = b""

    @property
    def may_be_survived(self) -> bool:
        """One that ends a program starts at its top level; a caught one, where it was caught."""
        was_caught = self.follows_a_warning and not _TOP_LEVEL.search(self.first_frame)
        return self.is_in_thread or was_caught or b"_run_finalizers" in self.first_frame


@dataclass
class Found:
    """Lines of a block, by where they start."""

    endings: dict[int, Traceback] = field(default_factory=dict)
    sources: set[int] = field(default_factory=set)  # code, which may quote any error


class Tracebacks:
    def __init__(self) -> None:
        self._open: list[Traceback] = []
        self._tail = b""

    @property
    def is_within_one(self) -> bool:
        return bool(self._open)

    def follow(self, offset: int, block: bytes, since: int) -> Found:
        """Looks at `block[since:]`."""
        found = Found()
        carried = [] if since else self._open
        self._open = [each for each in carried if _follow(each, offset, block, found)]
        for start in islice(_OPENINGS.lines(block, since), _MAX_OPEN):
            line = block[start : line_end(block, start)]
            above = self._before(block, start).rpartition(_OPENING)[2]
            after = offset + start + len(line) + 1
            prefix = line[: line.index(_OPENING)].rpartition(b"\r")[2]
            prefix = prefix.removesuffix(b"traceback : ")  # as torchrun's summary quotes one
            prefix = _STRAY.sub(b"", prefix)
            is_handled, is_in_thread = bool(_HANDLED.search(above)), b"Exception in thread" in above
            is_warned = bool(_WARNING_ABOVE.search(above))
            opened = Traceback(prefix, after, after + _REACH, is_handled, is_in_thread, is_warned)
            if _follow(opened, offset, block, found):
                self._open.append(opened)
        self._tail = self._before(block, len(block))
        return found

    def _before(self, block: bytes, at: int) -> bytes:
        return (self._tail + block[max(0, at - _INTRODUCTION) : at])[-_INTRODUCTION:]


def _follow(traceback: Traceback, offset: int, block: bytes, found: Found) -> bool:
    """Returns whether the traceback goes on past the block."""
    at, limit = traceback.read_to - offset, min(len(block), traceback.deadline - offset)
    prefix = traceback.prefix
    timeless = _CLOCK.sub(b"", prefix)  # a prefix that tells the time differs from line to line
    own = _RANK.search(prefix)
    mark = own[0] if own else max(_CLOCK.split(prefix), key=len)  # which each of its lines holds
    while at < limit:
        # Among thousands of ranks, nearly every line is another's.
        if (hit := block.find(mark, at, limit + len(prefix))) < 0:
            break
        at, end = max(at, block.rfind(b"\n", at, hit) + 1), line_end(block, hit)
        line = _STRAY.sub(b"", block[at:end]) if own else block[at:end]
        if line.startswith(prefix) or (
            timeless != prefix and _CLOCK.sub(b"", line[: len(prefix)]) == timeless
        ):
            rest = without_escapes(line[len(prefix) :])  # Python 3.13 colours them
            if rest.startswith(b'  File "'):
                traceback.first_frame = traceback.first_frame or rest
                traceback.last_frame, traceback.last_source = rest, b""
            elif rest.startswith(b"    ") and not traceback.last_source:
                traceback.last_source = rest
                found.sources.add(at)
            elif traceback.last_frame and _EXCEPTION.match(rest):
                found.endings.setdefault(at, traceback)
                return False
        at = end + 1
    traceback.read_to = offset + len(block)
    return traceback.read_to < traceback.deadline
