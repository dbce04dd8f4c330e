"""Redirections. What would go to a file is only remembered."""

from engines.shell import files
from engines.shell.expanding import words
from engines.shell.shell import Action, Shell, Status
from engines.shell.syntax import Redirect


def applied(shell: Shell, redirects: list[Redirect], action: Action) -> Status:
    if not redirects:
        return action()
    first, rest = redirects[0], redirects[1:]
    operator, target = first.operator, words.text(shell, first.target)
    with shell.budget.deeper():
        if first.descriptor not in ("", "0" if operator[0] == "<" else "1") or operator == "<&":
            return applied(shell, rest, action)
        if operator[0] == "<":
            with shell.reading(_input(shell, operator, target)):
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


def _input(shell: Shell, operator: str, target: str) -> str:
    if operator.startswith("<<"):
        return target + "\n" * (operator == "<<<")
    text = files.text_of(shell, target)
    return shell.holes.output if text is None else text
