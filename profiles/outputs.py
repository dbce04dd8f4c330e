"""What the dashboard and the command line both do with a job's log."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engines import home
from engines.errors import UserError
from engines.files import why_missing
from engines.jobs import store as jobs
from engines.jobs.job import Job, inspect
from engines.logs.failure import Failure
from engines.logs.reading import Progress, ReaderFactory, Reading, latest_progress
from engines.masking import Masker
from profiles import actions
from profiles.kinds import COMMAND, KINDS


@dataclass(frozen=True)
class Output:
    """A log, and the job that wrote it if that was one of ours."""

    log: Path
    job: Job | None = None

    def refreshed(self) -> "Output":
        return of_job(inspect(self.job.folder)) if self.job else self

    def masker(self) -> Masker:
        with suppress(UserError):
            if self.job:
                return actions.profile_of(self.job).masker()
        return Masker(os.environ.items())

    def reading(self, *, keep_rows: bool = False) -> Reading:
        return Reading(self.log, self._reader(), keep_rows=keep_rows)

    def progress(self, before: Progress | None, *, is_first_look: bool) -> Progress | None:
        """Only the first look goes far back, past what many failing ranks print."""
        with suppress(UserError):
            found = latest_progress(self.log, self._reader(), 64 << 10) or before
            if found is None and is_first_look:
                return latest_progress(self.log, self._reader(), 4 << 20)
            return found
        return None

    def failure(self, reading: Reading) -> Failure | None:
        """What the log says, unless the job's own status shows that it was no failure."""
        found, job = reading.failures.failure, self.job
        if (
            found
            and job
            and (job.state == "succeeded" or (job.stop_requested and found.follows_a_stop))
        ):
            return None
        return found

    def _reader(self) -> ReaderFactory:
        kind = self.job.record.kind if self.job and self.job.record else ""
        return KINDS.get(kind, COMMAND).runner.reader


def of_job(job: Job) -> Output:
    return Output(job.log, job)


def find(reference: str) -> Output:
    """A job's id, or the path of any log file."""
    if job := jobs.find(reference):
        return of_job(job)
    path = home.typed_path(reference)
    if not reference or why_missing(path):
        raise UserError(f"there is no job or log file {reference!r}; `moetui jobs` lists the jobs")
    if path.suffix.lower() in (".gz", ".zst", ".xz", ".bz2", ".zip"):
        raise UserError(f"{path} is compressed: unpack it first")
    job = jobs.find(path.parent.name) or jobs.find(path.stem)
    return of_job(job) if job and job.log == path else Output(path)
