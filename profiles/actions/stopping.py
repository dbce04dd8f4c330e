"""Stops a job without cutting a checkpoint short."""

import time
from pathlib import Path

from engines.jobs import lookup, store
from engines.jobs.job import Job
from engines.megatron import checkpoints
from profiles.actions.save_conflicts import save_folder_of
from profiles.core import outputs

_LONGEST_SAVE_S = 15 * 60


def stop(job: Job, grace_s: float | None = None) -> Job:
    """With a `grace_s` of the user's, it does not wait for a checkpoint."""
    deadline = time.monotonic() + _LONGEST_SAVE_S
    folder = _saving_to(job) if grace_s is None else None
    while folder and job.state == "running" and time.monotonic() < deadline:
        if not checkpoints.is_being_written(folder):
            break
        time.sleep(0.2)
        job = lookup.refreshed(job)
    return lookup.stop(job, store.GRACE_S if grace_s is None else grace_s)


def is_saving(job: Job) -> bool:
    folder = _saving_to(job)
    return folder is not None and checkpoints.is_being_written(folder)


def at_stake(job: Job) -> str:
    """What a stop would wait for or lose. Empty if that is nothing, or is not known."""
    if (folder := _saving_to(job)) is None:
        return ""
    if checkpoints.is_being_written(folder):
        return "It is writing a checkpoint, and is stopped once that is whole."
    progress = outputs.of_job(job).progress(None, is_first_poll=True)
    saved = checkpoints.latest(folder) or 0
    if progress is None or progress.done <= saved:
        return ""
    since = f"since the checkpoint of step {saved}" if saved else "with no checkpoint"
    return (
        f"It has done {progress.done - saved:,} steps {since}: unless it saves now, they are lost."
    )


def _saving_to(job: Job) -> Path | None:
    return save_folder_of(job) if job.state == "running" else None
