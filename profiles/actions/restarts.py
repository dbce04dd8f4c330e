"""Makes a run go on from its own checkpoint, as it must when Slurm starts it again."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from engines.errors import UserError
from engines.jobs import script
from engines.jobs.plan import JobPlan
from engines.jobs.words import quote
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs
from profiles.actions import checks
from profiles.actions.save_conflicts import continues_by_itself, save_folder
from profiles.core import exporting, under_slurm
from profiles.core.profile import Profile
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from engines.shell.script import Script

# With these, Megatron would load the weights but not carry on.
FOR_A_FIRST_START = ("finetune", "no-load-optim", "no-load-rng", "ckpt-step")
_REFUSE = 'echo "Error: requeued, but it would start over and replace its checkpoints" >&2; exit 1'
_CONTINUE = 'exec bash "$MOETUI_JOB_FOLDER/restart.sh"'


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
    """One that cannot be made to continue is at least kept from replacing its checkpoints."""
    if (test := _would_start_over(profile, plan)) is None:
        return plan
    if again := _continuing(profile):
        again = moved(again, plan.job_id or "", "files/requeued")
        plan = replace(plan, restart=again, files={**plan.files, **again.files})
    line = f"if {test}; then\n  {_CONTINUE if again else _REFUSE}\nfi"
    return replace(plan, prechecks=(*plan.prechecks, line))


def exported(profile: Profile) -> str:
    """The script for the user's own sbatch, which has no job folder to keep a second one in."""
    if profile.kind.hooks.export:
        return exporting.script(profile)
    plan = replace(profile.kind.hooks.plan(profile.spec()), fallback_bin=None)
    if test := _would_start_over(profile, plan):
        again = _continuing(profile)
        lines = [*script.running(again), "exit"] if again else [_REFUSE]
        block = [f"if {test}; then{script.FOR_A_REQUEUE}", *lines, f"fi{script.FOR_A_REQUEUE}"]
        plan = replace(plan, prechecks=(*plan.prechecks, "\n".join(block)))
    return exporting.script(profile, script.render(plan))


def moved(plan: JobPlan, job_id: str, inside: str) -> JobPlan:
    """A script's plan names the folder of a new job. This puts its files in an existing one."""
    if plan.job_id is None:
        return plan

    def there(text: str) -> str:
        return text.replace(f"/{plan.job_id}/files", f"/{job_id}/{inside}")

    files = {there(path): there(text) for path, text in plan.files.items()}
    return replace(plan, job_id=job_id, files=files, ending=tuple(map(there, plan.ending)))


def _would_start_over(profile: Profile, plan: JobPlan) -> str | None:
    """The shell's test for a requeue that needs other flags. None if none would."""
    spec = checks.training_of(profile) if plan.backend == "slurm" else None
    if spec is None or not (given := MegatronArgs(spec.words).given).get("save"):
        return None
    is_fine = continues_by_itself(spec) and given.keys().isdisjoint(FOR_A_FIRST_START)
    if is_fine or (folder := folder_word(profile, spec)) is None:
        return None
    if profile.is_a_scripts and (continues_by_itself(spec) or _may_choose(spec)):
        return None
    return f"((${{SLURM_RESTART_COUNT:-0}})) && grep -qs '^[0-9]' {folder}/{checkpoints.TRACKER}"


def _continuing(profile: Profile) -> JobPlan | None:
    with suppress(UserError):  # as when the edit to a script cannot be made to hold
        spec = checks.training_of(profile)
        assert spec is not None
        if MegatronArgs(spec.extra_args).given.keys().isdisjoint({"load", *FOR_A_FIRST_START}):
            return profile.kind.hooks.plan(loading_its_own(profile, spec).spec())
    return None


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
    from profiles.kinds.script.launches import ScriptTrainSpec

    assert isinstance(spec, ScriptTrainSpec)
    return spec.found.script
