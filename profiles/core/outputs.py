"""What the dashboard and the command line both do with a job's log."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines import home
from engines.errors import UserError
from engines.files import why_missing
from engines.guard import journal
from engines.jobs import external, groups, lookup
from engines.jobs import store as jobs
from engines.jobs.folder import JobFolder
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from engines.logs.diagnosis.signatures import Priority
from engines.logs.formats import sweep_failure
from engines.logs.formats.registry import named, part_of
from engines.logs.formats.sweep_marks import SweepParser
from engines.logs.io import tensorboard
from engines.logs.io.encoding import require_text
from engines.logs.io.file import last_written
from engines.logs.io.streams import other_stream
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from engines.logs.parser import ParserFactory
from engines.logs.scan import LogScan, latest_progress
from engines.masking import Masker
from profiles.core import log_sources, run_files
from profiles.core.profile import profile_of
from profiles.core.registry import KINDS, SCRIPT

Tables = dict[str, list[dict[str, Any]]]
_RECENT_S = 30 * 60  # a log without a job that was written to since may still be live


@dataclass(frozen=True)
class Output:
    """A log, and the job that wrote it if that is known."""

    log: Path
    job: Job | None = None
    others: tuple[Path, ...] = ()  # the run's other files

    @property
    def is_events(self) -> bool:
        """Whether it is a folder of TensorBoard's."""
        return self.log.is_dir() and bool(tensorboard.files_of(self.log))

    def refreshed(self) -> "Output":
        return of_job(lookup.refreshed(self.job)) if self.job else self

    def masker(self) -> Masker:
        mask = Masker(os.environ.items())
        with suppress(UserError):
            mask = profile_of(self.job).masker() if self.job else mask
        return mask.knowing(self.job.record.fingerprints) if self.job and self.job.record else mask

    def scan(self, *, keep_rows: bool = False) -> LogScan:
        earlier = run_files.before(self.log, self.others) if self.others else ()
        return LogScan(self.log, self.parser(), keep_rows=keep_rows, earlier=earlier)

    def progress(self, before: Progress | None, *, is_first_poll: bool) -> Progress | None:
        """Only the first poll goes far back, past what many failing ranks print."""
        with suppress(UserError):
            found = latest_progress(self.log, self.parser(), 64 << 10) or before
            if found is None and is_first_poll:
                return latest_progress(self.log, self.parser(), 4 << 20)
            return found
        return None

    def failure(self, scan: LogScan) -> Failure | None:
        """What the log says, unless the job's own status shows that it was no failure."""
        if self.job and (ended_for := journal.verdict(self.job.own_folder)):
            return ended_for
        found, job = scan.failures.failure, self.job
        # A file of errors shows little of what a job got over, so it counts only at the job's end.
        if not (job and job.is_live) and (others := self.others or self._its_errors()):
            found = run_files.failure(scan, others)
        if (parser := part_of(scan.parser, SweepParser)) and parser.sweep.steps:
            found = sweep_failure.of_sweep(self.log, parser.sweep, found)
        if job is None:
            return found
        if found is None or (job.stop_requested and found.follows_a_stop):
            return None
        folder = job.own_folder if job.is_live and found.file is None else None
        if folder and found.offset < journal.offset_of_this_attempt(folder, self.log):
            return None  # a restart has dealt with it, though no new step shows that yet
        return None if job.state == "succeeded" and not _is_hidden(found, job, scan) else found

    def alerts(self, scan: LogScan, failure: Failure | None) -> list[Alert]:
        found = scan.alerts(time.time(), is_live=self.seems_live(failure))
        return journal.with_stall(found, self.job)

    def masked(self, tables: Tables) -> Tables:
        """The cause of a failed step is a line of the log, which may hold a secret."""
        mask = self.masker()
        return {
            name: [
                {key: mask(v) if isinstance(v, str) else v for key, v in row.items()}
                for row in rows
            ]
            for name, rows in tables.items()
        }

    def seems_live(self, failure: Failure | None) -> bool:
        if self.job:
            return self.job.state == "running"
        with suppress(OSError):
            return failure is None and time.time() - last_written(self.log) < _RECENT_S
        return False

    def _its_errors(self) -> tuple[Path, ...]:
        """Of a Slurm job that moetui did not start."""
        is_foreign = self.job is not None and self.job.own_folder is None
        return (other,) if is_foreign and (other := other_stream(self.log)) else ()

    def parser(self) -> ParserFactory:
        kind = self.job.record.kind if self.job and self.job.record else ""
        return named(KINDS[kind].hooks.log_format if kind in KINDS else None)


def _is_hidden(failure: Failure, job: Job, scan: LogScan) -> bool:
    """A script that ends with `| tee`, or with an `echo`, succeeds though its training has not."""
    progress = scan.parser.progress
    is_complete = progress is not None and progress.is_complete
    is_a_scripts = job.record is not None and job.record.kind == SCRIPT.name
    return is_a_scripts and not is_complete and failure.priority != Priority.HINT


def of_job(job: Job) -> Output:
    return Output(job.log, None if job.is_only_a_log else job, job.other_logs)


def find(reference: str) -> Output:
    return of_job(find_job(reference))


def find_job(reference: str, *, may_be_late: bool = False) -> Job:
    """By our id, by the path of its folder or of any log file, or by Slurm's id."""
    if reference == log_sources.STANDARD_INPUT:
        copy, _ = log_sources.standard_input()
        require_text(copy)
        return external.of_log(copy)
    if job := jobs.find(reference):
        return job
    path = home.typed_path(reference)
    if not reference or why_missing(path):
        if job := lookup.by_slurm_id(reference) or groups.named(reference):
            return job
        if not (may_be_late and (path.suffix or "/" in reference) and path.parent.is_dir()):
            raise UserError(
                f"there is no job or log file {reference!r}; `moetui jobs` lists the jobs"
            )
    if os.path.isfile(path / "job.json"):  # noqa: PTH113
        return _of_folder(JobFolder(Path(os.path.realpath(path))))
    require_text(path)
    job = jobs.find(path.parent.name) or jobs.find(path.stem)
    if job and path in (job.log, *job.other_logs):
        return job
    files = log_sources.of(path)
    return external.of_log(path, files.main, files.others)


def _of_folder(folder: JobFolder) -> Job:
    """A copy, or a job of another home, is only a log: its processes are not ours to ask about."""
    job = jobs.find(folder.id)
    if job and os.path.realpath(job.folder.path) == str(folder.path):
        return job
    log = folder.log(folder.read_record())
    require_text(log)
    return external.of_log(log)
