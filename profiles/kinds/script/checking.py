"""What can be said of a script and its edits."""

import re
from dataclasses import replace

from engines.files import why_missing
from engines.findings import Finding, errors_first
from engines.jobs.slurm import client
from engines.megatron import checker, paths
from engines.megatron.args import key_of
from engines.megatron.checker import Verdict
from engines.megatron.rules.rule import ETP
from engines.shell import slurm
from engines.shell.commands.schedulers import asks_for_its_path
from engines.shell.editing.applying import EditError
from profiles.core import launching
from profiles.core.schema import chosen
from profiles.kinds.script import edits, launches
from profiles.kinds.script.launches import ScriptTrainSpec
from profiles.kinds.script.spec import ScriptSpec
from profiles.kinds.train import checking, ranks

# What holds whatever a front end adds to its flags.
_OF_THE_LAYOUT = ("ranks-by-layout", "ranks-by-expert-layout", "experts-by-ep", "heads-by-tp")
_STRAY = (
    "starts a command of its own, and never reaches the launch:"
    " look above it for a comment, a blank line, or a missing or misplaced backslash"
)
FRONT_END = "ms-swift or slime sets the model's flags, so only the layout is checked"
_NOT_A_JOB = ("wrap", "wait", "test-only")
_MOST_LAUNCHES = 16  # that are judged on every edit


def check(spec: ScriptSpec) -> list[Finding]:
    try:
        found = launches.of(spec)
    except EditError as refusal:
        return [of_refusal(refusal)]
    findings = [*of_the_script(spec)]
    for number, training in enumerate(found[:_MOST_LAUNCHES], 1):
        for finding in [*verdict(training).findings, *beside_the_verdict(training)]:
            if finding not in findings:
                prefix = f"launch {number} of {len(found)}: " * (number > 1)
                findings.append(replace(finding, message=prefix + finding.message))
    if not found:
        message = f"there is no verdict, but the script can be run: {launches.why_none(spec)}"
        findings.append(Finding("warning", "no-launch", message))
    return findings


def of_refusal(refusal: EditError) -> Finding:
    return Finding("error", "edit", str(refusal), (refusal.key,))


def verdict(training: ScriptTrainSpec) -> Verdict:
    """Without a value that only a program can give, there is none."""
    found = training.found
    if found.is_a_front_end:
        run = checking.config_of(training)
        # Front ends differ in what ETP is by default, and 1 fits the most layouts.
        usual = {} if ETP in run.given else {key_of(ETP): "1"}
        judged = checker.check(run.changed(usual)).findings
        is_sized = "num-experts" in training.megatron
        judged = [finding for finding in judged if is_sized or finding.rule != "experts-by-ep"]
        own = Verdict([finding for finding in judged if finding.rule in _OF_THE_LAYOUT], [], None)
    else:
        own = checking.verdict(training)
    questions = [
        Finding("warning", "unresolved", each.request, (f"vars.{each.name}",))
        for each in found.unresolved
    ]
    questions += [Finding("warning", "unresolved", found.problem)] if found.problem else []
    if not questions:
        return own
    findings = [*questions, *(own.findings if training.world_size else [])]
    return Verdict(errors_first(findings), [each.name for each in found.unresolved], None)


def beside_the_verdict(training: ScriptTrainSpec) -> list[Finding]:
    return [replace(finding, severity="warning") for finding in ranks.too_few_gpus(training)]


def of_the_script(spec: ScriptSpec) -> list[Finding]:
    findings = launching.check(spec, chosen(spec.megatron))
    if spec.opened.problem:
        return findings
    report = spec.opened.script.read().report
    for note in report.notes:
        if note.program.startswith("--"):
            message = f"{note.where}: {note.text.split()[0]} {_STRAY}"
            findings.append(Finding("warning", "stray-flags", message))
    for name, where in report.overridden.items():
        message = f"{where} sets {name} itself, so the value that was given for it has no effect"
        findings.append(Finding("warning", "overridden", message, (f"vars.{name}",)))
    return findings


def files(training: ScriptTrainSpec) -> list[Finding]:
    """What is missing only warns: the script may yet make it. A container has its own files."""
    cwd = training.path_of(".")
    if cwd is None or training.found.is_a_front_end or training.found.launch.placement.container:
        return []
    script, findings = training.script, paths.of_launch(checking.config_of(training), cwd)
    if isinstance(script, str) and script.endswith(".py") and (cause := why_missing(cwd / script)):
        findings.insert(0, Finding("warning", "missing-file", f"the script {cwd / script} {cause}"))
    return findings


def preflight(spec: ScriptSpec) -> list[Finding]:
    findings = launching.preflight(spec)
    for training in launches.of(spec)[:1]:
        findings += [*files(training), *_of_the_start(spec, training)]
    overridden = {} if spec.opened.problem else spec.opened.script.read().report.overridden
    for name in overridden:
        message = f"the job would run without {name} as given: change the flag that it goes to"
        findings.append(Finding("error", "overridden", message, (f"vars.{name}",)))
    return findings + (_of_slurm(spec) if edits.is_batch(spec) else [])


def _of_the_start(spec: ScriptSpec, training: ScriptTrainSpec) -> list[Finding]:
    placement, findings = training.found.launch.placement, []
    if lacking := training.found.lacking:
        names = ", ".join(each.name for each in lacking)
        message = f"the script needs its arguments {names}: give each with --var NAME=VALUE"
        findings.append(Finding("error", "arguments", message, (f"vars.{lacking[0].name}",)))
    if placement.is_submitted:
        message = "the script submits the training itself, which is then listed as a job of its own"
        findings.append(Finding("warning", "submits", message))
    elif placement.pbs is not None:
        message = (
            "moetui runs this under bash, here; for PBS, give `moetui export`'s output to qsub"
        )
        findings.append(Finding("warning", "pbs", message))
    return findings


def _of_slurm(spec: ScriptSpec) -> list[Finding]:
    text, findings = edits.restructured(spec).text, []
    for name in slurm.header(text).keys() & _NOT_A_JOB:
        key = f"launch.slurm.{name}"
        message = f"with --{name}, sbatch would not queue the script and return"
        findings.append(Finding("error", "sbatch-option", message, (key,), {key: None}))
    if re.search(r"dirname.*(?:\$\{?0|BASH_SOURCE)", text) and not asks_for_its_path(text):
        message = (
            "under sbatch $0 is a copy of the script, in another folder; use $SLURM_SUBMIT_DIR"
        )
        findings.append(Finding("warning", "own-path", message))
    if not client.is_present():
        message = "this machine has no sbatch, or no slurm.conf; launch.backend=local runs it here"
        findings.append(Finding("error", "no-slurm", message, ("launch.backend",)))
    return findings
