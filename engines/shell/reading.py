"""Reads a script from start to end, as often as it takes to get past its guards."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines.shell import variables
from engines.shell.commands import children
from engines.shell.interpreter import Interpreter
from engines.shell.limits import Budget, PastLimit, ScriptError
from engines.shell.parsing.words import Origin
from engines.shell.shell import Leave, Premises, Shell
from engines.shell.state import State, Variable
from engines.shell.syntax import Node

_STEPS_TO_START = 200  # so that the number of readings has a limit too


def follow(
    path: Path,
    text: str,
    answers: Mapping[str, str],
    *,
    is_exported: bool = False,
    lacks_values: Callable[[Shell], bool] = lambda _: False,
) -> Shell:
    """The shell after its last line.

    A script that gives up over a path or an argument that is missing here is read again with the
    path taken as present, or the argument as a question. So is one whose launches lack values.
    """
    premises, budget = Premises(answers, is_exported=is_exported), Budget()
    tree = None
    while True:
        budget.where = f"{path}:1"
        budget.spend(_STEPS_TO_START + len(text) / 200)
        shell = Interpreter(_start(path), premises, budget)
        failure = None
        try:
            tree = tree or _parse(shell, text, Origin(str(path)))
            shell.note_assignments(text)
            _run(shell, tree, text)
        except RecursionError:
            raise budget.too_deep() from None
        except ScriptError as error:
            if isinstance(error, PastLimit) or tree is None:
                raise
            failure = error
        more = _to_suppose(shell, failure is not None or lacks_values(shell))
        if not more and failure:
            raise failure
        if not more:
            return shell
        premises = replace(premises, supposed=premises.supposed | more)


def _to_suppose(shell: Shell, is_broken: bool) -> set[str]:
    report, supposed = shell.report, shell.premises.supposed
    if more := report.stoppers - supposed:
        return more
    if not is_broken and report.launches:
        return set()
    # The likeliest cause first: a variable that a branch would have set is only a symptom.
    causes = {name for name in report.doubts if name.isdecimal()}
    causes |= {name for name in report.empty if name not in report.assigned}
    others = set(report.empty) if report.launches else set(report.doubts)
    return (causes - supposed) or (others - supposed)


def _start(path: Path) -> State:
    name = f"./{path.name}"
    return State(cwd=str(path.absolute().parent.resolve()), script=name, file=name, shifted=0)


def _parse(shell: Shell, text: str, origin: Origin) -> Node:
    try:
        return shell.parse(text, origin)
    except PastLimit:
        raise
    except ScriptError:
        # Bash never reads the notes that people leave below a final `exit`.
        if end := re.search(r"^exit(?: [0-9]+)?$", text, re.MULTILINE):
            with suppress(ScriptError):
                return shell.parse(text[: end.end()], origin)
        raise


def _run(shell: Shell, tree: Node, text: str) -> None:
    state, answers = shell.state, shell.premises.answers
    state.scopes[0] = {
        name: Variable(answers[name], "e") for name in answers if name.isidentifier()
    }
    state.scopes[0] |= {"IFS": Variable(" \t\n"), "OPTIND": Variable("1")}
    state.scopes[0] |= {"OSTYPE": Variable("linux-gnu"), "BASH_VERSION": Variable("5.2")}
    state.scopes[0] |= {"BASH_VERSINFO": Variable({0: "5", 1: "2"})}
    numbers = map(str, range(1, max(map(int, filter(str.isdecimal, answers)), default=0) + 1))
    state.arguments = tuple(
        answers[number] if number in answers else variables.missing_argument(shell, number)
        for number in numbers
    )
    if options := children.header(text):
        children.allocate(shell, options)
    with suppress(Leave):
        shell.run(tree)
