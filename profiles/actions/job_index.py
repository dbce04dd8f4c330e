"""The list of jobs, as a front end keeps it fresh. A refresh reads files, and may ask Slurm."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.jobs.job import Job
from profiles.actions import save_conflicts, summaries
from profiles.actions.summaries import JobSummary

_NEARBY = 60  # ended jobs on each side of the focus whose logs are read


@dataclass(frozen=True)
class JobIndex:
    """Watched logs, and then all the jobs, newest first, with how far each has come."""

    jobs: tuple[Job, ...] = ()
    summaries: dict[str, JobSummary] = field(default_factory=dict)
    saves: dict[str, Path | None] = field(default_factory=dict)  # the live jobs' checkpoint folders
    problem: str | None = None

    def count(self, state: str) -> int:
        return sum(job.state == state and not job.is_only_a_log for job in self.jobs)

    @property
    def is_busy(self) -> bool:
        return any(job.is_live for job in self.jobs)

    def with_job(self, job: Job) -> "JobIndex":
        return replace(self, jobs=(job, *self.without(job).jobs))

    def without(self, job: Job) -> "JobIndex":
        return replace(self, jobs=tuple(other for other in self.jobs if other.id != job.id))

    def ended_since(self, earlier: "JobIndex") -> list[Job]:
        were_live = {job.id for job in earlier.jobs if job.is_live}
        return [job for job in self.jobs if job.id in were_live and not job.is_live]

    def save_conflicts(self, job: Job) -> list[Job]:
        """Other live jobs that save to its folder, and are not of its chain."""
        if (folder := self.saves.get(job.id)) is None:
            return []
        sharing = [other for other in self.jobs if self.saves.get(other.id) == folder]
        return save_conflicts.apart_from_the_chain(job, sharing)

    def new_since(self, earlier: "JobIndex") -> int:
        return len({job.id for job in self.jobs} - {job.id for job in earlier.jobs})

    def refreshed(self, focus: int | None, most_new: int | None = None) -> "JobIndex":
        """Logs are read for the jobs around number `focus`, and with None for no job.

        Of the jobs that are not listed yet, the newest `most_new` are added.
        """
        try:
            jobs = self._jobs_now(most_new)
        except UserError as error:
            return replace(self, problem=str(error))
        seen = dict(self.summaries)
        stale = {job.id for job in self.jobs if job.is_live}
        for job in jobs[max(0, focus - _NEARBY) : focus + _NEARBY] if focus is not None else ():
            if job.id not in seen or (job.id in stale and not job.is_only_a_log):
                seen[job.id] = summaries.of(job, seen.get(job.id))
            stale.discard(job.id)
        for job_id in stale:
            seen.pop(job_id, None)
        saves = {
            job.id: self.saves[job.id]
            if job.id in self.saves
            else save_conflicts.save_folder_of(job)
            for job in jobs
            if job.is_live
        }
        return JobIndex(jobs, seen, saves)

    def _jobs_now(self, most_new: int | None) -> tuple[Job, ...]:
        """Another Slurm job stays on the list after Slurm has forgotten it."""
        outside = {job.id: lookup.refreshed(job) for job in self.jobs if job.own_folder is None}
        others = {job.id: job for job in lookup.other_slurm_jobs()} | outside
        jobs = [*store.list_jobs(self.jobs, most_new), *others.values()]
        jobs.sort(
            key=lambda job: (job.is_only_a_log, job.record.created if job.record else 0),
            reverse=True,
        )
        return tuple(jobs)
