"""The parts of planning and checking that come from `[launch]` and `[env]`."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from engines import interpreters, worker
from engines.errors import UserError
from engines.files import why_missing
from engines.findings import Finding
from engines.home import typed_path
from engines.jobs.plan import JobPlan
from engines.jobs.words import Options, Word
from profiles.core import under_slurm
from profiles.core.schema import Spec
from profiles.document.fields import require_text

WORKER = Path(worker.__file__).resolve()
_MEANT_TO_EXPAND = re.compile(r"^~/|(?:^|[:/])\$\{?[A-Z_]")


def working_folder(spec: Spec) -> Path:
    folder = typed_path(spec.launch.cwd or "")
    require_text(str(folder))  # the job's snapshot must be able to hold it
    return folder


def with_home(word: Word) -> Word:
    """A path that may start with `~`, which quoting would keep from the shell."""
    return os.path.expanduser(word) if isinstance(word, str) else word  # noqa: PTH111


def of_our_worker(base: JobPlan) -> JobPlan:
    """For a plan whose command runs `WORKER`, and none of the user's code."""
    return replace(base, code=WORKER, notes=(f"This needs moetui's files at {WORKER.parents[1]}.",))


def plan(
    spec: Spec, command: list[Word], launcher: str = "none", *, wants_gpus: bool = True
) -> JobPlan:
    launch, cwd = spec.launch, working_folder(spec)
    local = JobPlan(
        steps=((*launch.wrapper, *command),),
        cwd=cwd,
        env=spec.env,
        setup=tuple(launch.setup),
        backend=launch.backend,
        log_dir=typed_path(launch.log_dir, cwd) if launch.log_dir else None,
    )
    if launch.backend == "slurm":
        return under_slurm.plan(spec, local, launcher, wants_gpus=wants_gpus)
    return local


def check(spec: Spec, flags: Options) -> list[Finding]:
    """Slips that leave a valid profile which does something else than was meant."""
    findings = under_slurm.check(spec) if spec.launch.backend == "slurm" else []
    variables = {name: (value,) for name, value in spec.env.items()}
    for table, entries in (("env", variables), ("megatron", flags)):
        for name, words in entries.items():
            key = f"{table}.{name}"
            if name in type(spec).model_fields and name not in ("format", "env"):
                message = (
                    f"{name} is under [{table}]; as a key of the profile it goes above all tables"
                )
                findings.append(Finding("warning", "misplaced-key", message, (key,)))
            if any(isinstance(word, str) and _MEANT_TO_EXPAND.search(word) for word in words):
                message = f'{key} is literal, ~ and $ included; {{ expand = "$HOME/..." }} fills in'
                findings.append(Finding("warning", "literal-text", f"{message} variables", (key,)))
    return findings


def preflight(spec: Spec) -> list[Finding]:
    cwd = working_folder(spec)
    if cause := why_missing(f"{cwd}/."):
        message = f"the working folder {cwd} {cause}"
        return [Finding("error", "missing-folder", message, ("launch.cwd",))]
    wrapper = spec.launch.wrapper
    return missing_program(spec, wrapper[0], "wrapper", "launch.wrapper") if wrapper else []


def missing_program(spec: Spec, program: Word, role: str, key: str) -> list[Finding]:
    if not isinstance(program, str):
        return []
    if "/" in program:
        path = working_folder(spec) / program
        if shutil.which(path):
            return []
        cause = why_missing(path) or "is not executable"
        return [missing(spec, f"the {role} {path} {cause}", key)]
    if changes_path(spec) or shutil.which(program):
        return []
    if spec.launch.backend == "slurm":
        message = f"the {role} {program!r} is not on PATH here, though the nodes may have it"
        return [Finding("warning", "missing-file", message, (key,))]
    return [missing(spec, f"the {role} {program!r} is not on PATH", key)]


def unfit_python(
    spec: Spec,
    python: Word,
    packages: Sequence[str],
    remedy: str,
    *,
    runs_our_code: bool = True,
) -> list[Finding]:
    """Whether `python` is there, is recent enough, and has the packages."""
    key = "launch.python"
    if absent := missing_program(spec, python, "interpreter", key):
        return absent
    changes_imports = changes_path(spec) or spec.launch.wrapper or "PYTHONPATH" in spec.env
    if changes_imports or not isinstance(python, str):
        return []  # the job's own log will say what it lacks
    try:
        found = interpreters.probe(python, *packages, cwd=working_folder(spec))
    except UserError as error:
        return [Finding("error", "interpreter", str(error), (key,))]
    if runs_our_code and found.version < (3, 11):
        message = f"moetui's own workloads need Python 3.11 or later, which {python} is not"
    elif lacking := [name for name in packages if not found.packages[name]]:
        message = f"{python} lacks {' and '.join(lacking)}: {remedy}, or set {key}"
    else:
        return []
    return [Finding("error", "interpreter", message, (key,))]


def python_of(spec: Spec) -> Word:
    """For a workload of ours, which has no use for whatever is on PATH."""
    return with_home(spec.launch.python or sys.executable)


def missing(spec: Spec, message: str, key: str) -> Finding:
    """Only a warning if set-up lines or a wrapper, such as a container, may yet provide it."""
    may_appear = spec.launch.setup or (spec.launch.wrapper and key != "launch.wrapper")
    may_appear = may_appear or under_slurm.has_container(spec)
    return Finding("warning" if may_appear else "error", "missing-file", message, (key,))


def changes_path(spec: Spec) -> bool:
    return bool(spec.launch.setup) or "PATH" in spec.env
