"""All of a user's jobs: launch, list, find, stop and delete."""

import glob
import os
import time
from collections.abc import Iterable

from engines import home
from engines.errors import UserError, explained
from engines.files import remove_leftovers
from engines.jobs import folder, processes, redirected, terminating
from engines.jobs.folder import JobFolder
from engines.jobs.job import Job, backend_of, inspect
from engines.jobs.plan import JobPlan

GRACE_S = 10.0
SHORT_ID_LENGTH = 6


def launch(plan: JobPlan, *, name: str, kind: str, snapshot: str) -> Job:
    root = home.jobs_folder()
    remove_leftovers(root, ".new-*")
    for earlier in list_jobs() if plan.outputs.main else []:
        if not earlier.is_live and glob.escape(str(earlier.log)) in plan.outputs.main:
            redirected.keep(earlier.log, earlier.folder.path)
    created, record = folder.create(root, plan, name=name, kind=kind, snapshot=snapshot)
    try:
        backend_of(record).submit(created, record, plan)
    except UserError:
        created.remove(record)
        raise
    return inspect(created)


def list_jobs(known: Iterable[Job] = (), most_new: int | None = None) -> list[Job]:
    """Newest first. Jobs in `known` that are settled are not read again.

    Of those that are not in `known`, only the newest `most_new` are read and listed.
    """
    before = {job.id: job for job in known}
    root, every = home.jobs_folder(), set(ids())
    new = sorted(every - before.keys(), reverse=True)[:most_new]  # an id starts with its time
    kept = [job for job in before.values() if job.id in every]
    jobs = [job if job.is_settled else inspect(JobFolder(root / job.id)) for job in kept]
    jobs += [inspect(JobFolder(root / job_id)) for job_id in new]
    return sorted(jobs, key=lambda job: job.record.created if job.record else 0, reverse=True)


def find(reference: str) -> Job | None:
    """The job with this id, or with this last part of one."""
    matches = [job_id for job_id in ids() if reference in (job_id, job_id[-SHORT_ID_LENGTH:])]
    if len(matches) > 1:
        raise UserError(f"{reference} fits several jobs: {', '.join(sorted(matches))}")
    return inspect(JobFolder(home.jobs_folder() / matches[0])) if matches else None


def wait(job: Job) -> Job:
    """Past any requeue. If Slurm does not answer, the job's own exit status is enough."""
    while job.is_live or (job.slurm_id and not (job.is_settled or job.problem)):
        time.sleep(0.5 if job.slurm_id else 0.1)
        job = inspect(job.folder)
    return job


def stop(job: Job, grace_s: float = GRACE_S) -> Job:
    """End every process of the job. One that had already ended keeps its state."""
    job = inspect(job.folder)
    if job.record is None:
        terminating.end(job.id, None, grace_s)  # the mark on them needs no record
        return job
    backend_of(job.record).stop(job.folder, job.record, grace_s)
    return inspect(job.folder)


def delete(job: Job) -> None:
    """A job of another host may be deleted while it seems to run: that host may be gone."""
    job = inspect(job.folder)
    if job.runs_here or (job.is_live and job.slurm_id) or processes.search(job.id):
        raise UserError(f"job {job.id} is still running, or has left a process: stop it first")
    job.folder.remove(job.record)


def ids() -> list[str]:
    root = home.jobs_folder()
    with explained(f"list the jobs in {root}"):
        if not root.exists():
            return []
        with os.scandir(root) as entries:
            return [entry.name for entry in entries if entry.name[0] != "." and entry.is_dir()]
