"""A Slurm job's state: first from its own files, which cost nothing, and then from Slurm."""

import os
import re
import time
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from engines.errors import explained
from engines.files import replace_file
from engines.jobs.backend import JobStatus, State
from engines.jobs.folder import Exit, JobFolder, Record
from engines.jobs.plan import JobPlan
from engines.jobs.slurm import queue_cache, submission
from engines.jobs.slurm.queries import ENDED, Entry

_LEFT = "LEFT_THE_QUEUE"
_WAITING = ("PENDING", "CONFIGURING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_ENDINGS: dict[str, State] = {
    "COMPLETED": "succeeded",
    "CANCELLED": "stopped",
    "REVOKED": "stopped",
}
_CAUSES = {
    "SUSPENDED": "suspended",
    "TIMEOUT": "time limit",
    "DEADLINE": "deadline",
    "NODE_FAIL": "node failure",
    "BOOT_FAIL": "node failure",
    "OUT_OF_MEMORY": "out of memory",
    "PREEMPTED": "preempted",
}
_ANSWERS_WITHIN_S, _SUBMITTED_WITHIN_S = 10, 120  # of sbatch: as a rule, and at worst
_FILES_ARRIVE_S = 60  # NFS may show a file this much later than Slurm shows the end
_STOP_WITHIN_S = 40  # beyond Slurm's usual KillWait


class SlurmBackend:
    def submit(self, folder: JobFolder, record: Record, plan: JobPlan) -> None:
        submission.submit(folder, record, plan)

    def status(self, folder: JobFolder, record: Record) -> JobStatus:
        with explained(f"read job {folder.id}"):
            names = os.listdir(folder.path)  # noqa: PTH208
            if "slurm_id" not in names:
                if not _recover_id(folder, record):
                    if time.time() - record.created < _SUBMITTED_WITHIN_S:
                        return JobStatus("queued")
                    return JobStatus("lost", problem="moetui ended before Slurm had taken the job")
                names.append("slurm_id")
            return _Attempt(folder, names).status()

    def stop(self, folder: JobFolder, record: Record, grace_s: float) -> None:
        """Slurm's own KillWait takes the place of `grace_s`."""
        before = self.status(folder, record)
        if before.is_settled or before.slurm_id is None:
            return
        submission.cancel(before.slurm_id)
        with suppress(OSError):
            if before.state in ("queued", "running"):
                folder.stop_request.touch(mode=0o600)
        deadline = time.monotonic() + _STOP_WITHIN_S
        while self.status(folder, record).state == "running" and time.monotonic() < deadline:
            time.sleep(0.2)


def _recover_id(folder: JobFolder, record: Record) -> bool:
    """From the queue, if moetui was killed before sbatch answered."""
    if time.time() - record.created < _ANSWERS_WITHIN_S:
        return False
    for slurm_id, entry in queue_cache.current().entries.items():
        if entry.command.startswith(str(folder.batch_script)):
            replace_file(folder.path / "slurm_id", slurm_id.encode())
            queue_cache.expect(slurm_id)
            return True
    return False


def of_entry(slurm_id: str, entry: Entry) -> JobStatus:
    """By Slurm's word alone."""
    state: State = "queued" if entry.state.startswith(_WAITING) else "running"
    if entry.state in ENDED:
        state = _ENDINGS.get(entry.state, "failed")
    return JobStatus(
        state,
        exit_code=entry.exit_code,
        started=entry.started,
        ended=entry.ended,
        reason=entry.reason or None if state == "queued" else _CAUSES.get(entry.state),
        is_settled=entry.state in ENDED,
        slurm_id=slurm_id,
        nodes=entry.nodes or None,
    )


class _Attempt:
    """The latest time that the job was started. A requeue leads to another."""

    def __init__(self, folder: JobFolder, names: list[str]) -> None:
        self.folder, self.names = folder, names
        starts = re.findall(r"^started\.(\d{1,9})$", "\n".join(names), re.M)
        self.number = max(map(int, starts), default=0)
        self.slurm_id = (folder.path / "slurm_id").read_text(errors="replace").strip()
        self.exit: Exit | None = folder.read_exit(self.number)
        self.outcome = folder.path / f"outcome.{self.number}"
        start = folder.path / f"started.{self.number}"
        self.base = JobStatus(
            "running" if starts else "queued",
            started=start.stat().st_mtime if starts else None,
            nodes=start.read_text(errors="replace").strip() if starts else None,
            slurm_id=self.slurm_id,
            stop_requested="stop" in names,
        )

    def status(self) -> JobStatus:
        if self.outcome.name in self.names:
            with suppress(ValidationError):
                return self._ended(Entry.model_validate_json(self.outcome.read_bytes()))
        event = max(self._time_of(name) for name in ("slurm_id", "stop", f"exit.{self.number}"))
        known = queue_cache.current(event)
        entry = known.entries.get(self.slurm_id)
        if entry and not self._is_ours(entry):
            entry = None
        if known.answered <= event and not (entry and entry.state in ENDED):
            found = self._by_files(entry)
        elif entry and entry.state not in ENDED:
            found = self._in_queue(entry)
        else:
            return self._settle(entry or Entry(state=_LEFT, ended=known.answered))
        return replace(found, problem=known.complaint)

    def _is_ours(self, entry: Entry) -> bool:
        """Slurm reuses numbers. A site's wrapper for sbatch may hide our script's path."""
        if entry.submitted is None or self.folder.id in entry.command + entry.log:
            return True
        return abs(entry.submitted - self._time_of("slurm_id")) < _SUBMITTED_WITHIN_S

    def _by_files(self, earlier: Entry | None) -> JobStatus:
        """Slurm's last word is older than what the folder shows."""
        if earlier and earlier.restarts > self.number and not self.base.stop_requested:
            return self._in_queue(earlier)
        if self.exit or (self.base.stop_requested and self.base.state == "queued"):
            return replace(self._ended(Entry(state=_LEFT)), is_settled=False)
        return self.base

    def _in_queue(self, entry: Entry) -> JobStatus:
        is_requeued = entry.restarts > self.number
        if self.base.stop_requested and (is_requeued or self.base.state == "queued"):
            return self._by_files(None)
        if entry.state.startswith(_WAITING) or (is_requeued and entry.state != "RUNNING"):
            if is_requeued or self.base.state == "queued":
                reason = ", ".join(filter(None, ["requeued" * is_requeued, entry.reason]))
                return JobStatus("queued", reason=reason or None, slurm_id=self.slurm_id)
            return self.base  # it has started since
        if self.exit and not is_requeued:
            return self._by_files(None)  # it is completing
        running = replace(of_entry(self.slurm_id, entry), stop_requested=self.base.stop_requested)
        return (
            running if is_requeued else replace(running, started=self.base.started or entry.started)
        )

    def _settle(self, entry: Entry) -> JobStatus:
        found = self._ended(entry)
        just_ended = time.time() - max(self._time_of(name) for name in self.names) < _FILES_ARRIVE_S
        if entry.state == _LEFT and self.exit is None and just_ended and found.state == "lost":
            return replace(found, is_settled=False)
        with suppress(OSError):
            replace_file(self.outcome, entry.model_dump_json().encode())
            queue_cache.forget(self.slurm_id)
        return found

    def _ended(self, entry: Entry) -> JobStatus:
        code = self.exit.code if self.exit else entry.exit_code if self.base.started else None
        cause, problem = _CAUSES.get(entry.state), None
        state: State = "failed" if cause or code or entry.state == "FAILED" else "succeeded"
        if _ENDINGS.get(entry.state) == "stopped" or (self.base.stop_requested and not cause):
            state = "stopped"
        elif entry.state == _LEFT and code is None:
            state, problem = "lost", "it has left Slurm's queue without an exit status"
        elif state == "failed" and not self.base.started:
            problem = f"Slurm says {entry.state} {entry.reason}".strip() + (
                "; the job never wrote to its folder, which the nodes may not see"
            )
        return replace(
            self.base,
            state=state,
            exit_code=code,
            ended=self.exit.time if self.exit else entry.ended or self._time_of("stop"),
            reason=cause,
            problem=problem,
            is_settled=True,
        )

    def _time_of(self, name: str) -> float:
        with suppress(OSError):
            return (self.folder.path / name).stat().st_mtime if name in self.names else 0
        return 0
