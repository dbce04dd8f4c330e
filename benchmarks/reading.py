"""How fast, and in how much memory, `moetui report` gets a whole log's plots and root cause."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import big_log
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from engines import home

_REPEATS = 3
_TIMES_GREP, _MEMORY_MB = 15, 150


class _Cost(NamedTuple):
    seconds: float
    megabytes: float


def whole_log() -> Iterator[Result]:
    yield from _reports("report, to grep -F", big_log.gigabyte())
    with big_log.temporary(big_log.GB, chatter=False) as log:
        yield from _reports("report, steps alone, to grep -F", log)


def whole_log_memory() -> Iterator[Result]:
    with big_log.temporary(big_log.GB // 10) as log:
        baseline = _report(log).megabytes
    megabytes = _report(big_log.gigabyte()).megabytes
    yield Result("report's memory, 1 GB to 100 MB", megabytes, "MB", 1.1, baseline)


def _reports(name: str, log: Path) -> Iterator[Result]:
    rounds = [(_grep(log), _report(log), _report(log, again=True)) for _ in range(_REPEATS)]
    grep_s, first_s, again_s = (
        median(cost.seconds for cost in costs) for costs in zip(*rounds, strict=True)
    )
    yield Result(name, first_s, "s", _TIMES_GREP, baseline=grep_s)
    yield Result("  again, to the first time", again_s, "s", 0.25, baseline=first_s)
    yield Result("  peak memory", max(first.megabytes for _, first, _ in rounds), "MB", _MEMORY_MB)


def _grep(log: Path) -> _Cost:
    return _finding_the_keyword("grep", "-F", big_log.KEYWORD, log)


def _report(log: Path, *, again: bool = False) -> _Cost:
    if not again:
        shutil.rmtree(home.scratch_folder() / "readings", ignore_errors=True)
    return _finding_the_keyword(MOETUI, "report", log)


def _finding_the_keyword(*command: str | Path) -> _Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.read() if process.stdout else ""
        _, _, usage = os.wait4(process.pid, 0)
    if big_log.KEYWORD not in said:
        raise RuntimeError(f"{command[0]} did not find the error")
    return _Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)
