"""What `[guard]` adds to a launch, and what can be wrong with it."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from engines.errors import UserError
from engines.findings import Finding
from engines.guard import installing
from engines.jobs import torchrun
from engines.jobs.plan import JobPlan
from engines.jobs.slurm import batch_script
from engines.jobs.words import Expand, variables_in
from engines.megatron.args import MegatronArgs
from profiles.actions import checks
from profiles.core.profile import Profile
from profiles.core.schema import Spec, chosen
from profiles.kinds.train.spec import TrainSpec


def adapted(profile: Profile) -> Profile:
    """With what the guard needs of the training. Only a profile that asks for it is changed."""
    spec = profile.spec()
    if not (spec.guard.save_before_limit or is_probed(spec)):
        return profile
    if (training := checks.training_of(profile)) is None:
        return profile
    saves = "save" in MegatronArgs(training.words).given
    if spec.guard.save_before_limit and saves and training.launch.backend == "slurm":
        profile = profile.with_value(("megatron", "exit-signal-handler"), True)
    own = training.env.get("PYTHONPATH") if profile.is_a_scripts and is_probed(spec) else None
    if own is not None and "PYTHONPATH" not in variables_in(own):
        rest = own.template if isinstance(own, Expand) else own.replace("$", "$$")
        probed = profile.with_value(
            ("env", "PYTHONPATH"), Expand(f"{installing.PROBE_FOLDER}:{rest}")
        )
        with suppress(UserError):  # if the edit cannot hold, `inspect` says that there is no probe
            probed.kind.hooks.plan(probed.spec())
            return probed
    return profile


def is_probed(spec: Spec) -> bool:
    """Unasked, it is only in our own trainer, or where a stall would end the job."""
    if spec.guard.probe is not None:
        return spec.guard.probe
    return spec.guard.on_stall != "notify" or (isinstance(spec, TrainSpec) and spec.is_builtin)


def guarded(plan: JobPlan, spec: Spec, forced: Collection[str]) -> JobPlan:
    if plan.sbatch_option("array") is not None:  # its tasks share the job's folder
        return plan
    in_ranks = ["rank"] * is_probed(spec) + ["loopback"] * _is_alone(spec)
    is_builtin = isinstance(spec, TrainSpec) and spec.is_builtin  # which counts for itself
    in_ranks += ["experts"] * (is_probed(spec) and not is_builtin)
    files = installing.files(
        acts=spec.guard.acts,
        has_waited=bool(plan.after and plan.continues),
        forced=forced,
        in_ranks=in_ranks,
    )
    plan = replace(plan, guard=files)
    if in_ranks and (plan.setup or "PYTHONPATH" in plan.env):  # either may replace the path
        again = plan.restart and replace(plan.restart, prechecks=(installing.ON_THE_PATH,))
        plan = replace(plan, prechecks=(installing.ON_THE_PATH, *plan.prechecks), restart=again)
    return plan


def _is_alone(spec: Spec) -> bool:
    """A training script on one node, for which moetui has chosen where the ranks meet."""
    return (
        isinstance(spec, TrainSpec)
        and not spec.is_builtin
        and spec.launch.nodes == 1
        and spec.launch.launcher == "torchrun"
        and not torchrun.names_a_meeting_point(chosen(spec.launch.torchrun), spec.env)
    )


def findings(spec: Spec, plan: JobPlan) -> list[Finding]:
    found, guard = [], spec.guard
    if guard.notify:
        program = os.path.expanduser(guard.notify[0])  # noqa: PTH111
        if not shutil.which(plan.cwd / program if "/" in program else program):
            message = f"guard.notify: {program} is not there, or is not executable"
            found.append(Finding("warning", "guard", message, ("guard.notify",)))
    limit_s = batch_script.seconds_of(plan.sbatch_option("time") or "")
    if guard.save_before_limit and limit_s and guard.save_before_limit >= limit_s:
        message = (
            "guard.save_before_limit is as long as the time limit, so no time is left to train"
        )
        found.append(Finding("error", "guard", message, ("guard.save_before_limit",)))
    if guard.acts and plan.sbatch_option("array") is not None:
        found.append(Finding("warning", "guard", "an array of jobs runs without a guard"))
    return found
