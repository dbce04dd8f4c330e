"""Megatron's verdict on each launch in a profile or script, as `moetui check` reports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from engines.findings import Finding, errors_first
from engines.jobs.words import Word
from engines.megatron.checker import Shape
from profiles import actions, sources, store
from profiles.kinds.train import checking, preflight, ranks
from profiles.kinds.train.spec import TrainSpec
from profiles.profile import Profile, load

if TYPE_CHECKING:
    from profiles.importing import Imported


@dataclass(frozen=True)
class Report:
    profile: Profile
    where: str
    ok: bool | None
    findings: list[Finding]
    world_size: int | None
    script: Word | None
    args: Sequence[Word]
    env: Mapping[str, Word]
    unresolved: list[str]
    shape: Shape | None = None


def of_file(
    reference: str,
    assignments: Sequence[str],
    removals: Sequence[str],
    variables: Mapping[str, str],
) -> list[Report]:
    """Raises UserError for unusable input."""
    path = store.find(reference)
    if sources.is_profile(path):
        return [_report(load(reference).overridden(assignments, removals), reference)]

    from profiles import importing  # its parser is of no use to a profile

    reports = []
    for launch in importing.read(path, variables).launches:
        profile = Profile(launch.name, launch.values, {})
        report = _report(profile.overridden(assignments, removals), launch.where)
        if not (assignments or removals):
            report = replace(report, script=launch.script, args=launch.args, env=launch.env)
        reports.append(_awaiting(report, launch) if launch.unresolved else report)
    return reports


def _awaiting(report: Report, launch: "Imported") -> Report:
    """Without a value that only a program can give, there is no verdict."""
    questions = [
        Finding(
            "warning",
            "unresolved",
            f"{each.where}: {each.name} comes from {each.source}; "
            f"give it with --var {each.name}=VALUE",
        )
        for each in launch.unresolved
    ]
    return replace(
        report,
        ok=False if report.ok is False and launch.world_size else None,
        findings=[*questions, *(report.findings if launch.world_size else [])],
        world_size=report.world_size if launch.world_size else None,
        unresolved=[each.name for each in launch.unresolved],
        shape=None,
    )


def _report(profile: Profile, where: str) -> Report:
    spec = profile.spec()
    profile.kind.runner.plan(spec)
    if not isinstance(spec, TrainSpec):
        findings = actions.check(profile)
        ok = not any(finding.severity == "error" for finding in findings)
        return Report(profile, where, ok, findings, 1, None, [], spec.env, [])

    verdict = checking.verdict(spec)
    # These can be mended without a new layout, and Megatron itself has no quarrel with them.
    others = [*checking.launch_findings(spec), *preflight.files(spec)]
    findings = [*verdict.findings, *(replace(f, severity="warning") for f in others)]
    return Report(
        profile,
        where,
        verdict.ok,
        errors_first(findings),
        ranks.total(spec),
        spec.script,
        spec.words,
        spec.env,
        verdict.unresolved,
        verdict.shape if verdict.ok else None,
    )
