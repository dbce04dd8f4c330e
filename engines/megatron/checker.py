"""Megatron's verdict on a launch, without torch."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from engines.findings import Finding, Fix, Severity, errors_first
from engines.jobs.words import Expand, Word
from engines.megatron import doubts, parameters, stages
from engines.megatron.args import FLAGS, as_fix
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.rule import ERRORS, WARNINGS, Change, Problem, Rule

_CANDIDATES_TRIED = 6
_FINDINGS_MENDED = 20  # each takes a few more checks
_CONSEQUENCES_MENDED = 4
_STRUCTURED = """
    moe-layer-freq no-rope-freq pipeline-model-parallel-layout recompute-modules cp-comm-type
    offload-modules step-batch-size-schedule
""".split()
_LACKS = ("required", "incomplete-run", "no-data")
_HARMLESS = ("seed", "local-rank")  # often a job's id, or a rank


@dataclass(frozen=True)
class Shape:
    """What an accepted launch comes to."""

    dp: int
    expert_dp: int
    microbatches: int
    layers: list[list[int]]  # for each pipeline rank and virtual stage
    params_total: int | None


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    unresolved: list[str]  # variables that the verdict depends on
    shape: Shape | None
    is_vouched: bool = False  # the user's own Megatron has accepted it

    @property
    def ok(self) -> bool | None:
        if any(finding.severity == "error" for finding in self.findings):
            return False
        return True if self.shape or self.is_vouched else None


def check(run: MegatronConfig, *, fixes: bool = True) -> Verdict:
    errors, warnings = [*_problems(run, ERRORS)], [*_problems(run, WARNINGS)]
    found = Counter(name for name, _ in errors + warnings)
    findings = list(run.findings)
    is_whole = not may_have_more_flags(run)
    for number, (name, problem) in enumerate(errors + warnings):
        if name in _LACKS and (not is_whole or "yaml-cfg" in run.given):
            continue
        fix = _best_fix(run, name, problem, found) if fixes and number < _FINDINGS_MENDED else {}
        doubt = doubts.of(run, name, problem) if name in ERRORS else doubts.of_warning(run, name)
        severity: Severity = "error" if name in ERRORS and is_whole and not doubt else "warning"
        message = f"{problem.message} (but {doubt})" if doubt else problem.message
        keys = dict.fromkeys([*as_fix(dict.fromkeys(problem.flags)), *fix])
        findings.append(Finding(severity, name, message, tuple(keys), fix))
    unresolved = _unresolved(run)
    is_settled = not (unresolved or any(finding.severity == "error" for finding in findings))
    shape = shape_of(run) if is_settled and (is_whole or not errors) else None
    return Verdict(errors_first(findings), unresolved, shape)


def accepted_fix(run: MegatronConfig, changes: Iterable[Change]) -> Fix:
    """The first change that brings no new error, once its consequences are mended too."""
    before = {f.rule for f in check(run, fixes=False).findings if f.severity == "error"}
    for change in itertools.islice(changes, _CANDIDATES_TRIED):
        fix = wanted = _as_fix(run, change)
        for _ in range(_CONSEQUENCES_MENDED):
            findings = check(run.changed(fix)).findings
            new = [f for f in findings if f.severity == "error" and f.rule not in before]
            if not new:
                return fix
            if not new[0].fix or new[0].fix.keys() & wanted.keys():
                break
            fix = {**fix, **new[0].fix}
    return {}


def may_have_more_flags(run: MegatronConfig) -> bool:
    """A variable that is no flag's value may hold flags, which could mend any error."""
    singles = (name for name in run.undecided if name in FLAGS and not FLAGS[name].many)
    surplus = (word for name in singles for word in run.given.get(name, [])[1:])
    return bool(run.variable_words) or Expand in map(type, surplus)


def _problems(run: MegatronConfig, rules: Mapping[str, Rule]) -> Iterator[tuple[str, Problem]]:
    for name, rule in rules.items():
        try:
            for problem in rule(run):
                if not doubts.is_moot(run, problem):
                    yield name, problem
        except Undecided:
            continue


def _best_fix(run: MegatronConfig, name: str, problem: Problem, found: Counter[str]) -> Fix:
    """The first change that mends this and breaks nothing, or else the one that breaks least."""
    own_rule = {name: ERRORS.get(name) or WARNINGS[name]}
    breaking: list[tuple[int, Fix]] = []
    with suppress(Undecided):
        for change in itertools.islice(problem.changes, _CANDIDATES_TRIED):
            changed = run.changed(fix := _as_fix(run, change))
            is_foreign = any(new not in run.findings for new in changed.findings)
            if is_foreign or len([*_problems(changed, own_rule)]) >= found[name]:
                continue
            if not (broken := {other for other, _ in _problems(changed, ERRORS)} - found.keys()):
                return fix
            breaking.append((len(broken), fix))
    return min(breaking, key=lambda pair: pair[0])[1] if breaking and name in ERRORS else {}


def _as_fix(run: MegatronConfig, change: Change) -> Fix:
    """Without taking away what is not there."""
    return as_fix(
        {n: v for n, v in change.items() if v is not None or n in run.given or n.startswith("env.")}
    )


def _unresolved(run: MegatronConfig) -> list[str]:
    """Paths and names may come from variables: no verdict rests on them."""
    words: list[Word] = [*run.variable_words]
    for name in sorted(run.undecided & run.given.keys()):
        flag = FLAGS.get(name) or run.megatron.flag(name)
        is_free_text = flag and flag.value_type is str and not flag.choices
        if name in _STRUCTURED or not (is_free_text or name in _HARMLESS):
            words += run.given[name]
    templates = (word.template.replace("$$", "") for word in words if isinstance(word, Expand))
    return list(dict.fromkeys(re.findall(r"\$\{?([A-Za-z_]\w*)", " ".join(templates))))


def shape_of(run: MegatronConfig) -> Shape | None:
    is_hybrid = not {"hybrid-layer-pattern", "hybrid-override-pattern"}.isdisjoint(run.given)
    if is_hybrid and run.version < (0, 17):
        return None  # the rules for a pattern are those of later releases
    params_total = None
    with suppress(Undecided):
        params_total = None if run.unmodelled else parameters.total(run)
    try:
        counts = stages.layer_counts(run)
        layers = [counts[rank :: run.pp] for rank in range(run.pp)]
        return Shape(run.dp, run.expert_dp, run.microbatches, layers, params_total)
    except Undecided:
        return None
