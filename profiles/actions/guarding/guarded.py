"""The job that a guard is in."""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.guard import journal, notifying
from engines.guard.journal import Event, Kind
from engines.jobs import job as jobs
from engines.jobs import lookup
from engines.jobs.backend import JobStatus, State
from engines.jobs.folder import JobFolder
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from profiles.actions import resuming
from profiles.actions.save_conflicts import save_folder
from profiles.core.profile import profile_of

_SENT = ("stalled", "slow", "nan", "failed", "restarted", "gave_up", "succeeded")


class GuardedJob:
    def __init__(self, folder: JobFolder, supervisor: int, forced: Collection[str]) -> None:
        self.folder, self.supervisor, self.forced = folder, supervisor, forced
        self.record = folder.read_record()
        is_in_slurm = self.record.backend == "slurm"
        self.slurm_id = os.environ["SLURM_JOB_ID"] if is_in_slurm else None
        start = folder.path / f"started.{os.environ.get('SLURM_RESTART_COUNT', 0)}"
        self._status = JobStatus(
            "running",
            started=start.stat().st_mtime if is_in_slurm else self.record.created,
            slurm_id=self.slurm_id,
            nodes=os.environ.get("SLURM_JOB_NODELIST") if is_in_slurm else None,
        )
        self.profile = profile_of(self.job())
        self.settings = self.profile.spec().guard
        self._mask = self.profile.masker()

    def job(self, state: State = "running", exit_code: int | None = None) -> Job:
        """From inside, Slurm need not be asked how it stands."""
        ended = None if state == "running" else time.time()
        status = replace(self._status, state=state, exit_code=exit_code, ended=ended)
        return jobs.with_status(self.folder, self.record, status)

    @cached_property
    def save_folder(self) -> Path | None:
        with suppress(UserError):
            return save_folder(resuming.profile_to_continue(self.job()))
        return None

    def attempts_events(self) -> list[Event]:
        return journal.of_this_attempt(journal.read(self.folder))

    def runs_events(self) -> list[Event]:
        """With those of the earlier segments, back to one that a person continued."""
        events: list[Event] = []
        later = None
        for segment in reversed(lookup.segments(self.job())):
            own = journal.read(segment.folder)
            if later and not any(event.new_job == later for event in own):
                break
            events, later = own + events, segment.id
        return events

    def event(
        self, kind: Kind, message: str, failure: Failure | None = None, **facts: Any
    ) -> Event:
        described = journal.described(failure) if failure else {}
        masked = {k: self._mask(v) if isinstance(v, str) else v for k, v in described.items()}
        return Event(kind, self._mask(message), failure=masked or None, **facts)

    def note(self, event: Event, job: Job | None = None) -> None:
        """Raises OSError if it cannot be recorded, though the user is told all the same."""
        try:
            journal.append(self.folder, event)
        finally:
            if self.settings.notify and event.event in _SENT:
                self._send(event, job or self.job())

    def _send(self, event: Event, job: Job) -> None:
        program, *words = self.settings.notify
        payload = {
            "event": event.event,
            "job": jobs.describe(job),
            "message": f"{job.name}: {event.message}",
            "failure": event.failure and {k: v for k, v in event.failure.items() if k != "offset"},
            "step": event.step,
            "new_job": event.new_job,
            "time": event.time,
        }
        sys.stdout.flush()
        notifying.send([os.path.expanduser(program), *words], self.record.cwd, payload)  # noqa: PTH111
