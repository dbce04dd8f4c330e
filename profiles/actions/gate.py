"""The one way to a launch: a profile is planned and checked, and then let through or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding, errors_first
from engines.jobs import script
from engines.jobs import store as jobs
from engines.jobs.job import Job
from engines.jobs.plan import JobPlan
from profiles.actions import login_node, restarts, save_conflicts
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

    @property
    def script(self) -> str:
        return self.plan.preview or script.render(self.plan)

    @property
    def is_blocked(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def burdens_the_login_node(self) -> bool:
        return any(finding.rule == login_node.RULE for finding in self.findings)


def prepare(profile: Profile, *, continues: Job | None = None) -> LaunchRequest:
    """Raises UserError if there is no command to be made of the profile."""
    hooks, spec = profile.kind.hooks, profile.spec()
    plan = login_node.without_its_gpus(restarts.with_requeue(profile, hooks.plan(spec)), spec)
    script.render(plan)  # which refuses what sbatch could not read
    findings = [*hooks.check(spec), *hooks.preflight(spec)]
    findings += under_slurm.preflight(spec) if plan.request else []
    if plan.request and continues is None and all(f.severity != "error" for f in findings):
        findings += under_slurm.refusals(plan.request)
    findings += [Finding("warning", "read-later", message) for message in plan.warnings]
    findings += login_node.findings(plan, is_plain_command=profile.kind is COMMAND)
    findings += save_conflicts.findings(profile, continues)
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
    profile, plan = request.profile, request.plan
    snapshot = replace(profile, values={**profile.values, **plan.snapshot}).snapshot(plan.cwd)
    return jobs.launch(plan, name=profile.name, kind=profile.kind.name, snapshot=snapshot)


def command_profile(words: Sequence[str]) -> Profile:
    for word in words:
        fields.require_text(word)
    return Profile(Path(words[0]).name, {("kind",): COMMAND.name, ("command",): [*words]}, {})
