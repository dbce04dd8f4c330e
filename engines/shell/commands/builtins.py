"""The builtins that steer the shell itself."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Literal

from engines.shell import files, variables
from engines.shell.expanding import arithmetic
from engines.shell.shell import Leave, Shell, Status
from engines.shell.unknowns import is_known

_SET_LETTERS = {"a": "allexport", "e": "errexit", "f": "noglob", "u": "nounset"}


def _number(shell: Shell, arguments: list[str], default: Status) -> Status:
    if not arguments:
        return default
    if not is_known(arguments[0]):
        return shell.unknowns.derived(arguments[0])
    return int(arguments[0]) if re.fullmatch(r"-?[0-9]{1,9}", arguments[0]) else 2


def _exit(shell: Shell, arguments: list[str]) -> Status:
    raise shell.exit(_number(shell, arguments, shell.state.status))


def _return(shell: Shell, arguments: list[str]) -> Status:
    raise Leave("return", _number(shell, arguments, shell.state.status))


def _leave_loop(kind: Literal["break", "continue"], shell: Shell, arguments: list[str]) -> Status:
    loops = _number(shell, arguments, 1)
    if not shell.loops:
        return 0
    raise Leave(kind, loops=min(max(loops, 1), shell.loops) if isinstance(loops, int) else 1)


def _shift(shell: Shell, arguments: list[str]) -> Status:
    state, count = shell.state, _number(shell, arguments, 1)
    if isinstance(count, str):
        state.arguments = (count,)
        return 0
    # The arguments that the user has yet to give count too.
    if count < 0 or (count > len(state.arguments) and state.shifted is None):
        return 1
    status = int(count > len(state.arguments) and shell.testing > 0)
    shell.budget.copied(len(state.arguments))
    state.arguments = state.arguments[count:]
    state.shifted = None if state.shifted is None else state.shifted + count
    return status


def set_options(shell: Shell, arguments: list[str]) -> list[str]:
    """Apply the leading options of `set` or `bash`, and return the words after them."""
    words = arguments[::-1]
    while words and re.fullmatch(r"[-+][a-zA-Z]+|--[a-z]+", words[-1]):
        sign, letters = words[-1][0], "" if words[-1][1] == "-" else words[-1][1:]
        words.pop()
        names = {_SET_LETTERS.get(letter, letter) for letter in letters}
        names |= {words.pop()} if "o" in letters and words else set()
        _switch(shell, names, sign == "-")
    return words[::-1]


def _switch(shell: Shell, names: set[str], is_on: bool) -> None:
    options = shell.state.options
    shell.budget.copied(len(options))
    shell.state.options = options | names if is_on else options - names


def _set(shell: Shell, arguments: list[str]) -> Status:
    if rest := set_options(shell, arguments):
        rest = rest[rest[0] == "--" :]
        shell.state.shifted, shell.state.arguments = shell.forwarded(rest), tuple(rest)
    return 0


def _shopt(shell: Shell, arguments: list[str]) -> Status:
    _switch(shell, set(arguments[1:]), "-s" in arguments)
    return 0


def change_folder(shell: Shell, arguments: list[str]) -> Status:
    """It always succeeds, since the job's machine may have folders that this one lacks."""
    state = shell.state
    names = [word for word in arguments if word not in ("-P", "-L", "--")]
    if names == ["-"] or not names:
        names = [variables.get(shell, "OLDPWD" if names else "HOME").text or "."]
    variables.assign(shell, "OLDPWD", state.cwd)
    files.need(shell, names[0])
    state.cwd = absolute(shell, names[0])
    shell.budget.allow_length(len(state.cwd))
    return 0


def absolute(shell: Shell, name: str) -> str:
    path = name if shell.is_absolute(name) else f"{shell.state.cwd}/{name}"
    return os.path.normpath(path) if is_known(path) or ".." not in path else path


def _pushd(shell: Shell, arguments: list[str]) -> Status:
    shell.budget.copied(len(shell.state.folders))
    shell.state.folders += (shell.state.cwd,)
    return change_folder(shell, arguments)


def _popd(shell: Shell, arguments: list[str]) -> Status:
    state = shell.state
    if not state.folders:
        return 1
    state.cwd, state.folders = state.folders[-1], state.folders[:-1]
    return 0


def _pwd(shell: Shell, arguments: list[str]) -> Status:
    shell.write(shell.state.cwd + "\n")
    return 0


def _let(shell: Shell, arguments: list[str]) -> Status:
    values = [arithmetic.evaluate(shell, argument) for argument in arguments] or [0]
    return values[-1] if isinstance(values[-1], str) else int(not values[-1])


BUILTINS: dict[str, Callable[[Shell, list[str]], Status]] = {
    **dict.fromkeys([":", "true", "wait", "sleep", "disown", "clear"], lambda *_: 0),
    "false": lambda *_: 1,
    "exit": _exit,
    "return": _return,
    "break": partial(_leave_loop, "break"),
    "continue": partial(_leave_loop, "continue"),
    "shift": _shift,
    "set": _set,
    "shopt": _shopt,
    "cd": change_folder,
    "pushd": _pushd,
    "popd": _popd,
    "pwd": _pwd,
    "let": _let,
}
