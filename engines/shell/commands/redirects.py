"""Redirections. What would go to a file is only remembered."""

from engines.shell import files
from engines.shell.expanding import words
from engines.shell.shell import Action, Shell, Status
from engines.shell.state import Sink
from engines.shell.syntax import Redirect, Substitution

_DESCRIPTORS = {"/dev/stdout": "1", "/dev/stderr": "2"}


def applied(shell: Shell, redirects: list[Redirect], action: Action) -> Status:
    if not redirects:
        return action()
    first, rest = redirects[0], redirects[1:]
    target, sinks = _target(shell, first)
    operator = first.operator
    with shell.budget.deeper(), shell.setting(sinks=sinks):
        if first.descriptor not in ("", "0" if operator[0] == "<" else "1") or operator == "<&":
            return applied(shell, rest, action)
        if operator[0] == "<":
            with shell.setting(stdin=_input(shell, operator, target)):
                return applied(shell, rest, action)
        if (operator, target) in ((">&", "1"), (">", "/dev/stdout")):
            return applied(shell, rest, action)
        where = shell.where
        with shell.capturing() as output:
            status = applied(shell, rest, action)
    if operator != ">&" and not target.startswith("/dev/"):
        shell.note(f"writing to {target}", where)
        before = files.text_of(shell, target) if operator.endswith(">>") else ""
        files.store(shell, target, (before or "") + output[0])
    return status


def keep(shell: Shell, redirects: list[Redirect]) -> Status:
    """Those of an `exec` with no command, which last."""
    for redirect in redirects:
        target, shell.state.sinks = _target(shell, redirect)
        if ">" in redirect.operator and not (target.isdecimal() or target.startswith("/dev/")):
            shell.note(f"writing to {target}")
    return 0


def _target(shell: Shell, redirect: Redirect) -> tuple[str, tuple[Sink, Sink]]:
    """With where output and errors go once it is applied."""
    pipe: Sink = []
    is_program = any(isinstance(part, Substitution) and part.as_file for part in redirect.target)
    with shell.setting(pipe=pipe if is_program else None):
        target = words.text(shell, redirect.target)
    out, errors = shell.state.sinks
    if redirect.operator[0] == "<":
        return target, (out, errors)
    number = _DESCRIPTORS.get(target, target if redirect.operator == ">&" else "")
    if number.isdecimal() or number == "-":
        sink = {"1": out, "2": errors}.get(number, [])
    else:
        sink = pipe if is_program else files.sink(shell, target)
    is_both = redirect.operator[0] == "&" or (number and not number.isdecimal())
    changed = "12" if is_both else redirect.descriptor or "1"
    return target, (sink if "1" in changed else out, sink if changed in ("2", "12") else errors)


def _input(shell: Shell, operator: str, target: str) -> str:
    if operator.startswith("<<"):
        return target + "\n" * (operator == "<<<")
    text = files.data_of(shell, target)
    return shell.unknowns.output if text is None else text
