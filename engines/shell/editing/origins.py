"""The file and line that set each flag, variable and option of a launch."""

import re
from pathlib import Path

from engines.shell import slurm
from engines.shell.editing import flags, options, values, variables
from engines.shell.editing import text as texts
from engines.shell.editing.text import Site
from engines.shell.launches import Launch
from engines.shell.script import Script

_MOST_HOPS = 4


def of_flag(script: Script, launch: Launch, name: str) -> str:
    """Empty if the launch has no such flag."""
    if not any(
        word.replace("_", "-").startswith(f"--{name.replace('_', '-')}")
        for word in launch.command.args
    ):
        return ""
    return _of_value(script, launch, flags.sites(script, script.read(), launch, name))


def of_variable(script: Script, launch: Launch, name: str) -> str:
    if name not in launch.env:
        return ""
    return _of_value(script, launch, variables.sites(script, script.read(), launch, name))


def of_option(program: str, script: Script, launch: Launch, name: str) -> str:
    return _of_value(script, launch, options.sites(script, script.read(), launch, program, name))


def of_directive(script: Script, name: str) -> str | None:
    spans = [span for each, _, span in slurm.directives(script.text) if each == name]
    return _where(script, script.file, spans[-1].start) if spans else None


def _of_value(script: Script, launch: Launch, found: list[Site]) -> str:
    """Where its value is written, if that is a variable's, and else where its name is."""
    if not found:
        return _short(launch.where)
    site, steps = found[0], script.read().report.steps
    file, at = site.file, site.span.start
    name = None if site.is_yaml else values.variable_at(script.texts[file], site)
    before = steps[: site.step + 1 if site.step >= 0 else launch.steps_before]
    for _ in range(_MOST_HOPS):
        if not (written := values.last_assignment(script, before, name) if name else None):
            break
        file, at = written.file, written.span.start
        reference = re.fullmatch(r'"?\$\{?([A-Za-z_]\w*)\}?"?', written.text)
        name = reference[1] if reference else None
    return _where(script, file, at)


def _where(script: Script, file: str, at: int) -> str:
    """By the file's name alone, unless another of the script's files has it too."""
    name = Path(file).name
    is_alone = sum(Path(other).name == name for other in script.texts) == 1
    shown = name if is_alone else "/".join(Path(file).parts[-2:])
    return f"{shown}:{texts.line_of(script.texts[file], at)}"


def _short(where: str) -> str:
    return where.rpartition("/")[2]
