"""Makes a run go on from its own checkpoint, as it must when Slurm starts it again."""

from dataclasses import replace
from typing import TYPE_CHECKING

from engines.jobs.plan import JobPlan
from engines.jobs.words import quote
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs
from profiles.actions import checks
from profiles.actions.save_conflicts import continues_by_itself, save_folder
from profiles.core import under_slurm
from profiles.core.profile import Profile
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from engines.shell.script import Script

# With these, Megatron would load the weights but not carry on.
FOR_A_FIRST_START = ("finetune", "no-load-optim", "no-load-rng", "ckpt-step")
_REFUSE = 'echo "Error: requeued, but it would start over and replace its checkpoints" >&2; exit 1'


def loading_its_own(profile: Profile, spec: TrainSpec) -> Profile:
    named = [f for f in FOR_A_FIRST_START if not profile.is_a_scripts or _may_give(spec, f)]
    profile = profile.overridden([], [f"megatron.{flag}" for flag in named])
    return profile.with_value(("megatron", "load"), MegatronArgs(spec.words).given["save"][0])


def folder_word(profile: Profile, spec: TrainSpec) -> str | None:
    """The --save folder, for the job's own shell. That is outside any container."""
    if not (profile.is_a_scripts or under_slurm.has_container(spec)):
        return quote(MegatronArgs(spec.words).given["save"][0])
    return quote(str(folder)) if (folder := save_folder(profile)) else None


def with_requeue(profile: Profile, plan: JobPlan) -> JobPlan:
    """A profile continues. A script is the user's to change, so it is only kept from doing harm."""
    spec = checks.training_of(profile) if plan.backend == "slurm" else None
    if spec is None or not (given := MegatronArgs(spec.words).given).get("save"):
        return plan
    is_fine = continues_by_itself(spec) and given.keys().isdisjoint(FOR_A_FIRST_START)
    if is_fine or (folder := folder_word(profile, spec)) is None:
        return plan
    action = _REFUSE
    if profile.is_a_scripts:
        if continues_by_itself(spec) or _may_choose(spec):
            return plan
    elif MegatronArgs(spec.extra_args).given.keys().isdisjoint({"load", *FOR_A_FIRST_START}):
        again = profile.kind.hooks.plan(loading_its_own(profile, spec).spec())
        plan, action = replace(plan, restart=again), 'exec bash "$MOETUI_JOB_FOLDER/restart.sh"'
    has_saved = f"grep -qs '^[0-9]' {folder}/{checkpoints.TRACKER}"
    line = f"if ((${{SLURM_RESTART_COUNT:-0}})) && {has_saved}; then\n  {action}\nfi"
    return replace(plan, prechecks=(*plan.prechecks, line))


def _may_choose(spec: TrainSpec) -> bool:
    """Whether a script may load otherwise, once there is a checkpoint."""
    has_branches = len(_script_of(spec).courses()) > 1
    return bool(MegatronArgs(spec.words).variable_words) or (
        has_branches and _may_give(spec, "load")
    )


def _may_give(spec: TrainSpec, flag: str) -> bool:
    """Whether any file of a script spells the flag."""
    texts = _script_of(spec).with_every_file().texts.values()
    return flag in spec.megatron or any(f"-{flag}" in text.replace("_", "-") for text in texts)


def _script_of(spec: TrainSpec) -> "Script":
    from profiles.kinds.script.launches import Training

    assert isinstance(spec, Training)
    return spec.found.script
