"""Continues a job: a sweep from its unfinished steps, and training from its checkpoint."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

from engines.errors import UserError
from engines.jobs import lookup, sweep
from engines.jobs.job import Job
from engines.jobs.slurm import node_use, queries
from engines.jobs.words import variables_in
from engines.logs.diagnosis.failure import Failure
from engines.megatron import checkpoints, paths
from engines.megatron.args import MegatronArgs
from engines.megatron.checkpoints import ResumePoint
from profiles.actions import checks, gate, restarts
from profiles.actions.gate import LaunchRequest
from profiles.actions.save_conflicts import (
    continues_by_itself,
    flags_of_a_command,
    save_folder,
    save_name,
)
from profiles.core.keys import RESUME
from profiles.core.profile import Profile, profile_of
from profiles.document.values import Value, as_text, parse_key
from profiles.kinds.train.spec import TrainSpec

MAX_CHAIN = 100
_SAVE = ("megatron", "save")
_OF_THE_LATEST = (paths.DAMAGED, "missing-checkpoint")


@dataclass(frozen=True)
class Changes:
    """How a continuation is to differ from the job that it continues."""

    assignments: Sequence[str] = ()
    removals: Sequence[str] = ()
    from_step: int | None = None  # it then saves to a folder of its own
    before_step: int | None = None  # the checkpoints from this one on are spoilt


_UNCHANGED = Changes()


def prepare(
    job: Job,
    without_hosts: Sequence[str] = (),
    changes: Changes = _UNCHANGED,
    *,
    in_place: bool = False,
) -> LaunchRequest:
    """`in_place` is for the job's own guard, when the job's script has ended but the job not."""
    if not keeps_its_work(profile := profile_of(job)):
        return _from_checkpoint(job, without_hosts, changes, in_place)
    if without_hosts:
        raise UserError("to exclude a host from a sweep, set launch.slurm.exclude in its profile")
    if changes.from_step is not None:
        raise UserError("only a training job has checkpoints to go back to")
    if not in_place and (job := lookup.refreshed(job)).is_live:  # the list may be a second behind
        raise UserError(f"{job.name} is still {job.state}")
    if (continued := profile.kind.hooks.continued) and not is_a_sweep(profile):
        profile = continued(profile, job.folder.path).overridden(
            changes.assignments, changes.removals
        )
        return replace(gate.prepare(profile), changes=[f"keeps what {job.id} finished"])
    profile = profile.overridden(changes.assignments, changes.removals)
    request = gate.prepare(profile.with_value(RESUME.key, "always"))
    return replace(request, changes=[f"runs the steps that {job.id} failed or did not reach"])


def again(
    job: Job, without_hosts: Sequence[str] = (), *, has_ended: bool, before_step: int | None = None
) -> LaunchRequest:
    """For a job's guard: from its checkpoint if it has one, and otherwise as it was launched."""
    profile = profile_to_continue(job)
    if keeps_its_work(profile):
        return _behind(job, prepare(job, without_hosts, in_place=True))
    folder, spec = save_folder(profile), checks.training_of(profile)
    step = checkpoints.to_continue_from(folder, before_step) if folder else None
    has_saved = folder is not None and (step is not None or checkpoints.latest(folder) is not None)
    is_hidden = spec is not None and folder is None and "save" in MegatronArgs(spec.words).given
    if spec and (
        has_saved or (folder and not has_ended) or (is_hidden and not continues_by_itself(spec))
    ):
        return prepare(job, without_hosts, Changes(before_step=before_step), in_place=has_ended)
    if has_saved and step is None:
        raise UserError(f"there is no whole checkpoint in {folder} to continue from")
    flags = flags_of_a_command(profile)
    if (has_saved or not has_ended) and {"save", "num-layers"} <= flags.keys():
        dropped = {f"--{flag}" for flag in restarts.FOR_A_FIRST_START[:3]}
        words = [w for w in cast("list[Value]", profile.values["command",]) if w not in dropped]
        if flags.get("load") != flags["save"]:  # the last one counts
            words += ["--load", flags["save"][0]]
        profile = profile.with_value(("command",), words)
    profile = excluding(profile, without_hosts) if without_hosts else profile
    request = gate.prepare(profile, continues=job, in_place=has_ended)
    start = ResumePoint(folder, step, folder) if folder and step is not None and has_ended else None
    said = [f"runs {job.id} again", *(f"leaves out {host}" for host in without_hosts)]
    return _behind(job, replace(request, start=start, changes=said))


def _behind(job: Job, request: LaunchRequest) -> LaunchRequest:
    after = (job.slurm_id,) if job.slurm_id else ()
    return replace(request, plan=replace(request.plan, continues=job.id, after=after))


def keeps_its_work(profile: Profile) -> bool:
    """Whether it goes on from what it has finished, rather than from a checkpoint."""
    return profile.kind.hooks.continued is not None or is_a_sweep(profile)


def is_a_sweep(profile: Profile) -> bool:
    return RESUME.key in profile.kind.declared and sweep.is_in(profile.script())


def require_continuable(profile: Profile) -> TrainSpec:
    spec = checks.training_of(profile)
    if spec is None or not (save := MegatronArgs(spec.words).given.get("save")):
        raise UserError(
            f"{profile.name} has no --save folder, so it leaves nothing to continue from"
        )
    is_by_job = any(name.startswith("SLURM_JOB") for name in variables_in(save[0]))
    if is_by_job or (profile.is_a_scripts and save_name(spec) is None):
        raise UserError("--save holds the job's id, so each continuation would save elsewhere")
    if given := {"load", *restarts.FOR_A_FIRST_START} & MegatronArgs(spec.extra_args).given.keys():
        raise UserError(
            f"move --{min(given)} from extra_args to [megatron], where it can be changed"
        )
    return spec


def profile_to_continue(job: Job) -> Profile:
    """A script may name a new folder each time. Then the log tells which this job had."""
    profile = profile_of(job)
    spec = checks.training_of(profile) if profile.is_a_scripts else None
    if spec and "save" in MegatronArgs(spec.words).given and save_name(spec) is None:
        from profiles.kinds.train import log_dump

        with suppress(UserError, KeyError):
            (logged,) = log_dump.read(job.log).launches
            return profile.with_value(_SAVE, logged.values[_SAVE])
    return profile


def require_chainable(request: LaunchRequest, length: int) -> None:
    if length > MAX_CHAIN:
        raise UserError(f"a chain has at most {MAX_CHAIN} continuations, not {length}")
    if request.plan.backend != "slurm":
        raise UserError("only Slurm can queue one job behind another: set launch.backend=slurm")
    require_continuable(request.profile)


def _from_checkpoint(
    job: Job, without_hosts: Sequence[str], changes: Changes, in_place: bool
) -> LaunchRequest:
    """Behind a live Slurm job, it waits its turn."""
    profile = profile_to_continue(job)
    require_continuable(profile)
    is_writing = job.is_live and not in_place
    if is_writing and not job.slurm_id and changes.from_step is None:
        raise UserError(f"{job.name} is still running: only Slurm can queue one job behind another")
    profile, start = _with_start(profile, changes, is_writing)
    spec = require_continuable(profile)
    profile, seen_as = restarts.loading_its_own(profile, spec), restarts.folder_word(profile, spec)
    # Again, since the user may want one of the flags that a continuation drops.
    profile = profile.overridden([a for a in changes.assignments if not _names_save(a)], [])
    if without_hosts:
        profile = excluding(profile, without_hosts)

    request = gate.prepare(profile, continues=job, in_place=in_place)
    args = MegatronArgs(spec.words)
    total = None if "train-iters" in args.undecided else args.train_iters
    if start and total is not None and start.step >= total:
        latest = f"the latest checkpoint is of step {start.step} of {total}"
        raise UserError(f"training is complete: {latest}")
    is_a_branch = start is not None and start.folder != start.source
    waits_for = [] if is_a_branch else lookup.segments(job)
    plan = replace(
        request.plan,
        continues=job.id,
        after=tuple(j.slurm_id for j in waits_for if j.slurm_id and j.may_be_live),
        prechecks=_prechecks(seen_as, total) if seen_as else (),
    )
    # The checks saw the folder as it is, and not as `start` will leave it.
    findings = [f for f in request.findings if not (start and f.rule in _OF_THE_LATEST)]
    said = [*_described(job, start), *(f"sets {each}" for each in changes.assignments)]
    said += [f"leaves out {', '.join(without_hosts)}"] * bool(without_hosts)
    return replace(request, plan=plan, findings=findings, changes=said, start=start)


def _with_start(
    profile: Profile, changes: Changes, is_writing: bool
) -> tuple[Profile, ResumePoint | None]:
    """No start if the checkpoint can be chosen only when the continuation begins."""
    source = save_folder(profile)
    profile = profile.overridden(changes.assignments, changes.removals)
    spec, folder = require_continuable(profile), save_folder(profile)
    if source is None or folder is None:
        if changes.from_step is not None or any(map(_names_save, changes.assignments)):
            raise UserError("only the job can tell its --save folder, so moetui cannot change it")
        return profile, None
    if (step := changes.from_step) is not None:
        checkpoints.require_whole(source, step)
        if folder == source and (is_writing or step < checkpoints.steps_in(source)[-1]):
            names = (f"from-{step}" + f"-{number}" * (number > 1) for number in count(1))
            folder = next(source / name for name in names if not (source / name).exists())
            profile = profile.with_value(_SAVE, f"{save_name(spec) or ''}/{folder.name}")
    elif is_writing and folder == source:
        return profile, None
    elif (step := checkpoints.to_continue_from(source, changes.before_step)) is None:
        faults = [each.damage for each in checkpoints.listed(source) if each.damage]
        whole, why = ("whole ", f": {faults[-1]}") if faults else ("", "")
        raise UserError(f"there is no {whole}checkpoint in {source} to continue from{why}")
    if folder != source and checkpoints.steps_in(folder):
        raise UserError(f"{folder} holds checkpoints already: choose a new --save folder")
    return profile, ResumePoint(folder, step, source)


def _names_save(assignment: str) -> bool:
    return parse_key(assignment.partition("=")[0]) == _SAVE


def _described(job: Job, start: ResumePoint | None) -> Iterator[str]:
    yield f"continues {job.id} from " + (f"step {start.step}" if start else "its latest checkpoint")
    if start and start.folder != start.source:
        yield f"saves to {start.folder}, and leaves the other checkpoints as they are"
    elif start and (tracked := checkpoints.latest(start.source) or 0) > start.step:
        why = checkpoints.damage(start.source, tracked)
        yield f"passes over step {tracked}" + (f": {why}" if why else "")


def _prechecks(save: str, total: int | None) -> tuple[str, ...]:
    """A queued segment must neither start from scratch nor hold its nodes for nothing."""
    lines = [
        f"step=$(cat {save}/{checkpoints.TRACKER}) ||\n"
        '  { echo "Error: there is no checkpoint to continue from" >&2; exit 1; }'
    ]
    if total is not None:
        done = 'echo "training is complete at step $step"; exit 0'
        lines.append(f'if [ "$step" -ge {total} ] 2> /dev/null; then {done}; fi')
    return tuple(lines)


def excluding(profile: Profile, hosts: Sequence[str]) -> Profile:
    if str(profile.shown.values.get(("launch", "backend"))).strip().lower() != "slurm":
        raise UserError("only a Slurm job can exclude a host")
    if odd := [host for host in hosts if not re.fullmatch(r"[\w.,\[\]-]+", host)]:
        raise UserError(f"{odd[0]!r} is not the name of a host")
    key = ("launch", "slurm", "exclude")
    before = as_text(profile.shown.values.get(key) or "").split()
    return profile.with_value(key, ",".join(dict.fromkeys([*before, *hosts])))


def failed_host(job: Job, failure: Failure | None) -> str | None:
    """As Slurm names it. None unless the failure points to one."""
    return node_of(job, failure.suspect_host if failure else None)


def node_of(job: Job, host: str | None) -> str | None:
    """Slurm's name for a host, if that is just one of the job's nodes."""
    if not (job.slurm_id and host):
        return None
    short = host.partition(".")[0]
    nodes = node_use.read(job.folder.path)
    named = [node.name for node in nodes if short in (node.name, node.host.partition(".")[0])]
    if len(named) > 1 or (not named and job.nodes and short not in queries.hosts(job.nodes)):
        return None
    return next(iter(named), short)
