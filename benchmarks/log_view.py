"""Opening, searching and following a 1 GB log, beside lnav and grep."""

import math
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import big_log
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from benchmarks.terminal import Terminal

_SCREEN = (160, 48)
_STARTS, _REPEATS = 7, 5
_LAST_WORDS = "node-07: task 7"
_FOUND_AT_THE_END = "100% · G follows"
_LINES_PER_S, _WRITES_PER_S, _FOLLOW_S = 20_000, 20, 10
_KEYS = 20
_IDLE = 0.1  # of a core


def log_last_screen() -> Iterator[Result]:
    def milliseconds(log: Path) -> float:
        with _watch(log) as terminal:
            return 1000 * (terminal.wait_for(_LAST_WORDS) - terminal.started)

    big = big_log.gigabyte()
    small = big.with_name("small.log")
    small.write_bytes(_last_lines(big, 1000))
    pairs = [(milliseconds(big), milliseconds(small)) for _ in range(_STARTS + 1)][1:]
    of_big, of_small = map(median, zip(*pairs, strict=True))
    yield Result("last screen, 1 GB to 1 KB", of_big, "ms", limit=1.2, baseline=of_small)


def log_root_cause() -> Iterator[Result]:
    """In the dashboard, from its first screen. The cause gets its line once all is read."""
    log, rounds = big_log.gigabyte(), []
    for _ in range(_REPEATS):
        grep = _printing_s("grep", "-F", big_log.KEYWORD, log)
        with _watch(log) as terminal:
            shown = terminal.wait_for(_LAST_WORDS)
            cause = terminal.wait_for("e jumps there")
            rounds.append((cause - shown, terminal.wait_for(", line ") - shown, grep))
    cause, plots, grep = map(median, zip(*rounds, strict=True))
    yield Result("root cause on screen, to grep -F", cause, "s", limit=3, baseline=grep)
    yield Result("whole plots on screen, to grep -F", plots, "s", limit=15, baseline=grep)


def log_memory() -> Iterator[Result]:
    """The peak while the whole log is read for its plots, searched, filtered and folded."""

    def peak_mb(log: Path) -> float:
        with _watch(log) as terminal:
            terminal.wait_for(_LAST_WORDS)
            peaks = []
            for keys in ("", f"/{big_log.KEYWORD}\r", "&\r", "F", "g"):
                terminal.type(keys)
                peaks.append(_peak_mb_until_idle(terminal))
            return max(peaks)

    peak = peak_mb(big_log.gigabyte())
    yield Result("peak memory, 1 GB log", peak, "MB", limit=150)
    if shutil.disk_usage(tempfile.gettempdir()).free < 12 * big_log.GB:
        yield _not_measured("peak memory, 10 GB log", "needs 12 GB of disk")
    else:
        with big_log.temporary(10 * big_log.GB) as log:
            yield Result("peak memory, 10 GB to 1 GB", peak_mb(log), "MB", 1.1, baseline=peak)


def log_find() -> Iterator[Result]:
    def typing(terminal: Terminal, keyword: str) -> float:
        terminal.type("g/")
        terminal.run_for(0.5)
        started = time.perf_counter()
        terminal.type(f"\x1b[200~{keyword}\x1b[201~")  # pasted, so that no search starts earlier
        found = terminal.wait_for(_FOUND_AT_THE_END)
        terminal.type("\x1b")
        terminal.run_for(0.5)
        return found - started

    log = big_log.gigabyte()
    with _watch(log) as terminal:
        terminal.wait_for(_LAST_WORDS)
        _peak_mb_until_idle(terminal)
        rounds = [
            (
                _printing_s("grep", "-F", big_log.KEYWORD, log),
                _printing_s(MOETUI, "logs", log, "--find", big_log.KEYWORD),
                typing(terminal, big_log.KEYWORD),
                typing(terminal, big_log.KEYWORD.lower()),
            )
            for _ in range(_REPEATS)
        ]
    lnav = _lnav_search_s(log) if shutil.which("lnav") else None
    grep, *ours = map(median, zip(*rounds, strict=True))
    for name, seconds in zip(("logs --find", "/", "/ in any case"), ours, strict=True):
        yield Result(f"{name}, to grep -F", seconds, "s", limit=3, baseline=grep)
        yield _beside_lnav(f"{name}, to lnav", seconds, "s", 1 / 5, lnav)


def log_follow() -> Iterator[Result]:
    def share_of_a_core(terminal: Terminal) -> float:
        terminal.run_for(2)
        started, cpu_s = time.perf_counter(), terminal.cpu_s
        terminal.run_for(_FOLLOW_S)
        return 100 * (terminal.cpu_s - cpu_s) / (time.perf_counter() - started)

    def press(terminal: Terminal, key: str, drawn: str) -> float:
        terminal.run_for(0.23)  # out of step with the dashboard's polling
        pressed = time.perf_counter()
        terminal.type(key)
        return 1000 * (terminal.wait_for(drawn) - pressed)

    log = big_log.gigabyte()
    lnav = None
    with _watch(log) as terminal:
        terminal.wait_for(_LAST_WORDS)
        _peak_mb_until_idle(terminal)
        with _growing(log):
            ours = share_of_a_core(terminal)
            keys = [("k", "G follows"), ("G", "following")] * (_KEYS // 2)
            waits = [press(terminal, key, drawn) for key, drawn in keys]
    if shutil.which("lnav"):
        with _lnav(log) as terminal, _growing(log):
            lnav = share_of_a_core(terminal)
    yield _beside_lnav("CPU to follow, to lnav", ours, "%", 1, lnav)
    yield Result("key while following, median", median(waits), "ms", limit=50)
    yield Result("key while following, slowest", max(waits), "ms", limit=200)


def _printing_s(*command: str | Path) -> float:
    started = time.perf_counter()
    # To a pipe: with /dev/null for its output, GNU grep stops at the first match.
    assert big_log.KEYWORD.encode() in subprocess.check_output(command)
    return time.perf_counter() - started


def _last_lines(log: Path, size: int) -> bytes:
    with log.open("rb") as file:
        file.seek(-size, os.SEEK_END)
        return file.read().partition(b"\n")[2]


@contextmanager
def _growing(log: Path) -> Iterator[None]:
    """Meanwhile the log gains lines from its own middle."""
    count, stop = _LINES_PER_S // _WRITES_PER_S, threading.Event()

    def write() -> None:
        due = time.perf_counter()
        with log.open("rb") as source, log.open("ab", buffering=0) as file:
            source.seek(big_log.GB // 2)
            source.readline()
            while not stop.wait((due := due + 1 / _WRITES_PER_S) - time.perf_counter()):
                file.write(b"".join(source.readline() for _ in range(count)))

    size, writer = log.stat().st_size, threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()
        os.truncate(log, size)


def _watch(log: Path) -> Terminal:
    """With nothing remembered from an earlier look."""
    home = tempfile.mkdtemp(dir=log.parent)
    return Terminal([MOETUI, "watch", str(log)], _SCREEN, MOETUI_HOME=home)


@contextmanager
def _lnav(log: Path) -> Iterator[Terminal]:
    """Once it has loaded the log, which is not counted against it."""
    home = tempfile.mkdtemp(dir=log.parent)
    with Terminal(["lnav", str(log)], _SCREEN, HOME=home, XDG_CONFIG_HOME=home) as terminal:
        _peak_mb_until_idle(terminal)
        terminal.type("G")
        terminal.run_for(1)
        yield terminal


def _lnav_search_s(log: Path) -> float:
    with _lnav(log) as terminal:
        terminal.type("g")
        terminal.run_for(1)
        started = time.perf_counter()
        terminal.type(f"/{big_log.KEYWORD}\r")
        # It counts the matches as it finds them, but goes to one only when asked.
        return terminal.wait_for("OutOfMemoryError", pressing="n") - started


def _peak_mb_until_idle(terminal: Terminal) -> float:
    peak, busy = 0.0, 1.0
    while busy > _IDLE:
        cpu_s = terminal.cpu_s
        for _ in range(20):
            terminal.run_for(0.1)
            peak = max(peak, terminal.memory_mb)
        busy = (terminal.cpu_s - cpu_s) / 2
    return peak


def _beside_lnav(name: str, value: float, unit: str, limit: float, lnav: float | None) -> Result:
    if lnav is None:
        return _not_measured(name, "lnav is not installed")
    return Result(name, value, unit, limit, baseline=lnav)


def _not_measured(name: str, why: str) -> Result:
    return Result(f"{name}: {why} ", math.nan, "", limit=0)
