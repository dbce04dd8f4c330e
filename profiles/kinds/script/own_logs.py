"""Renames the files that a script sends its output to, so that two runs of it can keep theirs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from engines.shell import slurm
from engines.shell.editing import outcome
from engines.shell.editing.applying import EditError
from engines.shell.editing.options import with_directive
from engines.shell.limits import ScriptError
from engines.shell.script import Patch, Script, trainings
from engines.shell.state import OWN_OUTPUT, flattened
from engines.shell.syntax import Span
from engines.shell.unknowns import MARK

_JOB_IDS = ("SLURM_JOB_ID", "SLURM_JOBID")
_TARGET = re.compile(r"""(?:>|\btee(?: +-[\w-]+)* )[ \t]*(?:"[^"\n]*"|'[^'\n]*'|[^\s;&|()"'])+""")


def shared(script: Script, is_followed: bool) -> set[str]:
    """The files that any other run of it would write too."""
    return {*_of_slurm(script).values(), *(_redirected(script) if is_followed else ())}


def with_suffix(script: Script, suffix: str, is_followed: bool) -> Script:
    """Raises EditError."""
    text = script.text
    for option, name in _of_slurm(script).items():
        ending = PurePath(name).suffix
        text = with_directive(text, option, (name.removesuffix(ending) + suffix + ending,))
    script = script if text == script.text else script.with_texts({script.file: text})

    def left(each: Script) -> list[str]:
        return [path for path in _redirected(each) if suffix not in path]

    while is_followed and (paths := left(script)):
        script = script.with_every_file()
        for renamed in _tries(script, PurePath(paths[0]), suffix):
            with suppress(ScriptError):
                if len(left(renamed)) < len(paths) and _launches(renamed) == _launches(script):
                    script = renamed
                    break
        else:
            name = MARK.sub("*", paths[0])
            raise EditError("log_suffix", f"moetui finds no way to rename {name}")
    return script


def _tries(script: Script, path: PurePath, suffix: str) -> Iterator[Script]:
    """First where the name is made, so that the lines which read the file still find it."""
    name, new = rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", path.stem + suffix + path.suffix
    if path.suffix:
        yield script.with_texts(
            {f: re.sub(name, lambda _: new, t) for f, t in script.texts.items()}
        )
    for file, text in script.texts.items():
        endings = re.finditer(rf"{re.escape(path.suffix)}\b", text) if path.suffix else ()
        places = [*(m.start() for m in endings), *(m.end() for m in _TARGET.finditer(text))]
        yield from (script.patched(Patch(file, Span(at, at), suffix)) for at in places[:100])


def _launches(script: Script) -> object:
    return [
        each._replace(places=(), env={}, wrapper=()) for each in outcome.of(script.read()).launches
    ]


def _redirected(script: Script) -> list[str]:
    shell = script.read()
    paths = (p for each in trainings(shell) for sink in each.sinks for p in flattened(sink))
    return [
        path
        for path in dict.fromkeys(paths)
        if path != OWN_OUTPUT
        and not path.startswith("/dev/")
        and not any(shell.unknowns[mark[0]].variable in _JOB_IDS for mark in MARK.finditer(path))
    ]


def _of_slurm(script: Script) -> dict[str, str]:
    options = slurm.header(script.text)
    names = {option: options.get(option) or "" for option in ("output", "error")}
    return {
        option: name
        for option, name in names.items()
        if name and not name.startswith("/dev/") and not re.search(r"%\d*[jJA]", name)
    }
