"""What the guard does to the processes, and asks of the allocation, that it runs among."""

import os
import signal
import time
from contextlib import suppress

import psutil

from engines.errors import UserError
from engines.jobs import processes
from engines.jobs.folder import JobFolder
from engines.jobs.slurm import client

_KILL_WAIT_S, _POLL_S = 30, 0.05


def end(folder: JobFolder, supervisor: int, slurm_id: str | None, grace_s: float) -> bool:
    """Everything but the supervisor and its helpers. False if some process outlasts SIGKILL."""
    found = _processes(folder, supervisor, slurm_id)
    for number, patience_s in ((signal.SIGTERM, grace_s), (signal.SIGKILL, _KILL_WAIT_S)):
        if not patience_s:
            continue
        _send(number, found)
        if slurm_id and (steps := _steps(slurm_id)):
            with suppress(UserError):
                client.call("scancel", f"--signal={number.name[3:]}", *steps)
        deadline = time.monotonic() + patience_s
        while (found := processes.with_descendants(found)) and time.monotonic() < deadline:
            _send(signal.SIGCONT if number == signal.SIGTERM else number, found)
            time.sleep(_POLL_S)
    deadline = time.monotonic() + _KILL_WAIT_S
    while slurm_id and _steps(slurm_id):  # they hold their GPUs until they are gone
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return not found


def terminate(folder: JobFolder, supervisor: int, slurm_id: str) -> None:
    """Asks its processes on this node to end, and does not wait."""
    _send(signal.SIGTERM, _processes(folder, supervisor, slurm_id))


def allocation(slurm_id: str) -> tuple[bool, int | None]:
    """Whether it goes on, and its seconds left. If Slurm does not answer, it is taken to."""
    with suppress(UserError, ValueError):
        said = client.call(
            "squeue", "--noheader", "--states=all", f"--jobs={slurm_id}", "--format=%T %e"
        )
        state, end = said.split()
        left_s = max(0, int(int(end) - time.time())) if end.isdecimal() else None
        return state in ("RUNNING", "CONFIGURING"), left_s
    return True, None


def may_be_requeued(slurm_id: str) -> bool:
    with suppress(UserError):
        words = ["--noheader", "--states=all", f"--jobs={slurm_id}", "--Format=Requeue"]
        return client.call("squeue", *words).strip() != "0"
    return True


def _steps(slurm_id: str) -> list[str]:
    with suppress(UserError):
        said = client.call(
            "squeue", "--noheader", "--steps", f"--jobs={slurm_id}", "--format=%i %j"
        )
        steps = (line.partition(" ") for line in said.splitlines())
        return [
            step
            for step, _, name in steps
            if step.partition(".")[2].isdecimal() and not name.startswith("moetui-")
        ]
    return []


def _processes(folder: JobFolder, supervisor: int, slurm_id: str | None) -> list[psutil.Process]:
    """A local job's supervisor adopts its orphans. Slurm's does not."""
    roots = psutil.Process(supervisor).children()
    # A job that this one has submitted inherits the first.
    marks = {"MOETUI_JOB_FOLDER": str(folder.path), "SLURM_JOB_ID": slurm_id}
    for process in psutil.process_iter() if slurm_id else ():
        with suppress(psutil.Error):
            if marks.items() <= process.environ().items():
                roots.append(process)
    return [
        process
        for process in processes.with_descendants(roots)
        if process.pid not in (supervisor, os.getpid())
        and not processes.is_a_helper(process, supervisor)
    ]


def _send(number: signal.Signals, targets: list[psutil.Process]) -> None:
    for process in targets:
        with suppress(psutil.Error):
            process.send_signal(number)
