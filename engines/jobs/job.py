"""A job as it stands: one of ours, another of the user's Slurm jobs, or just a log."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from engines.errors import UserError
from engines.jobs import labels, redirected
from engines.jobs.backend import Backend, JobStatus
from engines.jobs.folder import JobFolder, Record
from engines.jobs.labels import Label
from engines.jobs.local import LocalBackend, is_here
from engines.jobs.plan import Outputs
from engines.jobs.slurm.backend import SlurmBackend

BACKENDS: dict[str, Backend] = {"local": LocalBackend(), "slurm": SlurmBackend()}


@dataclass(frozen=True, kw_only=True)
class Job(JobStatus):
    id: str
    log: Path
    record: Record | None  # None if it cannot be read
    own_folder: JobFolder | None = None  # None unless moetui started it
    other_logs: tuple[Path, ...] = ()  # such as its errors, if they go to a file of their own
    label: Label = field(default_factory=Label)
    is_unguarded: bool = False  # it runs, and its guard does not

    @property
    def folder(self) -> JobFolder:
        if self.own_folder is None:
            raise UserError(f"moetui did not start {self.name}, so it has no record of it")
        return self.own_folder

    @property
    def name(self) -> str:
        return self.label.name or (self.record.name if self.record else "(damaged)")

    @property
    def group(self) -> str | None:
        return self.record.membership.group if self.record and self.record.membership else None

    @property
    def is_only_a_log(self) -> bool:
        return self.own_folder is None and self.slurm_id is None

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def may_be_live(self) -> bool:
        return self.is_live or self.is_in_doubt

    @property
    def runs_here(self) -> bool:
        return self.is_live and self.record is not None and is_here(self.record)

    @property
    def place(self) -> str:
        """Where it runs or ran, if that is known yet."""
        is_local = self.record is not None and self.record.backend == "local"
        return self.record.host if self.record and is_local else self.nodes or ""

    @property
    def elapsed_s(self) -> float | None:
        until = time.time() if self.is_live else self.ended
        return max(0, until - self.started) if self.started is not None and until else None


def inspect(folder: JobFolder) -> Job:
    """Never raises: a job that cannot be read is `lost`, with the reason."""
    record = None
    try:
        record = folder.read_record()
        status = backend_of(record).status(folder, record)
    except UserError as error:
        status = JobStatus("lost", problem=str(error))
    return with_status(folder, record, status)


def with_status(folder: JobFolder, record: Record | None, status: JobStatus) -> Job:
    outputs, number = (
        record.outputs if record else Outputs(),
        (status.slurm_id or "").split(";")[0],
    )
    log, *others = redirected.logs(
        outputs, folder.path, folder.log(record), number, status.started, status.ended
    )
    return Job(
        **vars(status),
        id=folder.id,
        log=log,
        record=record,
        own_folder=folder,
        other_logs=tuple(others),
        label=labels.read(folder.path),
        is_unguarded=status.state == "running"
        and not status.stop_requested
        and folder.has_lost_its_guard(status.started or time.time()),
    )


def backend_of(record: Record) -> Backend:
    if record.backend not in BACKENDS:
        raise UserError(f"the job ran on {record.backend!r}, which this moetui does not know")
    return BACKENDS[record.backend]


def describe(job: Job) -> dict[str, object]:
    """As JSON has it."""
    record = job.record
    return {
        "id": job.id,
        "kind": record and record.kind,
        "state": job.state,
        "exit_code": job.exit_code,
        "log": str(job.log),
        "other_logs": [*map(str, job.other_logs)],
        "name": record and job.name,
        "note": job.label.note,
        "group": job.group,
        "folder": job.own_folder and str(job.own_folder.path),
        "host": (record and record.host) or None,
        "created": record and record.created,
        "elapsed_s": job.elapsed_s,
        "git_commit": record and record.git_commit,
        "git_dirty": record and record.git_dirty,
        "problem": job.problem,
        "reason": job.reason,
        "backend": record and record.backend,
        "slurm_id": job.slurm_id,
        "nodes": job.nodes,
        "continues": record and record.continues,
        "unguarded": job.is_unguarded,
    }
