"""Lines of a log by byte offset. Uses plain reads: a mapped file that is truncated kills us."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError, explained
from engines.logs.io import unpacking

MAX_LINE = 8 << 20  # a longer line is taken in pieces
_FIRST_LOOK = 4 << 10
_BLOCK = 1 << 20
_SAMPLE = 256

# Until it has once freed a buffer this large, glibc hands each block's memory back to the kernel
# and has it zeroed anew for the next, which triples the cost of reading.
bytes(8 * _BLOCK)


@dataclass(frozen=True, slots=True)
class Line:
    start: int
    end: int  # where the next line starts
    content: bytes


@dataclass(frozen=True)
class Bookmark:
    """A place in a log, with enough of its text to tell whether the log was since rewritten."""

    inode: int
    offset: int
    sample: bytes


class LogMissing(UserError):
    """The file is not there, though it may yet come."""


class LogFile:
    """A log as it was when opened. Open it afresh to see more, as NFS requires anyway."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        status = os.fstat(descriptor)
        self.size, self.inode = status.st_size, status.st_ino

    def continues(self, inode: int | None, size: int) -> bool:
        """Whether this is the file seen before, and neither rotated nor truncated since."""
        return self.inode == inode and self.size >= size

    def bookmark(self, offset: int) -> Bookmark:
        length = min(offset, _SAMPLE)
        sample = self.read(0, length) + self.read(offset - length, length)
        return Bookmark(self.inode, offset, sample)

    def still_has(self, bookmark: Bookmark) -> bool:
        """Unlike `continues`, notices a log that was emptied and has outgrown its old size."""
        return self.bookmark(bookmark.offset) == bookmark

    def grown(self) -> "LogFile":
        """The same file as it is now, even if it has been renamed or deleted."""
        with explained("read the log"):
            return LogFile(self._descriptor)

    def read(self, start: int, length: int) -> bytes:
        try:
            return os.pread(self._descriptor, max(0, min(length, self.size - start)), start)
        except OSError as error:  # such as a stale NFS handle
            raise UserError(f"cannot read the log: {error.strerror}") from error

    def lines_from(self, start: int) -> Iterator[Line]:
        while data := self._through_newline(start):
            yield Line(start, start + len(data), data.removesuffix(b"\n"))
            start += len(data)

    def lines_before(self, end: int) -> Iterator[Line]:
        """Backwards, from the line that ends at `end`."""
        while end > 0:
            start = self.line_start(end - 1)
            yield Line(start, end, self.read(start, end - start).removesuffix(b"\n"))
            end = start

    def line_start(self, offset: int) -> int:
        look = _FIRST_LOOK
        while True:
            start = max(0, offset - min(look, MAX_LINE - 1))
            newline = self.read(start, offset - start).rfind(b"\n")
            if newline >= 0 or start == 0 or look >= MAX_LINE:
                return start + newline + 1
            look *= 8

    def blocks(self, start: int, *, finished: bool) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines, with their offsets. An unended last line waits until `finished`."""
        while start < self.size:
            whole = self.whole_lines(start, _BLOCK) or self._through_newline(start)
            if not (whole.endswith(b"\n") or len(whole) >= MAX_LINE or finished) or not whole:
                return
            yield start, whole
            start += len(whole)

    def whole_lines(self, start: int, most: int) -> bytes:
        """As many as end within `most` bytes."""
        # Looking for the end first spares a copy, which would cost more than the read itself.
        near_end = max(start, min(start + most, self.size) - _FIRST_LOOK)
        newline = self.read(near_end, start + most - near_end).rfind(b"\n")
        block = self.read(start, most if newline < 0 else near_end + newline + 1 - start)
        return block[: block.rfind(b"\n") + 1]

    def blocks_before(self, end: int) -> Iterator[tuple[int, bytes]]:
        """Backwards, from the block that ends at `end`."""
        while end > 0:
            start = self.line_start(max(0, end - _BLOCK))
            yield start, self.read(start, end - start)
            end = start

    def lines_starting_in(self, start: int, end: int) -> tuple[int, bytes]:
        """As one block with its offset. Of an endless line, only the first piece."""
        block = self.read(start, end - start)
        if start and self.read(start - 1, 1) != b"\n":
            begun_earlier = block.find(b"\n") + 1 or len(block)
            start, block = start + begun_earlier, block[begun_earlier:]
        if block and not block.endswith(b"\n"):
            block += self._through_newline(start + len(block))
        return start, block

    def _through_newline(self, start: int) -> bytes:
        look = _FIRST_LOOK
        while True:
            data = self.read(start, min(look, MAX_LINE))
            if (newline := data.find(b"\n")) >= 0:
                return data[: newline + 1]
            if len(data) < look:
                return data
            look *= 8


@contextmanager
def open_log(path: Path) -> Iterator[LogFile]:
    with explained(f"read {path}"):
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would block forever
        except FileNotFoundError as error:
            raise LogMissing(f"cannot read {path}: {error.strerror}") from error
    try:
        if (plain := _as_plain_text(path, descriptor)) is not None:
            os.close(descriptor)
            descriptor = plain
        yield LogFile(descriptor)
    finally:
        os.close(descriptor)


def is_events(path: Path) -> bool:
    """TensorBoard's. No other folder is a log."""
    return ".tfevents." in path.name or os.path.isdir(path)  # noqa: PTH112


def last_written(path: Path) -> float:
    """Of a folder, when any event file in it was. Raises OSError."""
    files = path.rglob("*.tfevents.*") if path.is_dir() else ()
    return max(each.stat().st_mtime for each in (path, *files))


def _as_plain_text(path: Path, descriptor: int) -> int | None:
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode) or ".tfevents." in path.name:
        return unpacking.of_events(path)
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"cannot read {path}: it is not a regular file")
    is_packed = LogFile(descriptor).read(0, 2) == unpacking.GZIP
    return unpacking.of_gzip(path, status) if is_packed else None
