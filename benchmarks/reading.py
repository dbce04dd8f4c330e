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
_TIMES_GREP, _CAUSE_TIMES_GREP, _MEMORY_MB = 15, 3, 150
_RANKS = 1024


class _Cost(NamedTuple):
    seconds: float
    megabytes: float


def whole_log() -> Iterator[Result]:
    yield from _reports("report, to grep -F", big_log.gigabyte())
    with big_log.temporary(big_log.GB, chatter=False) as log:
        yield from _reports("report, steps alone, to grep -F", log)


def root_cause() -> Iterator[Result]:
    log = big_log.gigabyte()
    rounds = [(_grep(log).seconds, _until_the_cause_shows(log)) for _ in range(_REPEATS)]
    grep_s, cause_s = map(median, zip(*rounds, strict=True))
    yield Result("root cause shown, to grep -F", cause_s, "s", _CAUSE_TIMES_GREP, baseline=grep_s)


def many_ranks() -> Iterator[Result]:
    """A gigabyte in torchrun's folders, of which one rank's end holds the cause."""
    with big_log.temporary(big_log.GB // _RANKS) as log:
        steps, _, _ = log.read_text().partition(f"5: [rank{big_log.FAILING_RANK}]: Traceback")
        for rank in range(_RANKS):
            folder = log.parent / f"logs/none_{rank // 8}/attempt_0/{rank % 8}"
            folder.mkdir(parents=True)
            said = f"CUDA out of memory. {big_log.KEYWORD}" if rank == 700 else "Broken pipe"
            (folder / "stdout.log").write_text(steps)
            (folder / "stderr.log").write_text(f"[rank{rank}]: RuntimeError: {said}\n")
        cost = _report(log.parent / "logs")
    yield Result("report on 1,024 ranks' files", cost.seconds, "s", float("inf"))
    yield Result("  peak memory", cost.megabytes, "MB", _MEMORY_MB)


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


def _until_the_cause_shows(log: Path) -> float:
    shutil.rmtree(home.scratch_folder() / "readings", ignore_errors=True)
    started = time.perf_counter()
    with subprocess.Popen([MOETUI, "report", log], stdout=subprocess.PIPE, text=True) as process:
        if not any(big_log.KEYWORD in line for line in process.stdout or ()):
            raise RuntimeError("report did not find the error")
        process.terminate()
        return time.perf_counter() - started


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
