"""What the dashboard and the command line both do with a profile."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from engines.errors import UserError
from engines.findings import Finding, errors_first
from engines.jobs import lookup, script, sweep
from engines.jobs import store as jobs
from engines.jobs.job import Job
from engines.jobs.plan import JobPlan
from engines.megatron.run import Run
from profiles import document, fields, login_node
from profiles.kinds import COMMAND, under_slurm
from profiles.kinds.keys import RESUME
from profiles.kinds.train import checking
from profiles.kinds.train.spec import TrainSpec
from profiles.profile import InvalidProfile, Profile, resolve

if TYPE_CHECKING:
    from profiles.importing import Unresolved


@dataclass(frozen=True)
class Prepared:
    """A launch that only waits for the word."""

    profile: Profile
    plan: JobPlan
    findings: list[Finding]
    changes: Sequence[str] = ()  # how a rehearsal or continuation differs from its original

    @property
    def script(self) -> str:
        return self.plan.preview or script.render(self.plan)

    @property
    def is_blocked(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def burdens_the_login_node(self) -> bool:
        return any(finding.rule == login_node.RULE for finding in self.findings)


def check(profile: Profile) -> list[Finding]:
    """All that can be said without looking at this machine. Never raises."""
    try:
        runner, spec = profile.kind.runner, profile.spec()
        if not runner.export:
            script.render(runner.plan(spec))
        return errors_first(runner.check(spec))
    except InvalidProfile as error:
        return error.findings
    except UserError as error:
        return [Finding("error", "profile", str(error))]


def training_of(profile: Profile) -> TrainSpec | None:
    """Its first launch of training, if it has one. Raises UserError."""
    return profile.kind.runner.training(profile.spec())


def lacking_arguments(profile: Profile) -> list["Unresolved"]:
    """Those that its script needs, and that have not been given."""
    if not profile.is_a_scripts:
        return []
    from profiles.kinds.script.launches import Training

    training = training_of(profile)
    return training.found.lacking if isinstance(training, Training) else []


def run_of(profile: Profile) -> Run | None:
    """The Megatron launch that the profile stands for, if it is one."""
    with suppress(UserError):
        if (spec := training_of(profile)) and spec.words:
            return checking.run_of(spec)
    return None


def prepare(profile: Profile) -> Prepared:
    """Raises UserError if there is no command to be made of the profile."""
    runner, spec = profile.kind.runner, profile.spec()
    plan = runner.plan(spec)
    script.render(plan)  # which refuses what sbatch could not read
    findings = [*runner.check(spec), *runner.preflight(spec)]
    findings += under_slurm.preflight(spec) if plan.request else []
    findings += [Finding("warning", "read-later", message) for message in plan.warnings]
    findings += login_node.findings(plan, is_plain_command=profile.kind is COMMAND)
    return Prepared(profile, plan, errors_first(findings))


def prepare_rehearsal(profile: Profile, *, on_slurm: bool = False) -> Prepared:
    """Raises rehearsal.Refused if the layout does not fit this machine."""
    from profiles import rehearsal

    made = rehearsal.of(profile, on_slurm=on_slurm)
    prepared = prepare(made.profile)
    kept = [f for f in prepared.findings if f.severity == "error" or f.rule == login_node.RULE]
    broken = {finding.rule for finding in made.findings}
    findings = [*made.findings, *(finding for finding in kept if finding.rule not in broken)]
    return replace(prepared, findings=errors_first(findings), changes=made.changes)


def is_a_sweep(profile: Profile) -> bool:
    return RESUME.key in profile.kind.declared and sweep.is_in(profile.script())


def prepare_resumed(job: Job) -> Prepared:
    """A sweep again, without the steps that have succeeded."""
    if not is_a_sweep(profile := profile_of(job)):
        raise UserError(f"{job.name} is not a sweep, so it has no steps to resume")
    if (job := lookup.refreshed(job)).is_live:  # the list of jobs may be a second behind
        raise UserError(f"{job.name} is still {job.state}")
    prepared = prepare(profile.with_value(RESUME.key, "always"))
    return replace(prepared, changes=[f"runs the steps that {job.id} failed or did not reach"])


def launch(prepared: Prepared) -> Job:
    profile, plan = prepared.profile, prepared.plan
    snapshot = replace(profile, values={**profile.values, **plan.snapshot}).snapshot(plan.cwd)
    return jobs.launch(plan, name=profile.name, kind=profile.kind.name, snapshot=snapshot)


def command_profile(words: Sequence[str]) -> Profile:
    for word in words:
        fields.require_text(word)
    return Profile(Path(words[0]).name, {("kind",): COMMAND.name, ("command",): [*words]}, {})


def profile_of(job: Job) -> Profile:
    """The profile as it was when the job was launched."""
    return replace(resolve(document.read(job.folder.snapshot)), name=job.name)
