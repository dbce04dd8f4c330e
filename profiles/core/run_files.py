"""Reads a run's other files beside its main log: its errors, its ranks and its earlier attempts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from engines.errors import UserError
from engines.logs.diagnosis import log_tail, several
from engines.logs.diagnosis.failure import Failure, FailureFinder
from engines.logs.formats import registry
from engines.logs.formats.pairs.parser import PairsParser
from engines.logs.io.file import open_log
from engines.logs.scan import LogScan
from profiles.core import log_sources

FEW = 8  # files, which are read whole
_REACH = 256 << 10  # bytes from the end of each, if there are more
_SAMPLE = 256 << 10


def failure(scan: LogScan, others: Sequence[Path]) -> Failure | None:
    files = log_sources.Files(scan.path, tuple(others))
    written, progress = 0.0, scan.parser.progress
    with suppress(OSError):
        written = scan.path.stat().st_mtime
    main = several.Part(scan.path, scan.failures, written, log_sources.rank_of(scan.path, files))
    found = several.failure_of(
        main, _parts(files), is_complete=bool(progress and progress.is_complete)
    )
    if found and found.file and len(others) > FEW:
        with suppress(UserError):
            return replace(found, line=log_tail.line_number(found.file, found.offset))
    return found


def before(log: Path, others: Sequence[Path]) -> list[Path]:
    """What has to be read first for the steps in `log` to be complete and numbered."""
    with suppress(OSError, UserError):
        is_a_pair = len(others) == 1 and _counts_by_bar(log)
        return [others[0]] if is_a_pair else log_sources.earlier_attempts(log)
    return []


def _counts_by_bar(path: Path) -> bool:
    """The Hugging Face Trainer prints its figures to one stream, and its step to the other."""
    parser = PairsParser(keep_rows=False)
    with open_log(path) as log:
        parser.feed(0, log.read(max(0, log.size - _SAMPLE), _SAMPLE))
    return parser.counts_by_bar and not parser.bar.total


def _parts(files: log_sources.Files) -> Iterator[several.Part]:
    for path in files.others:
        with suppress(OSError, UserError):
            if not (status := path.stat()).st_size:
                continue
            if len(files.others) > FEW:
                finder = log_tail.finder_of(path, _REACH)
            else:
                finder = _read_whole(path, status.st_size, status.st_mtime_ns)
            yield several.Part(path, finder, status.st_mtime, log_sources.rank_of(path, files))


@lru_cache(maxsize=64)
def _read_whole(path: Path, _size: int, _written: int) -> FailureFinder:
    scan = LogScan(path, registry.named(None))
    scan.advance(finished=True)
    return scan.failures
