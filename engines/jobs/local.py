"""Runs jobs on this machine, detached from the dashboard and the terminal."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import psutil

from engines.errors import UserError, explained
from engines.files import create_file
from engines.jobs import processes, terminating
from engines.jobs.backend import JobStatus, State
from engines.jobs.folder import JobFolder, Record
from engines.jobs.plan import JobPlan

# A shell of its own, so that nothing in the user's set-up lines can keep the status unwritten.
# `1<>` overwrites the bytes reserved at launch, which works on a full disk.
_SUPERVISOR = """
trap : HUP INT TERM
cd "$1" || exit
mask=$(umask); umask 077
echo $$ > pid
[[ ! -e waiting ]] || . ./turn.sh
attempt() { (umask "$mask"; exec "$BASH" "$1"); }
guarded() { attempt "$1"; }
[[ ! -r guard/guard.sh ]] || . guard/guard.sh
guarded "$1/run.sh"
code=$?
printf '%-3d' $code 1<> .exit && command -p mv .exit exit.0
"""
_START_WITHIN_S = 10


class LocalBackend:
    def submit(self, folder: JobFolder, record: Record, plan: JobPlan) -> None:
        bash = shutil.which("bash")
        if bash is None:
            raise UserError("cannot start the job: bash is not on PATH")
        if plan.after:
            with explained(f"prepare job {folder.id}"):
                turn = Path(__file__).with_name("turn.sh").read_bytes()
                create_file(folder.hidden.path / "turn.sh", turn)
                create_file(folder.hidden.path / "waiting", "\n".join([*plan.after, ""]).encode())
        detach = [sys.executable, "-I", "-S", str(Path(__file__).with_name("detach.py"))]
        # It reveals the folder, so that a job is there just if it starts, whenever we are killed.
        detach += [str(folder.hidden.path), str(folder.path)]
        own = {processes.MARK: folder.id, "MOETUI_JOB_FOLDER": str(folder.path)}
        # Python would hold its output back, as the log is no terminal. A script gets no more.
        usual = {} if plan.ending else {"PYTHONUNBUFFERED": "1"}
        with explained("start the job"), folder.hidden.log(record).open("ab") as log:
            done = subprocess.run(
                [
                    *detach,
                    bash,
                    "--norc",
                    "-c",
                    _SUPERVISOR,
                    processes.SUPERVISOR,
                    str(folder.path),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**usual, **os.environ, **own},
                start_new_session=True,
                check=False,
            )
        if done.returncode:
            raise UserError(f"cannot start the job: {os.strerror(done.returncode)}")
        deadline = time.monotonic() + 1
        while _recorded_pid(folder) is None and time.monotonic() < deadline:
            time.sleep(0.005)

    def status(self, folder: JobFolder, record: Record) -> JobStatus:
        status = self._status(folder, record)
        if record.membership is None:
            return status
        if (folder.path / "waiting").exists():
            state: State = "queued" if status.state == "running" else status.state
            reason = "its turn" if state == "queued" else None
            return replace(status, state=state, started=None, reason=reason)
        with suppress(OSError):
            return replace(status, started=(folder.path / "started.0").stat().st_mtime)
        return status

    def _status(self, folder: JobFolder, record: Record) -> JobStatus:
        exit_, stopped = folder.read_exit(), folder.stop_request.exists()
        # A stopped job is over only when its whole tree is, which may be after it has a status.
        if exit_ is None or stopped:
            if (liveness := self._poll(folder, record)) != "gone":
                return JobStatus(liveness, started=record.created, stop_requested=stopped)
            # It may have ended between the two looks.
            exit_, stopped = folder.read_exit(), folder.stop_request.exists()
        over = JobStatus("stopped", started=record.created, stop_requested=stopped, is_settled=True)
        if exit_:
            state: State = "stopped" if stopped else "failed" if exit_.code else "succeeded"
            return replace(over, state=state, exit_code=exit_.code, ended=exit_.time)
        with suppress(OSError):
            over = replace(over, ended=folder.log(record).stat().st_mtime)
        problem = "ended without an exit status: it was killed outright, or the machine restarted"
        return over if stopped else replace(over, state="lost", problem=problem)

    def _poll(self, folder: JobFolder, record: Record) -> Literal["queued", "running", "gone"]:
        if not is_here(record):  # login nodes share the home, but not their processes
            return "gone" if folder.read_exit() else "running"
        just_created = time.time() - record.created < _START_WITHIN_S
        if _supervisor(folder) or processes.search(folder.id, fresh=just_created):
            return "running"
        return "queued" if just_created and not (folder.path / "pid").exists() else "gone"

    def stop(self, folder: JobFolder, record: Record, grace_s: float) -> None:
        if self._poll(folder, record) == "gone":
            return
        if not is_here(record):
            raise UserError(f"job {folder.id} runs on {record.host}: stop it from there")
        folder.request_stop()
        supervisor = _supervisor(folder)
        terminating.end(folder.id, supervisor.pid if supervisor else None, grace_s)


def is_here(record: Record) -> bool:
    return record.backend == "local" and record.host == socket.gethostname()


def workers(folder: JobFolder) -> list[psutil.Process]:
    """The job's processes, without the shell that supervises them and the guard."""
    supervisor = _supervisor(folder)
    if supervisor is None:
        return processes.search(folder.id)
    found = processes.with_descendants([supervisor])[1:]
    return [each for each in found if not processes.is_a_helper(each, supervisor.pid)]


def _supervisor(folder: JobFolder) -> psutil.Process | None:
    pid = _recorded_pid(folder)
    return None if pid is None else processes.marked(pid, folder.id)


def _recorded_pid(folder: JobFolder) -> int | None:
    try:
        return int((folder.path / "pid").read_bytes())
    except (OSError, ValueError):
        return None
