"""A job's state, worked out from its folder and its backend."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from engines.errors import UserError
from engines.jobs.backend import Backend
from engines.jobs.folder import JobFolder, Record
from engines.jobs.local import LocalBackend, is_here

State = Literal["queued", "running", "succeeded", "failed", "stopped", "lost"]
BACKENDS: dict[str, Backend] = {"local": LocalBackend()}


@dataclass(frozen=True)
class Job:
    folder: JobFolder
    record: Record | None  # None if it cannot be read
    state: State
    exit_code: int | None = None
    ended: float | None = None
    problem: str | None = None
    stop_requested: bool = False

    @property
    def id(self) -> str:
        return self.folder.id

    @property
    def name(self) -> str:
        return self.record.name if self.record else "(damaged)"

    @property
    def log(self) -> Path:
        return self.folder.log(self.record)

    @property
    def is_live(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def runs_here(self) -> bool:
        return self.is_live and self.record is not None and is_here(self.record)

    @property
    def elapsed_s(self) -> float | None:
        until = time.time() if self.is_live else self.ended
        return max(0, until - self.record.created) if self.record and until else None


def inspect(folder: JobFolder) -> Job:
    """Never raises: a job that cannot be read is `lost`, with the reason."""
    record = None
    try:
        record = folder.read_record()
        return _current(folder, record)
    except UserError as error:
        return Job(folder, record, "lost", problem=str(error))


def backend_of(record: Record) -> Backend:
    if record.backend not in BACKENDS:
        raise UserError(f"the job ran on {record.backend!r}, which this moetui does not know")
    return BACKENDS[record.backend]


def _current(folder: JobFolder, record: Record) -> Job:
    exit_ = folder.read_exit()
    stopped = folder.stop_request.exists()
    # A stopped job is over only when its whole tree is, which may be after the status is written.
    if exit_ is None or stopped:
        liveness = backend_of(record).poll(folder, record)
        if liveness != "gone":
            return Job(folder, record, liveness, stop_requested=stopped)
        # It may have ended between the two looks.
        exit_, stopped = folder.read_exit(), folder.stop_request.exists()
    if exit_:
        state: State = "stopped" if stopped else "failed" if exit_.code else "succeeded"
        return Job(folder, record, state, exit_.code, exit_.time, stop_requested=stopped)
    last_output = None
    with suppress(OSError):
        last_output = folder.log(record).stat().st_mtime
    if stopped:
        return Job(folder, record, "stopped", ended=last_output, stop_requested=True)
    problem = "ended without an exit status: it was killed outright, or the machine restarted"
    return Job(folder, record, "lost", ended=last_output, problem=problem)
