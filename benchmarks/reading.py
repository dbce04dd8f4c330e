"""How fast, and in how much memory, `moetui report` gets a whole log's plots and root cause."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import big_log
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from engines import home

_GB = 1 << 30
_REPEATS = 5
_TIMES_GREP, _MEMORY_MB = 15, 150


class _Cost(NamedTuple):
    seconds: float
    megabytes: float


def whole_log() -> Iterator[Result]:
    for name, chatter in (("1 GB", True), ("1 GB of steps alone", False)):
        with _log(_GB, chatter=chatter) as log:
            rounds = [(_grep(log), _report(log), _report(log, again=True)) for _ in range(_REPEATS)]
        grep_s, first_s, again_s = (
            median(c.seconds for c in costs) for costs in zip(*rounds, strict=True)
        )
        megabytes = max(first.megabytes for _, first, _ in rounds)
        yield Result(f"report, {name}", first_s, "s", _TIMES_GREP, baseline=grep_s)
        yield Result("  again, against the first time", again_s, "s", 0.25, baseline=first_s)
        yield Result("  memory", megabytes, "MB", _MEMORY_MB)


def whole_log_memory() -> Iterator[Result]:
    if shutil.disk_usage(tempfile.gettempdir()).free < 12 * _GB:
        print("report, 10 GB: not measured, for want of 12 GB of free disk")
        return
    with _log(_GB) as log:
        baseline = _report(log).megabytes
    with _log(10 * _GB) as log:
        yield Result(
            "report's memory, 10 GB against 1", _report(log).megabytes, "MB", 1.1, baseline
        )


@contextmanager
def _log(size: int, *, chatter: bool = True) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        big_log.write(log := Path(folder, "big.log"), size, chatter=chatter)
        yield log


def _grep(log: Path) -> _Cost:
    return _finding_the_needle("grep", "-F", big_log.NEEDLE, log)


def _report(log: Path, *, again: bool = False) -> _Cost:
    if not again:
        shutil.rmtree(home.scratch_folder() / "readings", ignore_errors=True)
    return _finding_the_needle(MOETUI, "report", log)


def _finding_the_needle(*command: str | Path) -> _Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.read() if process.stdout else ""
        _, _, usage = os.wait4(process.pid, 0)
    if big_log.NEEDLE not in said:
        raise RuntimeError(f"{command[0]} did not find the error")
    return _Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)
