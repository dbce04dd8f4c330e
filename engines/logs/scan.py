"""What has been learned from a log so far. Reading on costs only what the log has grown by."""

import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from engines.errors import UserError
from engines.logs.diagnosis.failure import FailureFinder, StepOffsets, outlives
from engines.logs.diagnosis.root_cause import SLURMS_VERDICTS
from engines.logs.formats import registry
from engines.logs.io import cache
from engines.logs.io.file import LogFile, is_events, last_written, open_log
from engines.logs.io.stamps import last_stamp
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from engines.logs.metrics.slowdown import slowdown
from engines.logs.metrics.timing import RECENT
from engines.logs.parser import LogParser, ParserFactory

_WORTH_SAVING = 4 << 20  # bytes read since the last save
_SAVE_EVERY_S = 10
_EVENTS_FLUSH_S = 120  # how long torch's SummaryWriter keeps steps to itself
_SAMPLE = 2 << 10
_BLOCK = 8 << 20  # takes some 10 ms; each block has a fixed cost too


@dataclass
class _Position:
    inode: int | None = None
    offset: int = 0
    checksum: int = 0  # of samples of what was read
    step_offset: int | None = None
    step_time: float = 0  # when that step was written, at the latest
    step: int = 0
    paces: list[float] = field(default_factory=list)  # seconds a step, as seen from outside


class LogScan:
    parser: LogParser
    failures: FailureFinder
    _caught_up_at: float | None  # None while there is more to read

    def __init__(
        self,
        path: Path,
        make_parser: ParserFactory,
        *,
        keep_rows: bool = False,
        remember: bool = True,
        earlier: Sequence[Path] = (),
    ) -> None:
        """With `remember` it goes on from an earlier reading, unless it has to keep all rows.

        The `earlier` logs have ended, and give only the steps before this one's.
        """
        self._earlier = earlier
        self._held_back_s = _EVENTS_FLUSH_S if is_events(path) else 0
        self.path = path
        self._make_parser, self._keep_rows = make_parser, keep_rows
        self._remembers = remember and not keep_rows and not earlier
        self._size = 0
        self._start_over(inode=None)

    @property
    def offset(self) -> int:
        return self._position.offset

    @property
    def share(self) -> float:
        """Of the log, that has been read."""
        return self.offset / self._size if self._size else 1

    def advance(self, *, finished: bool, limit: int | None = None) -> bool:
        """Read on, by about `limit` bytes at most. Returns whether there is more to read."""
        with open_log(self.path) as log:
            self._size = log.size
            if not _continues(log, self._position):
                self._start_over(log.inode)
                if self._remembers and log.size >= _WORTH_SAVING:
                    self._resume(log)
                self._read_earlier()
            if self._read(log, finished=False, limit=limit):
                self._caught_up_at = None
                return True
            self._time_last_step(log)
            # Saved before an unended last line, which may yet go on.
            self._save(log, is_urgent=finished or self._saved_offset == 0)
            if finished:
                self._read(log, finished=True, limit=None)
                self._time_last_step(log)
        return False

    def alerts(self, now: float, *, is_live: bool) -> list[Alert]:
        """The most urgent first. There are none until the whole log has been read."""
        if self._caught_up_at is None:
            return []
        timing = self.parser.timing
        if not timing.step_times:  # its lines tell no times
            timing = replace(timing, step_times=self._position.paces)
        silent_s = now - self._position.step_time - self._held_back_s
        stall = timing.stall(silent_s) if is_live else None
        if stall and (failure := self.failures.failure) and failure.kind in SLURMS_VERDICTS:
            stall = None  # it is waiting to start again
        slow = slowdown(self.parser.charts, timing.offset)
        return [*filter(None, [stall, *self.parser.losses.alerts(), slow])]

    def _read(self, log: LogFile, *, finished: bool, limit: int | None) -> bool:
        position, began = self._position, self.offset
        # The search for errors keeps a block behind: the next one's steps mostly make it needless.
        held: tuple[int, bytes, StepOffsets] | None = None
        try:
            for start, block in _blocks(log, began, min(limit or _BLOCK, _BLOCK), finished):
                steps = self.parser.feed(start, block)
                if held:
                    self.failures.feed(*held, is_outlived=outlives(block, steps))
                held, position.offset = (start, block, steps), start + len(block)
                if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
                    self.failures.feed(*held)
                    held = None
                    self._save(log, is_urgent=False)
                if limit is not None and position.offset - began >= limit:
                    return position.offset < log.size
            return False
        finally:
            if held:
                self.failures.feed(*held)
            position.checksum = _checksum(log, position.offset)

    def _read_earlier(self) -> None:
        for path in self._earlier:
            with suppress(UserError), open_log(path) as log:
                for start, block in _blocks(log, 0, _BLOCK, finished=True):
                    self.parser.feed(start, block)
        if self._earlier:  # its alerts would point into those files
            self.parser.losses.latest.clear()
            self.parser.timing.offset, self.parser.timing.is_training = None, False

    def _time_last_step(self, log: LogFile) -> None:
        timing, position = self.parser.timing, self._position
        if timing.offset != position.step_offset:
            written = time.time()
            with suppress(OSError):
                written = last_written(self.path)
            if self._caught_up_at is not None:
                written = max(written, self._caught_up_at)  # the file server's clock may lag
                if position.step_offset is not None and timing.done > position.step:
                    pace = (written - position.step_time) / (timing.done - position.step)
                    position.paces = [*position.paces, pace][-RECENT:]
            elif log.size > timing.end:
                after = log.read(max(timing.end, log.size - _SAMPLE), _SAMPLE)
                written -= timing.written_before(written, last_stamp(after))
            position.step_offset, position.step_time = timing.offset, written
            position.step = timing.done
        self._caught_up_at = time.time()

    def _start_over(self, inode: int | None) -> None:
        self._position = _Position(inode)
        self.parser = self._make_parser(keep_rows=self._keep_rows)
        self.failures = FailureFinder()
        self._caught_up_at = None
        self._saved_offset, self._saved_at = 0, time.monotonic()

    def _save(self, log: LogFile, *, is_urgent: bool) -> None:
        is_due = is_urgent or time.monotonic() - self._saved_at > _SAVE_EVERY_S
        is_worth_it = self.offset - self._saved_offset >= _WORTH_SAVING
        can_be = self._remembers and not self.failures.tracebacks.is_within_one
        if is_due and is_worth_it and can_be:
            self._position.checksum = _checksum(log, self.offset)
            parts = {"position": self._position, "failures": self.failures}
            cache.save(self.path, {**parts, type(self.parser).__name__: self.parser})
            self._saved_offset, self._saved_at = self.offset, time.monotonic()

    def _resume(self, log: LogFile) -> None:
        if (saved := cache.load(self.path)) is None:
            return
        with suppress(ValueError, LookupError, StopIteration):
            position = _Position(**saved["position"])
            if _continues(log, position):
                parser = registry.revived(self.parser, saved[type(self.parser).__name__])
                failures = cache.revive(FailureFinder, saved["failures"])
                failures.restore_texts(lambda offset: next(log.lines_from(offset)).content)
                self._position, self.parser, self.failures = position, parser, failures
                self._saved_offset = position.offset


def _blocks(log: LogFile, start: int, size: int, finished: bool) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines. Looking for the last one's end first saves copying the rest."""
    while start < log.size:
        near_end = max(start, start + size - _SAMPLE)
        if (newline := log.read(near_end, _SAMPLE).rfind(b"\n")) >= 0:
            block = log.read(start, near_end + newline + 1 - start)
        else:
            _, block = next(log.blocks(start, finished=finished), (start, b""))
        if not block:
            return
        yield start, block
        start += len(block)


def _continues(log: LogFile, position: _Position) -> bool:
    """A requeue can truncate a log and write past its old size between two looks."""
    is_same_file = log.continues(position.inode, position.offset)
    return is_same_file and _checksum(log, position.offset) == position.checksum


def _checksum(log: LogFile, offset: int) -> int:
    length = min(offset, _SAMPLE)
    return zlib.crc32(log.read(0, length) + log.read(offset - length, length))


def latest_progress(path: Path, make_parser: ParserFactory, reach: int) -> Progress | None:
    """From the last `reach` bytes alone, so that a list of jobs stays cheap."""
    parser = make_parser(keep_rows=False)
    with open_log(path) as log:
        start = max(0, log.size - reach)
        parser.feed(start, log.read(start, reach))
    return parser.progress
