"""Where a job saves its checkpoints, and which other jobs save there too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding
from engines.jobs import lookup, store
from engines.jobs.job import Job
from engines.jobs.words import Expand, Word, variables_in
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs
from profiles.actions import checks
from profiles.core import launching
from profiles.core.profile import Profile, profile_of
from profiles.kinds.command.hooks import CommandSpec
from profiles.kinds.train.spec import TrainSpec

EXISTING = "existing-save"
_KEYS = ("megatron.save",)


def save_folder(profile: Profile) -> Path | None:
    """None if there is none, or if only the job can tell which it is."""
    with suppress(UserError):
        spec = checks.training_of(profile)
        if spec and (path := _folder(spec, "save")):
            return Path(os.path.normpath(path))
        if isinstance(name := next(iter(flags_of_a_command(profile).get("save", ())), None), str):
            return Path(os.path.normpath(launching.working_folder(profile.spec()) / name))
    return None


def flags_of_a_command(profile: Profile) -> Mapping[str, Sequence[Word]]:
    """A plain command may be Megatron's, too."""
    spec = profile.spec()
    return MegatronArgs(spec.command).given if isinstance(spec, CommandSpec) else {}


def save_name(spec: TrainSpec, flag: str = "save") -> str | None:
    word = next(iter(MegatronArgs(spec.words).given.get(flag, [])), None)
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


def continues_by_itself(spec: TrainSpec) -> bool:
    """Whether it goes on from the checkpoint in its own --save folder."""
    given = MegatronArgs(spec.words).given
    if "load" not in given or {"finetune", "ckpt-step"} & given.keys():
        return False
    load, save = _folder(spec, "load"), _folder(spec, "save")
    return (save is not None and _is_same(load, save)) or given["load"] == given.get("save")


def _folder(spec: TrainSpec, flag: str) -> Path | None:
    return spec.path_of(name) if (name := save_name(spec, flag)) else None


def findings(profile: Profile, continues: Job | None, *, in_place: bool) -> list[Finding]:
    """An error if it would write into the checkpoints of another run, live or ended."""
    if (folder := save_folder(profile)) is None or (spec := checks.training_of(profile)) is None:
        return []
    # Slurm can make it wait only for a job whose id it has.
    own = {job.id for job in lookup.segments(continues) if job.slurm_id} if continues else set()
    jobs = store.list_jobs()
    if continues and in_place:  # and those behind it go on waiting
        own |= {job.id for job in (continues, *lookup.continuations(continues, jobs))}
    live = (job for job in jobs if job.may_be_live and job.id not in own)
    others = [job for job in live if _is_same(save_folder_of(job), folder)]
    if others:
        return [Finding("error", "shared-save", shared_save(folder, others[:3]), _KEYS)]
    if (step := checkpoints.latest(folder)) is None:
        return []
    if continues and (other := _taken_over_by(folder, continues, jobs)):
        message = f"the checkpoint in {folder} is of another run, {other.id}: resume that one"
        return [Finding("error", EXISTING, message, _KEYS)]
    args = MegatronArgs(spec.words)
    if continues_by_itself(spec):
        resets = "--no-load-optim resets the optimizer each time that this run continues"
        return [Finding("warning", "resets-optimizer", resets, _KEYS)] * (
            "no-load-optim" in args.given
        )
    message = (
        f"{folder} holds a checkpoint of step {step}, which this run would start over and replace:"
        " resume the job that wrote it, or choose a new --save folder"
    )
    may_load = args.variable_words or ("load" in args.given and save_name(spec, "load") is None)
    return [Finding("warning" if may_load else "error", EXISTING, message, _KEYS)]


def _taken_over_by(folder: Path, job: Job, jobs: Sequence[Job]) -> Job | None:
    """A run that started afresh in the folder after this job's run had begun."""
    first = lookup.segments(job)[0]
    with suppress(OSError):
        saved = (folder / checkpoints.TRACKER).stat().st_mtime
        for other in jobs:  # the newest first, so the first to fit wrote the checkpoint
            if other.started and other.started <= saved and _is_same(save_folder_of(other), folder):
                start = lookup.segments(other)[0]
                spec = None if start.id == first.id else checks.training_of(profile_of(start))
                return other if spec and not continues_by_itself(spec) else None
            if other.id == first.id:
                break
    return None


def _is_same(one: Path | None, other: Path) -> bool:
    return one is not None and os.path.realpath(one) == os.path.realpath(other)


def shared_save(folder: Path | None, others: Iterable[Job]) -> str:
    names = ", ".join(f"{job.name} ({job.id[-store.SHORT_ID_LENGTH :]})" for job in others)
    return f"{names} also saves to {folder}: they would overwrite each other's checkpoints"
