"""Finds the processes of a local job.

A job's processes carry its id in their environment. A pid counts only while that mark is on it, or
on one of its ancestors, so a pid that the system has handed to someone else is never touched.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil

MARK = "MOETUI_JOB"
GUARD_MARK = "MOETUI_GUARD"  # on those that only watch the job
SUPERVISOR = "moetui-job"  # its $0, which the job's folder follows
_TORCHRUN = {"torchrun", "torch.distributed.run"}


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
        if environment := process.environ():
            return process, environment.get(MARK)
        *_, name, folder = "", "", *process.cmdline()  # macOS hides the environment of /bin/bash
        return process, Path(folder).name if name == SUPERVISOR else None
    return None, None


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    found: dict[int, psutil.Process] = {}
    for root in roots:
        if root.pid not in found:
            with suppress(psutil.Error):
                found |= {process.pid: process for process in [root, *root.children(True)]}
    return [process for process in found.values() if is_alive(process)]


def is_a_helper(process: psutil.Process, supervisor: int) -> bool:
    """The guard, the sampler, or a subshell of the supervisor that waits to start one."""
    with suppress(psutil.Error):
        return (
            GUARD_MARK in process.environ()
            or process.cmdline() == psutil.Process(supervisor).cmdline()
        )
    return False


def is_torchrun(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        programs = (Path(word).name for word in process.cmdline()[:5])
        return process.name() == "pt_elastic" or not _TORCHRUN.isdisjoint(programs)
    return False


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
