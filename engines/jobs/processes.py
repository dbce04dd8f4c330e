"""Finds and ends the processes of a local job.

A job's processes carry its id in their environment. A pid counts only while that mark is on it, or
on one of its ancestors, so a pid that the system has handed to someone else is never touched.
"""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import psutil

MARK = "MOETUI_JOB"
_KILL_WAIT_S = 10
_POLL_S = 0.05


def marked(pid: int, job_id: str) -> psutil.Process | None:
    process, mark = _with_mark(pid)
    return process if mark == job_id else None


def search(job_id: str, *, fresh: bool = True) -> list[psutil.Process]:
    """Every process of the job, looked for among all on this machine.

    Unless `fresh`, one look serves every job for a second: a login node has thousands of processes.
    """
    if fresh:
        _pids_by_mark.cache_clear()
    pids = _pids_by_mark(int(time.monotonic())).get(job_id, [])
    return with_descendants(filter(None, (marked(pid, job_id) for pid in pids)))


@lru_cache(maxsize=1)
def _pids_by_mark(_second: int) -> dict[str | None, list[int]]:
    found: dict[str | None, list[int]] = {}
    for pid in psutil.pids():
        found.setdefault(_with_mark(pid)[1], []).append(pid)
    return found


def _with_mark(pid: int) -> tuple[psutil.Process | None, str | None]:
    with suppress(psutil.Error, OSError, ValueError, OverflowError):
        process = psutil.Process(pid)
        return process, process.environ().get(MARK)
    return None, None


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    found: dict[int, psutil.Process] = {}
    for root in roots:
        if root.pid not in found:
            with suppress(psutil.Error):
                found |= {process.pid: process for process in [root, *root.children(True)]}
    return [process for process in found.values() if _alive(process)]


def end(job_id: str, supervisor: int | None, grace_s: float) -> list[psutil.Process]:
    """Ask the job's processes to end, then make them. Returns any that outlast that.

    The supervisor is spared until last, so that it can write the exit status.
    """
    known: list[psutil.Process] = []

    def remaining() -> list[psutil.Process]:
        # Remembered between calls: an unmarked child cannot be found again once orphaned.
        known[:] = with_descendants([*known, *search(job_id)])
        return [process for process in known if process.pid != os.getpid()]

    def send(number: signal.Signals, spare: int | None) -> None:
        for process in remaining():
            if process.pid != spare:
                with suppress(psutil.Error):
                    process.send_signal(number)  # psutil checks that the pid is not reused

    send(signal.SIGTERM, spare=supervisor)
    send(signal.SIGCONT, spare=None)  # a suspended process cannot act on SIGTERM
    polite_until = time.monotonic() + grace_s
    while (left := remaining()) and (late := time.monotonic() - polite_until) < _KILL_WAIT_S:
        if late >= 0:
            send(signal.SIGKILL, spare=supervisor if late < _KILL_WAIT_S / 2 else None)
        time.sleep(_POLL_S)
    return left


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
