"""What takes in more than one of our job folders: chains, and jobs that only Slurm knows."""

from collections.abc import Iterable
from dataclasses import replace

from engines import home
from engines.jobs import external, store
from engines.jobs.job import Job, inspect
from engines.jobs.slurm import client, submission

MAX_SEGMENTS = 200


def refreshed(job: Job) -> Job:
    return inspect(job.own_folder) if job.own_folder else external.refreshed(job)


def stop(job: Job, grace_s: float = store.GRACE_S) -> Job:
    """With the segments queued behind it, last first: its end would set the next one going."""
    if job.own_folder is None and job.slurm_id:
        submission.cancel(job.slurm_id)
        return replace(job, stop_requested=job.is_live)
    for later in reversed(continuations(job, store.list_jobs()) if job.may_be_live else []):
        if later.may_be_live and later.state != "running":
            store.stop(later, grace_s)
    return store.stop(job, grace_s)


def other_slurm_jobs() -> list[Job]:
    return external.slurm_jobs(home.jobs_folder())


def by_slurm_id(number: str) -> Job | None:
    if not number.isdecimal():
        return None
    jobs = (job for job in (*other_slurm_jobs(), *store.list_jobs()) if job.slurm_id)
    return next((job for job in jobs if client.number_of(job.slurm_id or "") == number), None)


def segments(job: Job) -> list[Job]:
    """The jobs that this one continues, from the first, and then itself."""
    chain = [job]
    while len(chain) < MAX_SEGMENTS and (record := chain[0].record) and record.continues:
        earlier = store.find(record.continues)
        if earlier is None or any(earlier.id == other.id for other in chain):
            break
        chain.insert(0, earlier)
    return chain


def continuations(job: Job, among: Iterable[Job]) -> list[Job]:
    """Those that follow it, directly or not, oldest first."""
    ids, later = {job.id}, []
    for other in sorted(among, key=lambda other: other.record.created if other.record else 0):
        if other.record and other.record.continues in ids:
            ids.add(other.id)
            later.append(other)
    return later
