"""Repeated looks at jobs. Each look reads files, so a front end takes it off its own thread."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from engines.errors import UserError
from engines.jobs import store
from engines.jobs.job import Job, inspect
from engines.jobs.usage import ProcessUse, UsageSampler
from engines.logs.failure import Failure
from engines.logs.reading import Chart, ExpertLoad, Progress
from profiles import outputs

_READ_PER_LOOK = 2 << 20  # so that the plots of a huge log fill in as it is read
_NEARBY = 60  # ended jobs on each side of the focus whose progress is read


@dataclass(frozen=True)
class Sight:
    job: Job
    charts: list[Chart]
    expert_load: ExpertLoad | None
    failure: Failure | None
    processes: list[ProcessUse]
    is_behind: bool  # there is more of the log to read


class Watch:
    """Follows one job."""

    def __init__(self, job: Job) -> None:
        self._folder = job.folder
        self._reading = outputs.of_job(job).reading()
        self._usage = UsageSampler(job.folder)

    def look(self) -> Sight:
        job, reading, is_behind = inspect(self._folder), self._reading, False
        with suppress(UserError):  # whoever shows the log says why it cannot be read
            is_behind = reading.advance(finished=not job.is_live, limit=_READ_PER_LOOK)
        return Sight(
            job=job,
            charts=[chart.copy() for chart in reading.reader.charts],
            expert_load=reading.reader.expert_load,
            failure=None if is_behind else outputs.of_job(job).failure(reading),
            processes=self._usage.sample() if job.runs_here else [],
            is_behind=is_behind,
        )


@dataclass(frozen=True)
class Roster:
    """All the jobs, newest first, with how far each has come."""

    jobs: tuple[Job, ...] = ()
    progress: dict[str, Progress | None] = field(default_factory=dict)
    problem: str | None = None

    @property
    def running(self) -> int:
        return sum(job.is_live for job in self.jobs)

    def with_job(self, job: Job) -> "Roster":
        return replace(self, jobs=(job, *self.without(job).jobs))

    def without(self, job: Job) -> "Roster":
        return replace(self, jobs=tuple(other for other in self.jobs if other.id != job.id))

    def refreshed(self, focus: int | None) -> "Roster":
        """Progress is read for the jobs around number `focus`, and with None for no job."""
        try:
            jobs = tuple(store.list_jobs(self.jobs))
        except UserError as error:
            return replace(self, problem=str(error))
        progress = dict(self.progress)
        stale = {job.id for job in self.jobs if job.is_live}
        for job in jobs[max(0, focus - _NEARBY) : focus + _NEARBY] if focus is not None else ():
            if (is_new := job.id not in progress) or job.id in stale:
                stale.discard(job.id)
                look = outputs.of_job(job).progress
                progress[job.id] = look(progress.get(job.id), is_first_look=is_new)
        for job_id in stale:
            progress.pop(job_id, None)
        return Roster(jobs, progress)
