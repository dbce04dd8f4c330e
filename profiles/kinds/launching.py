"""The parts of planning and checking that come from `[launch]` and `[env]`."""

import os
import shutil
from pathlib import Path

from engines.errors import UserError
from engines.findings import Finding
from engines.home import typed_path
from engines.jobs.job import BACKENDS
from engines.jobs.plan import JobPlan
from engines.jobs.words import Word
from profiles.schema import Spec


def working_folder(spec: Spec) -> Path:
    return typed_path(spec.launch.cwd or "")


def with_home(word: Word) -> Word:
    """A path that may start with `~`, which quoting would keep from the shell."""
    return os.path.expanduser(word) if isinstance(word, str) else word  # noqa: PTH111


def plan(spec: Spec, command: list[Word]) -> JobPlan:
    launch, cwd = spec.launch, working_folder(spec)
    if launch.backend not in BACKENDS:
        raise UserError(f"launch.backend is {launch.backend}, but this moetui runs only local jobs")
    return JobPlan(
        steps=((*launch.wrapper, *command),),
        cwd=cwd,
        env=spec.env,
        setup=tuple(launch.setup),
        backend=launch.backend,
        log_dir=typed_path(launch.log_dir, cwd) if launch.log_dir else None,
    )


def preflight(spec: Spec) -> list[Finding]:
    cwd = working_folder(spec)
    if not os.path.isdir(cwd):  # noqa: PTH112
        message = f"the working folder {cwd} does not exist"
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
        cause = "is not executable" if os.path.exists(path) else "does not exist"  # noqa: PTH110
        return [missing(spec, f"the {role} {path} {cause}", key)]
    if changes_path(spec) or shutil.which(program):
        return []
    return [missing(spec, f"the {role} {program!r} is not on PATH", key)]


def missing(spec: Spec, message: str, key: str) -> Finding:
    """Only a warning if set-up lines or a wrapper, such as a container, may yet provide it."""
    may_appear = spec.launch.setup or (spec.launch.wrapper and key != "launch.wrapper")
    return Finding("warning" if may_appear else "error", "missing-file", message, (key,))


def changes_path(spec: Spec) -> bool:
    return bool(spec.launch.setup) or "PATH" in spec.env
