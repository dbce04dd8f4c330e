"""Follows Python tracebacks, interleaved as ranks print them, to the line with the exception."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from itertools import islice

from engines.logs.io.keywords import Keywords, line_end
from engines.logs.io.text import without_escapes

_OPENING = b"Traceback (most recent call last):"
_OPENINGS = Keywords(_OPENING)
_REACH = 64 << 10  # bytes from its opening within which a traceback must end
_MAX_OPEN = 256  # in one block; when more ranks fail at once, they say the same
_INTRODUCTION = 512  # bytes above an opening, as other ranks' lines may come between
_EXCEPTION = re.compile(rb"(?:\w+\.[\w.]*\w|[A-Z][A-Z\d_]*[a-z]\w*)(?::|\s*$| ranks:)")
# What introduces a traceback that the program goes on after.
_HANDLED = re.compile(
    rb"Exception ignored|--- Logging error ---|found but failed to import|waiting on exit barrier"
)
# What introduces one that ends only a thread, a task or a request.
_ASIDE = re.compile(
    rb"Exception in (?:thread|ASGI application|callback)|Task exception was never retrieved"
    rb"|Exception on /|Error in preprocessing prompt"
)
# Where one begins that an exit handler or a server's handler of requests has caught.
_CATCHER = re.compile(rb"_run_finalizers|/entrypoints/[\w/]*serving\w*\.py|/uvicorn/protocols/")
_WARNING_ABOVE = re.compile(rb"\bWARNING\b[^\n]*\n\Z")
_CLOCK = re.compile(rb"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?")
_RANK = re.compile(rb"\[rank\d{1,9}\]:")
_STRAY = re.compile(rb"\[rank\d{1,9}\]: ?(?=\[rank\d)")  # a prefix that got ahead of its line
_TOP_LEVEL = re.compile(rb"in (?:<module>|_run_module_as_main|_bootstrap)")
_FRAME = b'  File "'
_FRAME_PARTS = re.compile(rb'  File "([^"]{1,500})", line \d+, in (\S{1,100})')
_FRAMES_KEPT = 12
_MESSAGE = re.compile(rb"[A-Za-z]{2} [a-z]{2}|[a-z]: ?$|=[\"']?$")  # as in "It failed: Traceback"
_QUIET = re.compile(rb"\b(?:INFO|DEBUG|WARNING)\b|\b[WI]\d{4} \d")
_LABEL = re.compile(rb" *\d{1,9}: ")
# Another rank's output has run into the exception's line. Code names one only after these words.
_GLUED = re.compile(rb"(?:(?!except|raise|#|[\"'] ?\w*Error).){1,2000}?[a-z]Error: \S")
_BARE_NAME = re.compile(rb"(?:[\w.]{1,200}(?:Error|Exception))+:? *\r?$")
_TORN_WITHIN = 2 << 10  # bytes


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
    frames: list[bytes] = field(default_factory=list)  # the last few
    heading: bytes = b""  # what stood before its opening, if its other lines lack that
    torn_name: bytes = b""  # of the exception, if its message came on a later line

    @property
    def is_top_level(self) -> bool:
        return bool(_TOP_LEVEL.search(self.first_frame))

    @property
    def script(self) -> str:
        """The file that Python was started on, if this traceback ended it."""
        parts = _FRAME_PARTS.match(self.first_frame)
        is_a_file = parts and parts[2] == b"<module>" and not parts[1].startswith(b"<")
        return parts[1].decode(errors="replace") if parts and is_a_file else ""

    @property
    def places(self) -> str:
        found = filter(None, map(_FRAME_PARTS.match, self.frames))
        return " ".join(b":".join(f.groups()).decode(errors="replace") for f in found)

    @property
    def is_of_no_account(self) -> bool:
        is_only_noted = bool(_QUIET.search(self.prefix)) and not self.is_top_level
        return self.is_handled or is_only_noted or b"resource_tracker.py" in self.first_frame

    @property
    def may_be_survived(self) -> bool:
        """One that ends a program starts at its top level; a caught one, where it was caught."""
        was_caught = self.follows_a_warning and not self.is_top_level
        return self.is_in_thread or was_caught or bool(_CATCHER.search(self.first_frame))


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
            prefix = line[: line.index(_OPENING)].rpartition(b"\r")[2].removeprefix(BOM_UTF8)
            prefix = prefix.removesuffix(b"traceback : ")  # as torchrun's summary quotes one
            prefix = _STRAY.sub(b"", prefix)
            is_handled, is_in_thread = bool(_HANDLED.search(above)), bool(_ASIDE.search(above))
            is_warned = bool(_WARNING_ABOVE.search(above) or _QUIET.search(prefix))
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
    if not traceback.first_frame:
        _drop_heading(traceback, block, at, limit)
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
        if len(line) < len(prefix) and (rest_of_it := _rest_of_cut(line, timeless, block, end)):
            at, end, line = rest_of_it
        if line.startswith(prefix) or (
            timeless != prefix and _CLOCK.sub(b"", line[: len(prefix)]) == timeless
        ):
            rest = without_escapes(line[len(prefix) :])  # Python 3.13 colours them
            if traceback.last_frame and b"Error: " in rest and _is_glued(rest):
                found.endings.setdefault(at, traceback)
                return False
            if rest.startswith(_FRAME):
                traceback.frames = [*traceback.frames[1 - _FRAMES_KEPT :], rest]
                traceback.first_frame = traceback.first_frame or rest
                traceback.last_frame, traceback.last_source = rest, b""
            elif rest.startswith(b"    ") and not traceback.last_source:
                traceback.last_source = rest
                found.sources.add(at)
            elif traceback.last_frame and _EXCEPTION.match(rest):
                if _BARE_NAME.match(rest) and (message := _torn_message(prefix, block, end)):
                    found.sources.add(at)
                    traceback.torn_name, at = rest.strip().removesuffix(b":"), message
                found.endings.setdefault(at, traceback)
                return False
        at = end + 1
    traceback.read_to = offset + len(block)
    return traceback.read_to < traceback.deadline


def _drop_heading(traceback: Traceback, block: bytes, at: int, limit: int) -> None:
    """A logger's message, or a progress bar, stands before the opening alone."""
    hit = block.find(_FRAME, at, limit)
    if hit < 0 or traceback.heading:
        return
    shorter = block[max(at, block.rfind(b"\n", at, hit) + 1) : hit]
    whole, kept = _CLOCK.sub(b"", traceback.prefix), _CLOCK.sub(b"", shorter)
    dropped = whole[len(kept) :]
    is_a_message = _MESSAGE.search(dropped) or _CLOCK.search(traceback.prefix, len(shorter))
    is_a_bar = b"%|" in whole and _RANK.findall(whole)[-1:] == _RANK.findall(kept)[-1:]
    if is_a_bar or (whole.startswith(kept) and is_a_message and not _RANK.match(dropped)):
        traceback.heading, traceback.prefix = traceback.prefix, shorter


def _rest_of_cut(
    line: bytes, prefix: bytes, block: bytes, end: int
) -> tuple[int, int, bytes] | None:
    """srun cuts a line where its buffer ends, and labels both parts."""
    line = line.removesuffix(b"\r")
    label = _LABEL.match(line)
    if not label or len(line) <= label.end() or prefix.startswith(line + b" "):
        return None
    if not prefix.startswith(_CLOCK.sub(b"", line)):
        return None
    if (start := block.find(b"\n" + label[0], end, end + _REACH) + 1) == 0:
        return None
    end = line_end(block, start)
    return start, end, line + block[start + label.end() : end]


def _is_glued(rest: bytes) -> bool:
    frame = _FRAME_PARTS.match(rest)
    return not _EXCEPTION.match(rest) and bool(_GLUED.match(rest, frame.start(2) if frame else 0))


def _torn_message(prefix: bytes, block: bytes, end: int) -> int | None:
    """Python writes an exception's name and its message apart, and other ranks get between."""
    start = block.find(b"\n" + prefix + b": ", end, end + _TORN_WITHIN) + 1
    return (
        start
        if start and block[start + len(prefix) : line_end(block, start)].strip(b": \r")
        else None
    )
