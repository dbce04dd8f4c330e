"""Reads on as a log grows, through truncation and rotation, like `tail -F`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from engines.logs.io.file import Bookmark, LogFile, LogMissing, open_log

Block = tuple[LogFile, int, bytes]


class Follower:
    def __init__(self, path: Path, bookmark: Bookmark | None = None) -> None:
        self._path, self._bookmark = path, bookmark
        # Held open between looks, so that its last lines can be read after it is rotated away.
        self._log: LogFile | None = None
        self._held = ExitStack()

    def close(self) -> None:
        self._held.close()

    def news(self, *, finished: bool) -> Iterator[Block]:
        """The lines since the last look. A missing file is an error only once `finished`."""
        with ExitStack() as opened:
            try:
                log = opened.enter_context(open_log(self._path))
            except LogMissing:
                if self._log:
                    yield from self._read_on(self._log.grown(), finished)
                elif finished:
                    raise
                return
            if self._log and self._log.inode != log.inode:
                yield from self._read_on(self._log.grown(), finished=True)
            self.close()
            self._log, self._held = log, opened.pop_all()
        yield from self._read_on(log, finished)

    def _read_on(self, log: LogFile, finished: bool) -> Iterator[Block]:
        offset = self._bookmark.offset if self._bookmark and log.still_has(self._bookmark) else 0
        for start, block in log.blocks(offset, finished=finished):
            # Before the yield: a slow reader leaves time for the log to be rewritten.
            self._bookmark = log.bookmark(start + len(block))
            yield log, start, block
