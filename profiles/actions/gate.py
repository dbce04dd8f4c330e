"""The one way to a launch: a profile is planned and checked, and then let through or not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding, errors_first
from engines.jobs import folder, script
from engines.jobs import store as jobs
from engines.jobs.job import Job
from engines.jobs.plan import JobPlan
from engines.megatron.checkpoints import ResumePoint
from profiles.actions import checks, first_save, guard_plan, login_node, restarts, save_conflicts
from profiles.core import under_slurm
from profiles.core.profile import Profile
from profiles.core.registry import COMMAND
from profiles.document import fields


class Blocked(UserError):
    """The launch has errors."""


class NeedsConsent(Blocked):
    """The launch would put heavy work on a login node."""


@dataclass(frozen=True)
class LaunchRequest:
    """A launch that only waits for the word."""

    profile: Profile
    plan: JobPlan
    findings: list[Finding]
    changes: Sequence[str] = ()  # how a rehearsal or continuation differs from its original
    start: ResumePoint | None = None  # arranged in the checkpoints' folder just before the launch
    forced: Collection[str] = ()  # rules that the job which it continues was launched in spite of

    @property
    def script(self) -> str:
        return self.plan.preview or script.render(self.plan)

    @property
    def is_blocked(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def burdens_the_login_node(self) -> bool:
        return any(finding.rule == login_node.RULE for finding in self.findings)


def prepare(
    profile: Profile, *, continues: Job | None = None, in_place: bool = False
) -> LaunchRequest:
    """Raises UserError if there is no command to be made of the profile."""
    adapted = guard_plan.adapted(profile)
    hooks, spec = profile.kind.hooks, adapted.spec()
    plan = login_node.without_its_gpus(restarts.with_requeue(adapted, hooks.plan(spec)), spec)
    script.render(plan)  # which refuses what sbatch could not read
    findings = [*checks.with_memory(adapted, hooks.check(spec)), *hooks.preflight(spec)]
    findings += under_slurm.preflight(spec) if plan.request else []
    if plan.request and continues is None and all(f.severity != "error" for f in findings):
        findings += under_slurm.refusals(plan.request)
    findings += [Finding("warning", "read-later", message) for message in plan.warnings]
    findings += login_node.findings(plan, is_plain_command=profile.kind is COMMAND)
    findings += guard_plan.findings(spec, plan)
    findings += first_save.findings(adapted, plan.sbatch_option("time"))
    findings += save_conflicts.findings(profile, continues, in_place=in_place)
    if continues and continues.record:  # it is still that point of its grid
        plan = replace(plan, membership=continues.record.membership)
    return LaunchRequest(profile, plan, errors_first(findings))


def prepare_rehearsal(profile: Profile, *, on_slurm: bool = False) -> LaunchRequest:
    """Raises rehearsal.Refused if the layout does not fit this machine."""
    from profiles.kinds.train import rehearsal

    made = rehearsal.of(profile, on_slurm=on_slurm)
    request = prepare(made.profile)
    kept = [f for f in request.findings if f.severity == "error" or f.rule == login_node.RULE]
    broken = {finding.rule for finding in made.findings}
    findings = [*made.findings, *(finding for finding in kept if finding.rule not in broken)]
    return replace(request, findings=errors_first(findings), changes=made.changes)


def launch(request: LaunchRequest, *, force: bool = False, on_login_node: bool = False) -> Job:
    """Raises Blocked, unless forced."""
    if request.is_blocked and not force:
        raise Blocked(request.findings[0].message)
    if request.burdens_the_login_node and not (force or on_login_node):
        raise NeedsConsent("this is a login node")
    profile, plan = request.profile, _guarded(request)
    snapshot = replace(profile, values={**profile.values, **plan.snapshot}).snapshot(plan.cwd)
    if request.start:
        request.start.arrange()
    return jobs.launch(plan, name=profile.name, kind=profile.kind.name, snapshot=snapshot)


def relaunch(request: LaunchRequest, job: Job) -> None:
    """Makes it the next attempt of a job whose script has ended. Raises Blocked."""
    if request.is_blocked:
        raise Blocked(request.findings[0].message)
    if request.start:
        request.start.arrange()
    folder.add_restart(job.folder, restarts.moved(_guarded(request), job.id, "files/restarted"))


def _guarded(request: LaunchRequest) -> JobPlan:
    errors = {finding.rule for finding in request.findings if finding.severity == "error"}
    forced = {*request.forced, *errors} - {save_conflicts.EXISTING}  # never to be waived unseen
    return guard_plan.guarded(request.plan, request.profile.spec(), forced)


def command_profile(words: Sequence[str]) -> Profile:
    for word in words:
        fields.require_text(word)
    return Profile(Path(words[0]).name, {("kind",): COMMAND.name, ("command",): [*words]}, {})
