"""What is wrong with a DTS profile, and what it needs of this machine."""

import os
from pathlib import Path

from engines import weights
from engines.dts.quantizing import output, plan, source
from engines.errors import UserError
from engines.files import why_missing
from engines.findings import Finding
from engines.home import typed_path
from engines.interpreters import how_to_add
from profiles.core import launching
from profiles.core.hooks import LaunchSummary
from profiles.kinds.dts import planning
from profiles.kinds.dts.spec import DtsSpec


def check(spec: DtsSpec) -> list[Finding]:
    findings = launching.check(spec, {})
    for key, why in _without_effect(spec).items():
        message = f"{key} has no effect, as {why}"
        findings.append(Finding("warning", "no-effect", message, (key,), {key: None}))
    if spec.quantizes and spec.quantize.checkpoint and not spec.quantize.output:
        message = "the result will go to the job's folder, in your home: set quantize.output"
        findings.append(Finding("warning", "no-output", message, ("quantize.output",)))
    return findings


def _without_effect(spec: DtsSpec) -> dict[str, str]:
    given = {f"quantize.{name}" for name in spec.quantize.model_fields_set}
    if spec.script:
        given |= {"dts.policy"} if "policy" in spec.dts.model_fields_set else set()
        given |= {"sweep.policies"} if spec.sweep.policies else set()
        return dict.fromkeys(sorted(given), "the script decides what runs and how")
    unused = {"extra_args": "script is not set"} if spec.extra_args else {}
    if spec.dts.task:
        return unused | dict.fromkeys(sorted(given), "dts.task runs instead")
    generated = given & {
        f"quantize.{name}" for name in source.GENERATED if spec.quantize.checkpoint
    }
    return unused | dict.fromkeys(sorted(generated), "the model comes from quantize.checkpoint")


def preflight(spec: DtsSpec) -> list[Finding]:
    return launching.preflight(spec) or [*_files(spec), *_interpreter(spec), *_cores(spec)]


def describe(spec: DtsSpec) -> LaunchSummary:
    script, *args = planning.program(spec, spec.dts.policy)
    return LaunchSummary(max(spec.rank_counts), script, args, summary(spec), _files(spec))


def summary(spec: DtsSpec) -> str:
    settings, tasks = spec.quantize, spec.dts.task
    if spec.script:
        work = "your script"
    elif tasks:
        count, total_s = sum(t.repeat for t in tasks), sum(t.repeat * t.exec_s for t in tasks)
        work = f"{count:,} stand-in task{'s' * (count > 1)}, {total_s:.4g} s in all"
    elif settings.checkpoint:
        work = f"quantises a checkpoint to int{settings.bits}"
    else:
        work = f"quantises {settings.layers * settings.experts:,} generated experts"
    counts = ", ".join(map(str, spec.rank_counts))
    return f"{work}, on {counts} rank{'s' * (counts != '1')}"


def _files(spec: DtsSpec) -> list[Finding]:
    cwd = launching.working_folder(spec)
    if isinstance(spec.script, str) and spec.script:
        cause = why_missing(path := typed_path(spec.script, cwd))
        return [launching.missing(spec, f"the script {path} {cause}", "script")] if cause else []
    return [*_model(spec, cwd), *_output(spec, cwd)] if spec.quantizes else []


def _model(spec: DtsSpec, cwd: Path) -> list[Finding]:
    """A model that has yet to be downloaded is judged by the job."""
    settings, key = spec.quantize, "quantize.checkpoint"
    word = launching.with_home(settings.checkpoint)
    if not (isinstance(word, str) and word and (path := weights.at_hand(word, cwd, os.environ))):
        return []
    try:
        model = source.checkpoint(path)
    except UserError as error:
        return [launching.missing(spec, str(error), key)]
    try:
        plan.of(model, settings.bits, settings.group_size)
    except UserError as error:
        return [Finding("error", "model", str(error), (key,))]
    return []


def _output(spec: DtsSpec, cwd: Path) -> list[Finding]:
    if not (isinstance(word := spec.quantize.output, str) and word):
        return []
    folder = typed_path(word, cwd)
    try:
        if not (spec.is_scaling and output.manifest(folder)):  # which leaves it as it is
            output.check(folder)
    except UserError as error:
        return [launching.missing(spec, str(error), "quantize.output")]
    return []


def _interpreter(spec: DtsSpec) -> list[Finding]:
    python, needed = (
        launching.python_of(spec),
        ["torch", *["safetensors", "numpy"] * spec.quantizes],
    )
    return launching.unfit_python(
        spec, python, needed, how_to_add("dts"), runs_our_code=not spec.script
    )


def _cores(spec: DtsSpec) -> list[Finding]:
    if not spec.quantizes or spec.quantize.device != "cpu" or spec.launch.backend != "local":
        return []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = max(spec.rank_counts) // spec.launch.nodes * spec.quantize.threads
    if not cores or threads <= cores:
        return []
    message = f"{threads} threads will share {cores} cores, so the summary's speedup will flatter"
    return [Finding("warning", "too-few-cores", message, ("launch.procs_per_node",))]
