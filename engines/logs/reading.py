"""What has been learned from a log so far. Reading on costs only what the log has grown by."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from engines.logs.curve import Curve
from engines.logs.failure import FailureFinder
from engines.logs.file import open_log


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    step_s: float | None

    @property
    def left_s(self) -> float | None:
        return None if self.step_s is None else max(0, self.total - self.done) * self.step_s


@dataclass(frozen=True)
class ExpertLoad:
    iteration: int
    tokens: dict[int, list[int]]  # by layer number


@dataclass
class Chart:
    name: str  # one short word
    title: str
    curves: dict[str, Curve] = field(default_factory=dict)

    def copy(self) -> "Chart":
        return Chart(
            self.name, self.title, {label: Curve([*c.points]) for label, c in self.curves.items()}
        )


class Reader(Protocol):
    """Understands the output of one kind of job."""

    @property
    def progress(self) -> Progress | None: ...

    @property
    def charts(self) -> list[Chart]: ...

    @property
    def expert_load(self) -> ExpertLoad | None: ...

    def feed(self, block: bytes) -> list[int]:
        """Take whole lines. Returns the offsets of those that show healthy progress."""

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Rows for `moetui report`, by name."""


class ReaderFactory(Protocol):
    def __call__(self, *, keep_rows: bool) -> Reader: ...


class Reading:
    offset: int
    reader: Reader
    failures: FailureFinder

    def __init__(self, path: Path, make_reader: ReaderFactory, *, keep_rows: bool = False) -> None:
        self.path = path
        self._make_reader, self._keep_rows = make_reader, keep_rows
        self._start_over(inode=None)

    def advance(self, *, finished: bool, limit: int | None = None) -> bool:
        """Read on, by about `limit` bytes at most. Returns whether there is more to read."""
        with open_log(self.path) as log:
            if not log.continues(self._inode, self.offset):
                self._start_over(log.inode)
            began = self.offset
            for start, block in log.blocks(began, finished=finished):
                self.failures.feed(start, block, self.reader.feed(block))
                self.offset = start + len(block)
                if limit is not None and self.offset - began >= limit:
                    return self.offset < log.size
        return False

    def _start_over(self, inode: int | None) -> None:
        self._inode, self.offset = inode, 0
        self.reader = self._make_reader(keep_rows=self._keep_rows)
        self.failures = FailureFinder()


def latest_progress(path: Path, make_reader: ReaderFactory, reach: int) -> Progress | None:
    """From the last `reach` bytes alone, so that a list of jobs stays cheap."""
    reader = make_reader(keep_rows=False)
    with open_log(path) as log:
        reader.feed(log.read(max(0, log.size - reach), reach))
    return reader.progress
