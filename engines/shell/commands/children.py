"""Programs that start another shell: bash, a script, and ssh."""

import re
from contextlib import suppress
from functools import partial
from typing import Literal

from engines.shell import files, variables
from engines.shell.commands import allocation
from engines.shell.commands.builtins import set_options
from engines.shell.limits import PastLimit, ScriptError
from engines.shell.parsing.words import Origin
from engines.shell.shell import Shell, Status
from engines.shell.state import State

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
# The letters of the options that take a value, and whether a host comes before the command.
REMOTE_SHELLS = {
    "ssh": ("BbcDEeFIiJLlmOoPpQRSWw", True),
    "pdsh": ("fgltuwxR", False),
    "clush": ("fgloOtuwx", False),
    "parallel-ssh": ("ehHloOptxX", False),
    "pssh": ("ehHloOptxX", False),
    "ds_ssh": ("f", False),
}
_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")


def process(shell: Shell) -> State:
    """The state of a new shell, which has only what was exported."""
    state = shell.copy_of_state()
    inherited = {
        name: variable
        for name, variable in state.visible().items()
        if {"x", "e"} & set(variable.attributes) and isinstance(variable.value, str)
    }
    state.scopes, state.options, state.sourcing = [inherited], frozenset(), ()
    return state


def bash(shell: Shell, arguments: list[str]) -> Status:
    def start() -> Status:
        rest = set_options(shell, arguments)
        rest = rest[rest[:1] == ["--"] :]
        if "c" in shell.state.options and rest:
            return run(shell, rest[0], (*rest[1:], "bash")[0], rest[2:])
        if rest and "s" not in shell.state.options:
            return _file(shell, rest[0], rest[1:], "shell")
        text, shell.state.stdin = shell.state.stdin or "", ""
        return run(shell, text, "bash", rest)

    return shell.apart(start, process(shell))


def is_script(shell: Shell, word: str) -> bool:
    if word.endswith(_SCRIPT_SUFFIXES):
        return True
    if "/" not in word or (word.startswith("/") and not shell.assumptions.is_job):
        return False
    return bool(re.match(r"#!.*\b(?:ba)?sh\b", files.text_of(shell, word) or ""))


def script(shell: Shell, argv: list[str]) -> Status | None:
    """None unless the program is a shell script."""
    if "/" not in argv[0] or not is_script(shell, argv[0]):
        return None
    return shell.apart(partial(_file, shell, argv[0], argv[1:], "program"), process(shell))


def _file(
    shell: Shell, name: str, arguments: list[str], how: Literal["shell", "program"]
) -> Status:
    if (found := files.script_of(shell, name, how)) is None:
        shell.note(f"{name}, which cannot be read here", is_unread=True)
        shell.report.calls.append([name, *arguments])
        shell.write(shell.unknowns.output)
        return shell.unknowns.output
    if not shell.assumptions.is_job:  # a profile gets the directives, which bash would pass over
        allocation.enter(shell, found[0])
    return run(shell, found[0], name, arguments, found[1])


def run(
    shell: Shell, text: str, name: str, arguments: list[str], origin: Origin | None = None
) -> Status:
    state = shell.state
    state.shifted, state.arguments = shell.forwarded(arguments), tuple(arguments)
    state.script = state.file = name
    return shell.run(shell.parse(text, origin))


def remote(shell: Shell, program: str, arguments: list[str]) -> bool:
    """Follows the command on another host. Returns whether it starts training there."""
    letters, names_a_host = REMOTE_SHELLS[program]
    left = arguments[::-1]
    while left and (left[-1].startswith("-") or names_a_host):
        word = left.pop()
        if not word.startswith("-"):
            names_a_host = False
        elif word[1:2] != "-" and word[-1] in letters and set(word[1:-1]).isdisjoint(letters):
            del left[-1:]
    report, state = shell.report, process(shell)
    state.scopes, state.functions = [{}], {}
    state.cwd = variables.reference(shell, "HOME")
    state.placement = state.placement._replace(remote=program, container="", mounts=())
    text = " ".join(reversed(left)) or state.stdin or ""
    launches, notes = len(report.launches), dict(report.notes)
    shell.budget.copied(len(notes))
    where, source = shell.where, shell.source
    with shell.capturing(), suppress(_Unfollowed):
        shell.apart(partial(_on_host, shell, text), state)
    shell.budget.where, shell.source = where, source
    if len(report.launches) == launches:
        report.notes = notes
    return len(report.launches) > launches


class _Unfollowed(Exception):
    """An error on another host does not end the script."""


def _on_host(shell: Shell, text: str) -> Status:
    try:
        return run(shell, text, "bash", [])
    except PastLimit:
        raise
    except ScriptError:
        raise _Unfollowed from None
