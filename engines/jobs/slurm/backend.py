"""A Slurm job's state: first from its own files, which cost nothing, and then from Slurm."""

import os
import re
import time
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from engines.errors import UserError, explained
from engines.files import replace_file
from engines.jobs.backend import JobStatus, State
from engines.jobs.folder import Exit, JobFolder, Record
from engines.jobs.plan import JobPlan
from engines.jobs.slurm import client, queue_cache, submission
from engines.jobs.slurm.queries import ENDED, Entry

_LEFT, _REPLACED = "LEFT_THE_QUEUE", "NUMBER_REUSED"
_WAITING = ("PENDING", "CONFIGURING", "EXPEDITING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT")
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
_MISSES_TO_LEAVE = 2  # one answer may be empty for no reason
_IN_DOUBT_S = 30 * 24 * 3600  # how long Slurm may yet turn out to hold a job that it left out
_LAST_OWN_CODE = 128  # a higher one is of a signal, such as a requeue sends
_STOP_WITHIN_S = 40  # beyond Slurm's usual KillWait


class SlurmBackend:
    def submit(self, folder: JobFolder, record: Record, plan: JobPlan) -> None:
        submission.submit(folder, record, plan)

    def status(self, folder: JobFolder, record: Record) -> JobStatus:
        with explained(f"read job {folder.id}"):
            names = os.listdir(folder.path)  # noqa: PTH208
            if "slurm_id" not in names:
                if not _recover_id(folder, record):
                    return _unconfirmed(record, is_stopped="stop" in names)
                names.append("slurm_id")
            return _Attempt(folder, names).status()

    def stop(self, folder: JobFolder, record: Record, grace_s: float) -> None:
        """Slurm's own KillWait takes the place of `grace_s`."""
        before = self.status(folder, record)
        if before.is_settled and not before.is_in_doubt:
            return
        if cluster := _other_cluster(folder):
            raise UserError(f"job {folder.id} is on cluster {cluster}: stop it from there")
        if before.slurm_id:
            submission.cancel(before.slurm_id)
        with suppress(OSError):
            if before.state in ("queued", "running") or before.is_in_doubt:
                folder.stop_request.touch(mode=0o600)
        deadline = time.monotonic() + _STOP_WITHIN_S
        while self.status(folder, record).state == "running" and time.monotonic() < deadline:
            time.sleep(0.2)


def _unconfirmed(record: Record, *, is_stopped: bool) -> JobStatus:
    """sbatch gave no id. If the job starts after a stop, it ends itself at once."""
    if is_stopped:
        return JobStatus("stopped", stop_requested=True)
    age = time.time() - record.created
    if age < _SUBMITTED_WITHIN_S or queue_cache.current().failures:
        return JobStatus("queued", problem="sbatch has not confirmed it; Slurm may hold it")
    problem = "sbatch never confirmed it, and it is not in Slurm's queue"
    is_old = age > _IN_DOUBT_S
    return JobStatus("lost", problem=problem, is_settled=is_old, is_in_doubt=not is_old)


def _other_cluster(folder: JobFolder) -> str | None:
    with suppress(OSError):
        own, here = (folder.path / "cluster").read_text(errors="replace"), client.cluster_name()
        return own if here and own != here else None
    return None


def _recover_id(folder: JobFolder, record: Record) -> bool:
    """From the queue, if moetui was killed before sbatch answered."""
    if time.time() - record.created < _ANSWERS_WITHIN_S:
        return False
    for slurm_id, entry in queue_cache.current().entries.items():
        if entry.command.startswith(str(folder.batch_script)):
            replace_file(folder.path / "slurm_id", slurm_id.encode())
            queue_cache.expect(slurm_id)
            with suppress(UserError):
                if folder.stop_request.exists():
                    submission.cancel(slurm_id)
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
        if (recorded := self._recorded()) and not self._is_in_doubt(recorded):
            return self._ended(recorded)
        if cluster := _other_cluster(self.folder):
            return replace(self._by_files(None), problem=f"it is on cluster {cluster}")
        event = max(self._time_of(name) for name in ("slurm_id", "stop", f"exit.{self.number}"))
        known = queue_cache.current(event)
        entry = known.entries.get(self.slurm_id)
        if entry and not self._is_ours(entry):
            return self._settle(Entry(state=_REPLACED, ended=known.answered))
        if entry and entry.state in ENDED:
            return self._settle(entry)
        if entry is None and recorded:
            return self._ended(recorded)
        if recorded:  # it was in the queue after all
            self.outcome.unlink(missing_ok=True)
            queue_cache.expect(self.slurm_id)
        if known.answered <= event:
            return replace(self._by_files(entry), problem=known.complaint)
        if entry:
            return replace(self._in_queue(entry), problem=known.complaint)
        if not (misses := known.misses.get(self.slurm_id, 0)):
            queue_cache.expect(self.slurm_id)  # as when the job has written its id itself
        if self.exit is None and (misses < _MISSES_TO_LEAVE or self._is_sampled(known.answered)):
            return replace(self._by_files(None), problem="Slurm's last answer did not list it")
        return self._settle(Entry(state=_LEFT, ended=known.answered))

    def _recorded(self) -> Entry | None:
        with suppress(ValidationError):
            if self.outcome.name in self.names:
                return Entry.model_validate_json(self.outcome.read_bytes())
        return None

    def _is_in_doubt(self, entry: Entry) -> bool:
        """Only its absence from the queue says that it is over, and that it was not requeued."""
        is_final = self.base.stop_requested or (self.exit and self.exit.code <= _LAST_OWN_CODE)
        is_recent = entry.ended is None or time.time() - entry.ended < _IN_DOUBT_S
        return entry.state == _LEFT and is_recent and not is_final

    def _is_sampled(self, now: float) -> bool:
        """Whether its nodes still write their samples."""
        return now - self._time_of("nodes") < _FILES_ARRIVE_S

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
        elif entry.state in (_LEFT, _REPLACED) and code is None:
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
            is_settled=not (state == "lost" and self._is_in_doubt(entry)),
            is_in_doubt=self._is_in_doubt(entry),
        )

    def _time_of(self, name: str) -> float:
        with suppress(OSError):
            return (self.folder.path / name).stat().st_mtime if name in self.names else 0
        return 0
