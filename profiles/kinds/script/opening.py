"""Reads a script once for all the edits that are made to it, until one of its files changes."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from engines import home
from engines.errors import UserError, explained
from engines.shell import files, slurm
from engines.shell.limits import ScriptError
from engines.shell.script import Script, environment, open_script
from engines.shell.shell import Assumptions

_Stamp = tuple[int, int, int] | None


@dataclass
class Source:
    script: Script
    problem: str | None  # why it cannot be followed; it can still be run
    stamps: dict[str, _Stamp]
    restructured: dict[Hashable, Script] = field(default_factory=dict)

    @property
    def is_batch(self) -> bool:
        return any(slurm.directives(self.script.text))


def source(name: str, cwd: str | None, answers: Mapping[str, str], copies: str | None) -> Source:
    with explained("find the current folder"):
        key = name, cwd, tuple(answers.items()), copies, Path.cwd(), tuple(environment().items())
    found = _read(*key)
    if any(_stamp(path) != stamp for path, stamp in found.stamps.items()):
        _read.cache_clear()
        return _read(*key)
    return found


@lru_cache(maxsize=16)
def _read(
    name: str,
    cwd: str | None,
    answers: tuple[tuple[str, str], ...],
    copies: str | None,
    here: Path,
    inherited: tuple[tuple[str, str], ...],
) -> Source:
    if not name:
        raise UserError("source is empty: name your script")
    file = os.path.abspath(name)  # noqa: PTH100
    texts, stamp = _copied(Path(copies)) if copies else {}, _stamp(file)
    if file not in texts:
        texts[file] = files.with_unix_line_ends(files.read_text(Path(name)))
    assumptions = Assumptions(
        dict(answers),
        is_job=True,
        cwd=os.path.normpath(home.typed_path(cwd)) if cwd else "",
        name="" if cwd or os.path.isabs(name) else name,  # noqa: PTH117
        environment=dict(inherited),
        texts=texts,
    )
    path = Path(file.removeprefix(f"{here}/"))
    try:
        script, problem = open_script(path, assumptions), None
    except ScriptError as error:
        usual = replace(
            assumptions, cwd=assumptions.cwd or str(here), name=assumptions.name or file
        )
        script, problem = Script(path, usual), str(error)
    looked_at = [] if problem else [*script.read().report.needed, *script.read().report.inputs]
    return Source(script, problem, {**{each: _stamp(each) for each in looked_at}, file: stamp})


def _copied(folder: Path) -> dict[str, str]:
    """The folder mirrors the paths of the originals."""
    with explained(f"read the copies in {folder}"):
        paths = [path for path in folder.rglob("*") if path.is_file()]
    if not paths:
        raise UserError(f"the job's copies of its files are gone from {folder}")
    return {f"/{path.relative_to(folder)}": files.read_text(path) for path in paths}


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
