"""Where a job saves its checkpoints, and which other jobs save there too."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs import lookup, store
from engines.jobs.job import Job
from engines.jobs.words import Expand, variables_in
from engines.megatron.args import MegatronArgs
from profiles.actions import checks
from profiles.core.profile import Profile, profile_of
from profiles.kinds.train.spec import TrainSpec


def save_folder(profile: Profile) -> Path | None:
    """None if there is none, or if only the job can tell which it is."""
    with suppress(UserError):
        spec = checks.training_of(profile)
        if spec and (name := save_name(spec)) and (path := spec.path_of(name)):
            return Path(os.path.normpath(path))
    return None


def save_name(spec: TrainSpec) -> str | None:
    word = next(iter(MegatronArgs(spec.words).given.get("save", [])), None)
    if not isinstance(word, Expand):
        return word
    # $SCRATCH is the same here, but Slurm's and the profile's variables are not.
    names = variables_in(word)
    is_known = all(n in os.environ and n not in spec.env and "SLURM" not in n for n in names)
    return os.path.expandvars(word.template) if is_known else None


def save_folder_of(job: Job) -> Path | None:
    with suppress(UserError):
        return save_folder(profile_of(job))
    return None


def apart_from_the_chain(job: Job, jobs: Sequence[Job]) -> list[Job]:
    """Slurm runs the segments of one chain in turn."""
    later = {other.id for other in lookup.continuations(job, jobs)}
    return [
        other
        for other in jobs
        if other.id != job.id
        and other.id not in later
        and job.id not in {each.id for each in lookup.continuations(other, jobs)}
    ]


def findings(profile: Profile, continues: Job | None) -> list[Finding]:
    """A warning for each live job that saves to the same folder, and is not of its chain."""
    if (folder := save_folder(profile)) is None:
        return []
    own = {job.id for job in lookup.segments(continues)} if continues else set()
    live = (job for job in store.list_jobs() if job.is_live and job.id not in own)
    return [
        Finding("warning", "shared-save", shared_save(folder, [job]), ("megatron.save",))
        for job in live
        if save_folder_of(job) == folder
    ][:3]


def shared_save(folder: Path | None, others: Iterable[Job]) -> str:
    names = ", ".join(f"{job.name} ({job.id[-store.SHORT_ID_LENGTH :]})" for job in others)
    return f"{names} also saves to {folder}: they would overwrite each other's checkpoints"
