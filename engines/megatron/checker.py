"""Megatron 0.21's verdict on a launch, without torch."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from engines.findings import Finding, Fix, Severity, errors_first
from engines.jobs.words import Expand, Word
from engines.megatron import parameters, stages
from engines.megatron.args import FLAGS, key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags import catalogue
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.rule import ABBREVIATIONS, ERRORS, WARNINGS, Change, Problem, Rule

_NAMED = re.compile(r"--([a-z][a-z0-9-]*)|\b(E?TP|[PCE]P)\b")
_CANDIDATES_TRIED = 6
_FINDINGS_MENDED = 20  # each takes a few more checks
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

    @property
    def ok(self) -> bool | None:
        if any(finding.severity == "error" for finding in self.findings):
            return False
        return True if self.shape else None


def check(run: MegatronConfig, *, fixes: bool = True) -> Verdict:
    errors, warnings = [*_problems(run, ERRORS)], [*_problems(run, WARNINGS)]
    found = Counter(name for name, _ in errors + warnings)
    findings = list(run.findings)
    is_whole = not may_have_more_flags(run)
    for number, (name, problem) in enumerate(errors + warnings):
        fix = _best_fix(run, name, problem, found) if fixes and number < _FINDINGS_MENDED else {}
        finding = _finding("error" if name in ERRORS else "warning", name, problem, fix)
        if is_whole:
            findings.append(finding)
        elif name not in _LACKS:
            findings.append(replace(finding, severity="warning"))
    unresolved = _unresolved(run)
    is_settled = not (errors or unresolved or run.errors)
    return Verdict(errors_first(findings), unresolved, _shape(run) if is_settled else None)


def may_have_more_flags(run: MegatronConfig) -> bool:
    """A variable that is no flag's value may hold flags, which could mend any error."""
    singles = (name for name in run.undecided if name in FLAGS and not FLAGS[name].many)
    surplus = (word for name in singles for word in run.given.get(name, [])[1:])
    return bool(run.variable_words) or Expand in map(type, surplus)


def _problems(run: MegatronConfig, rules: Mapping[str, Rule]) -> Iterator[tuple[str, Problem]]:
    for name, rule in rules.items():
        try:
            for problem in rule(run):
                yield name, problem
        except Undecided:
            continue


def _finding(severity: Severity, name: str, problem: Problem, fix: Fix) -> Finding:
    flags = (flag or ABBREVIATIONS[short] for flag, short in _NAMED.findall(problem.message))
    keys = dict.fromkeys([*map(key_of, flags), *fix])
    return Finding(severity, name, problem.message, tuple(keys), fix)


def _best_fix(run: MegatronConfig, name: str, problem: Problem, found: Counter[str]) -> Fix:
    """The first change that mends this and breaks nothing, or else the one that breaks least."""
    own_rule = {name: ERRORS.get(name) or WARNINGS[name]}
    breaking: list[tuple[int, Fix]] = []
    with suppress(Undecided):
        for change in itertools.islice(problem.changes, _CANDIDATES_TRIED):
            changed = run.changed(fix := _as_fix(run, change))
            if len([*_problems(changed, own_rule)]) >= found[name]:
                continue
            if not (broken := {other for other, _ in _problems(changed, ERRORS)} - found.keys()):
                return fix
            breaking.append((len(broken), fix))
    return min(breaking, key=lambda pair: pair[0])[1] if breaking and name in ERRORS else {}


def _as_fix(run: MegatronConfig, change: Change) -> Fix:
    fix: dict[str, str | Literal[True] | None] = {}
    for name, value in change.items():
        key = name if name.startswith("env.") else key_of(name)
        if value is not None:
            fix[key] = True if value is True else str(value)
        elif name in run.given or key == name:
            fix[key] = None
    return fix


def _unresolved(run: MegatronConfig) -> list[str]:
    """Paths and names may come from variables: no verdict rests on them."""
    words: list[Word] = [*run.variable_words]
    for name in sorted(run.undecided & run.given.keys()):
        flag = FLAGS.get(name) or catalogue.flag(name)
        is_free_text = flag and flag.value_type is str and not flag.choices
        if name in _STRUCTURED or not (is_free_text or name in _HARMLESS):
            words += run.given[name]
    templates = (word.template.replace("$$", "") for word in words if isinstance(word, Expand))
    return list(dict.fromkeys(re.findall(r"\$\{?([A-Za-z_]\w*)", " ".join(templates))))


def _shape(run: MegatronConfig) -> Shape | None:
    params_total = None
    with suppress(Undecided):
        params_total = None if run.unmodelled else parameters.total(run)
    try:
        counts = stages.layer_counts(run)
        layers = [counts[rank :: run.pp] for rank in range(run.pp)]
        return Shape(run.dp, run.expert_dp, run.microbatches, layers, params_total)
    except Undecided:
        return None
