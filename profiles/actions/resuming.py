"""Continues a job: a sweep from its unfinished steps, and training from its checkpoint."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from engines.errors import UserError
from engines.jobs import lookup, sweep
from engines.jobs.job import Job
from engines.jobs.slurm import node_use, queries
from engines.jobs.words import variables_in
from engines.logs.diagnosis.failure import Failure
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs
from profiles.actions import checks, gate, restarts
from profiles.actions.gate import LaunchRequest
from profiles.actions.save_conflicts import save_folder, save_name
from profiles.core.keys import RESUME
from profiles.core.profile import Profile, profile_of
from profiles.document.values import as_text
from profiles.kinds.train.spec import TrainSpec

MAX_CHAIN = 100
_SAVE = ("megatron", "save")


def prepare(job: Job, without_hosts: Sequence[str] = ()) -> LaunchRequest:
    if not is_a_sweep(profile := profile_of(job)):
        return _from_checkpoint(job, without_hosts)
    if without_hosts:
        raise UserError("a sweep leaves out hosts by launch.slurm.exclude in its profile")
    if (job := lookup.refreshed(job)).is_live:  # the list of jobs may be a second behind
        raise UserError(f"{job.name} is still {job.state}")
    request = gate.prepare(profile.with_value(RESUME.key, "always"))
    return replace(request, changes=[f"runs the steps that {job.id} failed or did not reach"])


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
        raise UserError("--save names the job, so each segment would have a folder of its own")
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


def require_chainable(request: LaunchRequest, count: int) -> None:
    if count > MAX_CHAIN:
        raise UserError(f"a chain has at most {MAX_CHAIN} continuations, not {count}")
    if request.plan.backend != "slurm":
        raise UserError("only Slurm can queue one job behind another: set launch.backend=slurm")
    require_continuable(request.profile)


def _from_checkpoint(job: Job, without_hosts: Sequence[str]) -> LaunchRequest:
    """Behind a live Slurm job, it waits its turn."""
    profile = profile_to_continue(job)
    spec, folder = require_continuable(profile), save_folder(profile)
    if job.is_live and not job.slurm_id:
        raise UserError(f"{job.name} is still running: only Slurm can queue one job behind another")
    if not job.is_live and folder and checkpoints.latest(folder) is None:
        raise UserError(f"there is no checkpoint in {folder} to continue from")
    args = MegatronArgs(spec.words)
    profile, seen_as = restarts.loading_its_own(profile, spec), restarts.folder_word(profile, spec)
    if without_hosts:
        profile = _excluding(profile, without_hosts)

    request = gate.prepare(profile, continues=job)
    total = None if "train-iters" in args.undecided else args.train_iters
    plan = replace(
        request.plan,
        continues=job.id,
        after=tuple(j.slurm_id for j in lookup.segments(job) if j.slurm_id and j.may_be_live),
        prechecks=_prechecks(seen_as, total) if seen_as else (),
    )
    step = checkpoints.latest(folder) if folder and not job.is_live else None
    if step is not None and total is not None and step >= total:
        raise UserError(f"training is complete: the latest checkpoint is of step {step} of {total}")
    changes = [f"continues {job.id} from " + (f"step {step}" if step else "its latest checkpoint")]
    changes += [f"leaves out {', '.join(without_hosts)}"] * bool(without_hosts)
    return replace(request, plan=plan, changes=changes)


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


def _excluding(profile: Profile, hosts: Sequence[str]) -> Profile:
    if str(profile.shown.values.get(("launch", "backend"))).strip().lower() != "slurm":
        raise UserError("only a Slurm job can do without a host")
    if odd := [host for host in hosts if not re.fullmatch(r"[\w.,\[\]-]+", host)]:
        raise UserError(f"{odd[0]!r} is not the name of a host")
    key = ("launch", "slurm", "exclude")
    before = as_text(profile.shown.values.get(key) or "").split()
    return profile.with_value(key, ",".join(dict.fromkeys([*before, *hosts])))


def failed_host(job: Job, failure: Failure | None) -> str | None:
    """As Slurm names it. None unless the failure points to one."""
    if not (job.slurm_id and failure and failure.suspect_host):
        return None
    short = failure.suspect_host.partition(".")[0]
    nodes = node_use.read(job.folder.path)
    named = [node.name for node in nodes if short in (node.name, node.host.partition(".")[0])]
    if len(named) > 1 or (not named and job.nodes and short not in queries.hosts(job.nodes)):
        return None
    return next(iter(named), short)
