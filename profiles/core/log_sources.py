"""The files that hold one run's output, from the one that a user names."""

import atexit
import os
import re
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError, explained
from engines.logs.formats import registry
from engines.logs.io.file import open_log
from engines.logs.io.streams import other_stream
from engines.logs.io.unpacking import GZIP

STANDARD_INPUT = "-"
_COPYS_FOLDER, _COPY = "moetui-input-", "stdin"
_ATTEMPT = re.compile(r"attempt_(\d{1,9})")
_MOST_FILES = 65_536
_BETWEEN_RUNS_S = 2  # torchrun takes longer than this to start
_SAMPLE = 128 << 10


@dataclass(frozen=True)
class Files:
    main: Path  # has the steps, if any has
    others: tuple[Path, ...] = ()


def of(path: Path) -> Files:
    if os.path.isdir(path):  # noqa: PTH112
        with explained(f"read {path}"):
            every = _of_torchrun(path) or [path]
    else:
        every = sorted(filter(None, [path, other_stream(path)]), key=_is_for_errors)
    if len(every) == 1:
        return Files(every[0])
    # The first rank or the last prints the steps, as a rule.
    likeliest = dict.fromkeys([*every[:2], *every[-2:], *every])
    main = next(filter(_has_steps, likeliest), None) or next(filter(_has_text, every), every[0])
    return Files(main, tuple(each for each in every if each != main))


def earlier_attempts(log: Path) -> list[Path]:
    """What the same rank wrote before torchrun started it again, oldest first."""
    folder = log.parent.parent
    if not (attempt := _ATTEMPT.fullmatch(folder.name)):
        return []
    folders = [each for each in _attempts(folder.parent) if _number(each) < int(attempt[1])]
    return [path for each in folders if (path := each / log.parent.name / log.name).is_file()]


def rank_of(log: Path, files: Files) -> int | None:
    """torchrun numbers its folders within a node, so on several they do not give the rank."""
    attempt = log.parent.parent
    is_one_node = all(each.parent.parent == attempt for each in (files.main, *files.others[-1:]))
    is_one_node &= all(each.parent.parent == attempt for each in files.others[:1])
    is_a_ranks = _ATTEMPT.fullmatch(attempt.name) and log.parent.name.isdecimal()
    return int(log.parent.name) if is_a_ranks and is_one_node else None


def standard_input(*, in_background: bool = False) -> tuple[Path, threading.Thread]:
    """A copy that can be read by offset and lasts as long as this process, and what fills it."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError("`-` stands for a log on standard input, and none is piped in")
    with explained("keep standard input in the temporary folder"):
        folder = tempfile.mkdtemp(prefix=_COPYS_FOLDER)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        copy, source = Path(folder, _COPY), os.dup(sys.stdin.fileno())
        copy.write_bytes(first := os.read(source, 1 << 20))
        in_background &= not first.startswith(GZIP)  # which can be read only whole
        copier = threading.Thread(target=_copy, args=(source, copy), daemon=True)
        copier.start() if in_background else copier.run()
    return copy, copier


def is_standard_input(path: Path) -> bool:
    return path.name == _COPY and path.parent.name.startswith(_COPYS_FOLDER)


def _copy(source: int, path: Path) -> None:
    with path.open("ab") as copy:
        while piece := os.read(source, 1 << 20):
            copy.write(piece)
            copy.flush()
    os.close(source)


def _of_torchrun(folder: Path) -> list[Path]:
    """The last attempt's logs, on each node of the latest run."""
    if _ATTEMPT.fullmatch(folder.name):
        return _of_ranks(folder)
    if folder.name.isdecimal() and (own := _streams(folder)):
        return own
    nodes = [folder] if _attempts(folder) else [*filter(_attempts, folder.glob("*/"))]
    latest: list[Path] = []
    ended = 0.0
    for began, node in sorted((_attempts(node)[0].stat().st_mtime, node) for node in nodes):
        logs = next(filter(None, map(_of_ranks, reversed(_attempts(node)))), [])
        if began > ended + _BETWEEN_RUNS_S and logs:  # torchrun gives each run a new folder too
            latest = []
        latest += logs
        ended = max([ended, *(log.stat().st_mtime for log in logs)])
        if len(latest) > _MOST_FILES:
            raise UserError(f"{folder} holds over {_MOST_FILES} logs: name one node's folder")
    return latest


def _attempts(folder: Path) -> list[Path]:
    found = (each for each in folder.glob("attempt_*/") if _ATTEMPT.fullmatch(each.name))
    return sorted(found, key=_number)


def _of_ranks(attempt: Path) -> list[Path]:
    ranks = sorted((each for each in attempt.glob("*/") if each.name.isdecimal()), key=_number)
    return [log for rank in ranks for log in _streams(rank)]


def _streams(rank: Path) -> list[Path]:
    names = ("stdout.log", "stdout.log.gz", "stderr.log", "stderr.log.gz")
    there = {each.name for each in rank.iterdir()}
    return [rank / name for name in names if name in there]


def _number(folder: Path) -> int:
    return int(folder.name.removeprefix("attempt_"))


def _is_for_errors(path: Path) -> bool:
    return bool(re.search(r"(?i)(?:err(?:\.log|\.txt)?|\.e\d+)(?:\.gz)?$", path.name))


def _has_text(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False


def _has_steps(path: Path) -> bool:
    parser = registry.named(None)(keep_rows=False)
    with suppress(UserError), open_log(path) as log:
        for start in dict.fromkeys([max(0, log.size - _SAMPLE), log.size // 2, 0]):
            parser.feed(start, log.read(start, _SAMPLE))
            if parser.losses.latest or log.size <= _SAMPLE:
                break
    return bool(parser.losses.latest)
