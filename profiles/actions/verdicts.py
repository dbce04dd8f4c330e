"""The verdict on each launch in a profile or script, as `moetui check` reports it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from engines.findings import Finding, errors_first
from engines.jobs.words import Word
from engines.megatron import paths
from engines.megatron.checker import Shape, Verdict
from engines.megatron.version import MegatronVersion
from profiles.actions import memory, opening
from profiles.core.profile import Profile
from profiles.document import store
from profiles.kinds.train import checking, preflight
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from profiles.importing.results import Imported

T = TypeVar("T", bound=TrainSpec)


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
    summary: str = ""
    judged_by: MegatronVersion | None = None

    @property
    def outcome(self) -> str:
        return {True: "accepted", False: "refused", None: "no verdict"}[self.ok]


def of_file(
    reference: str,
    assignments: Sequence[str],
    removals: Sequence[str],
    variables: Mapping[str, str],
    *,
    ask: bool = False,
) -> list[Report]:
    """Raises UserError for unusable input."""
    if own := opening.as_it_is(reference, variables):
        return of_profile(own.overridden(assignments, removals), reference, ask=ask)

    from profiles.actions import (
        importing,
    )

    reports = []
    for launch in importing.read(store.find(reference), variables).launches:
        profile = Profile(launch.name, launch.values, {})
        report = _report(profile.overridden(assignments, removals), launch.where, ask)
        if not (assignments or removals) and launch.script:
            report = replace(report, script=launch.script, args=launch.args, env=launch.env)
        report = _as_imported(report, launch)
        reports.append(_awaiting(report, launch) if launch.unresolved else report)
    return reports


def of_profile(profile: Profile, where: str, *, ask: bool = False) -> list[Report]:
    return _of_a_script(profile, ask) if profile.is_a_scripts else [_report(profile, where, ask)]


def _judged(spec: T, verdict_of: Callable[[T], Verdict], ask: bool) -> tuple[Verdict, T]:
    """With the launch as that of the Megatron that has answered."""
    verdict = verdict_of(spec)
    if ask:
        from engines.megatron.asking import with_answer
        from profiles.actions import asking

        answer, spec = asking.ask(spec, verdict.unresolved)
        if not (answer.ok and spec.judge.replaces):  # what it takes says nothing of an upgrade
            verdict = with_answer(verdict_of(spec), answer, checking.config_of(spec))
    if verdict.ok:
        verdict = replace(verdict, findings=[*verdict.findings, *memory.findings(spec)])
    return verdict, spec


def _with_the_checkpoint(verdict: Verdict, of_files: list[Finding]) -> Verdict:
    """Megatron stops at one that does not suit the launch."""
    own = [f for f in of_files if f.rule in paths.OF_THE_CHECKPOINT]
    return replace(verdict, findings=[*verdict.findings, *own])


def _of_a_script(profile: Profile, ask: bool) -> list[Report]:
    from profiles.kinds.script import checking, edits, launches
    from profiles.kinds.script.spec import ScriptSpec

    spec = profile.spec()
    assert isinstance(spec, ScriptSpec)
    edits.edited(spec)  # an edit that cannot be made has no verdict
    trainings, reports = launches.required(spec), []
    for name, each in zip(launches.names(profile, trainings), trainings, strict=True):
        verdict, training = _judged(each, checking.verdict, ask)
        found, of_files = training.found, checking.files(training)
        verdict = _with_the_checkpoint(verdict, of_files)
        others = [*checking.beside_the_verdict(training), *of_files]
        others = [finding for finding in others if finding not in verdict.findings]
        reports.append(
            Report(
                replace(profile.shown, name=name),
                found.launch.where,
                verdict.ok,
                errors_first([*verdict.findings, *others, *checking.of_the_script(spec)]),
                training.world_size,
                training.script,
                found.args,
                training.env,
                verdict.unresolved,
                verdict.shape if verdict.ok else None,
                checking.FRONT_END * found.is_a_front_end,
                training.judge,
            )
        )
    return reports


def _as_imported(report: Report, launch: "Imported") -> Report:
    """A finding names its line of a model list. A list that is elsewhere leaves no verdict."""

    def placed(finding: Finding) -> Finding:
        tables = (key.rpartition(".")[0] for key in finding.keys)
        where = next((launch.lines[table] for table in tables if table in launch.lines), None)
        return replace(finding, message=f"{where}: {finding.message}") if where else finding

    findings = [*map(placed, report.findings)]
    if launch.lacks and any(finding.rule == "no-models" for finding in findings):
        others = [finding for finding in findings if finding.rule != "no-models"]
        findings = [Finding("warning", "unresolved", launch.lacks), *others]
        return replace(report, ok=None, findings=findings, summary="")
    return replace(report, findings=findings)


def _awaiting(report: Report, launch: "Imported") -> Report:
    """Without a value that only a program can give, there is no verdict."""
    questions = [Finding("warning", "unresolved", each.request) for each in launch.unresolved]
    return replace(
        report,
        ok=False if report.ok is False and launch.world_size else None,
        findings=[*questions, *(report.findings if launch.world_size else [])],
        world_size=report.world_size if launch.world_size else None,
        unresolved=[each.name for each in launch.unresolved],
        shape=None,
    )


def _report(profile: Profile, where: str, ask: bool) -> Report:
    spec = profile.spec()
    profile.kind.hooks.plan(spec)
    if not isinstance(spec, TrainSpec):
        from profiles.actions import (
            checks,  # with jobs and Slurm, which training's verdict does without
        )

        describe = profile.kind.hooks.describe(spec)
        findings = errors_first([*checks.check(profile), *describe.findings])
        ok = not any(finding.severity == "error" for finding in findings)
        launch = describe.world_size, describe.script, describe.args, spec.env
        return Report(profile, where, ok, findings, *launch, [], summary=describe.summary)

    verdict, spec = _judged(spec, checking.verdict, ask)
    verdict = _with_the_checkpoint(verdict, of_files := preflight.files(spec))
    # These can be mended without a new layout, and Megatron itself has no quarrel with them.
    others = [*checking.launch_findings(spec), *(f for f in of_files if f not in verdict.findings)]
    findings = [*verdict.findings, *(replace(f, severity="warning") for f in others)]
    return Report(
        profile,
        where,
        verdict.ok,
        errors_first(findings),
        spec.world_size,
        spec.script,
        spec.words,
        spec.env,
        verdict.unresolved,
        verdict.shape if verdict.ok else None,
        judged_by=spec.judge,
    )
