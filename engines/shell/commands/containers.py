"""What a command finds around it in a container: its folders, its variables, its start."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from engines.shell import variables
from engines.shell.commands.builtins import absolute
from engines.shell.shell import Shell
from engines.shell.state import Options, Variable
from engines.shell.unknowns import is_known

_DOCKER = ("docker", "podman", "nerdctl", "nvidia-docker", "podman-hpc")
PROGRAMS = (*_DOCKER, "apptainer", "singularity", "enroot", "shifter", "ch-run")
_MOUNTS = ("-v", "--volume", "-B", "--bind", "-m", "--mount", "-b")
_VARIABLES = ("-e", "--env")
_WORKDIRS = ("-w", "--workdir", "--pwd", "--cwd")
_CLEAN = ("--cleanenv", "--containall", "-C")


def enter(shell: Shell, program: str, words: list[str]) -> None:
    """`words` are those between the program and the command that it runs."""
    state, outer = shell.state, shell.state.visible()
    is_apptainer = program in ("apptainer", "singularity")
    is_clean = is_apptainer and not {*_CLEAN, "-e"}.isdisjoint(words)
    mounts = [entry for value in _values(words, _MOUNTS) for entry in _entries(value)]
    _place(shell, program, mounts, next(_values(words, _WORKDIRS), None))
    if is_clean or program in (*_DOCKER, "enroot"):
        state.scopes = [{}]
    for name, variable in outer.items() if is_apptainer else ():
        if match := re.fullmatch(r"(?:APPTAINER|SINGULARITY)ENV_(\w+)", name):
            state.scopes[-1][match[1]] = variable
    for entry in _values(words, _VARIABLES[is_apptainer:]):
        name, equals, value = entry.partition("=")
        if equals and name.isidentifier():
            state.scopes[-1][name] = Variable(variables.named(shell, name, value), "x")
        elif {"x", "e"} & set(outer.get(name, Variable()).attributes):
            state.scopes[-1][name] = outer[name]


def enter_pyxis(shell: Shell, options: Options) -> None:
    if {"container-image", "container-name", "container", "environment"} & options.keys():
        mounts = (options.get("container-mounts") or "").split(",")
        _place(shell, "srun", mounts, options.get("container-workdir"))


def _place(shell: Shell, program: str, mounts: Iterable[str], workdir: str | None) -> None:
    pairs = []
    for outside, inside, *_ in (f"{entry}:".split(":") for entry in mounts if entry):
        if inside.startswith("/") and is_known(inside) and (path := shell.path(outside)):
            pairs.append((inside.rstrip("/"), path))
    state = shell.state
    state.placement = state.placement._replace(
        container=program, entered=(state.cwd, len(state.setup)), mounts=tuple(pairs)
    )
    if workdir:
        state.cwd = absolute(shell, workdir)


def _entries(value: str) -> list[str]:
    """As `host:container`."""
    keyed = dict(re.findall(r"(\w+)=([^,]*)", value))
    if source := keyed.get("source") or keyed.get("src"):
        return [f"{source}:{keyed.get('target') or keyed.get('dst') or keyed.get('destination')}"]
    return value.split(",")


def _values(words: list[str], options: tuple[str, ...]) -> Iterator[str]:
    for word, following in pairwise([*words, ""]):
        option, equals, attached = word.partition("=")
        if option in options:
            yield attached if equals else following
