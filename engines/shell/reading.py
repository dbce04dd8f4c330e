"""Reads a script from start to end, as often as it takes to get past its guards."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines.shell import variables
from engines.shell.commands import allocation
from engines.shell.interpreter import Interpreter
from engines.shell.limits import Budget, PastLimit, ScriptError
from engines.shell.parsing.words import Origin
from engines.shell.shell import Assumptions, Leave, Shell
from engines.shell.state import State, Variable
from engines.shell.syntax import Node

_STEPS_TO_START = 200  # so that the number of readings has a limit too


def follow(
    path: Path,
    text: str,
    assumptions: Assumptions,
    lacks_values: Callable[[Shell], bool] = lambda _: False,
) -> Shell:
    """The shell after its last line.

    A script that gives up over a path or an argument that is missing here is read again with the
    path taken as present, or the argument as a question. So is one whose launches lack values.
    """
    budget, tree = Budget(), None
    while True:
        budget.where = f"{path}:1"
        budget.spend(_STEPS_TO_START + len(text) / 200)
        shell = Interpreter(_start(path, assumptions), assumptions, budget)
        failure = None
        try:
            tree = tree or _parse(shell, text, _origin(path))
            _run(shell, tree, path, text)
        except RecursionError:
            raise budget.too_deep() from None
        except ScriptError as error:
            if isinstance(error, PastLimit) or tree is None:
                raise
            failure = error
        if numbered := _named_arguments(shell):
            names = assumptions.argument_names | {shell.report.argument_names[n] for n in numbered}
            assumptions = replace(
                assumptions, answers={**assumptions.answers, **numbered}, argument_names=names
            )
            continue
        more = _to_suppose(shell, failure is not None or lacks_values(shell))
        if not more and failure:
            raise failure
        if not more:
            return shell
        assumptions = replace(assumptions, supposed=assumptions.supposed | more)


def follow_once(path: Path, text: str, assumptions: Assumptions) -> Shell:
    """On assumptions that `follow` has found."""
    shell = Interpreter(_start(path, assumptions), assumptions, Budget())
    shell.budget.where = f"{path}:1"
    try:
        _run(shell, _parse(shell, text, _origin(path)), path, text)
    except RecursionError:
        raise shell.budget.too_deep() from None
    return shell


def _named_arguments(shell: Shell) -> dict[str, str]:
    """`--var TOKENIZER=x` is the second argument of a script that says `TOKENIZER=$2`."""
    answers = shell.assumptions.answers
    return {
        number: answers[name]
        for number, name in shell.report.argument_names.items()
        if name in answers and number not in answers
    }


def _origin(path: Path) -> Origin:
    return Origin(str(path), path=os.path.abspath(path))  # noqa: PTH100


def _to_suppose(shell: Shell, is_broken: bool) -> set[str]:
    report, supposed = shell.report, shell.assumptions.supposed
    if more := report.stoppers - supposed:
        return more
    if not is_broken and report.launches:
        return set()
    # The likeliest cause first: a variable that a branch would have set is only a symptom.
    causes = {name for name in report.doubts if name.isdecimal()}
    causes |= {name for name in report.empty if name not in report.assigned}
    others = set(report.empty) if report.launches else set(report.doubts)
    return (causes - supposed) or (others - supposed)


def _start(path: Path, assumptions: Assumptions) -> State:
    name = assumptions.name or f"./{path.name}"
    cwd = assumptions.cwd or str(path.absolute().parent.resolve())
    return State(cwd=cwd, script=name, file=name, shifted=0)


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


def _run(shell: Shell, tree: Node, path: Path, text: str) -> None:
    state, answers = shell.state, shell.assumptions.answers
    shell.note_assignments(text)
    shell.report.texts[_origin(path).path] = text
    given = {**shell.assumptions.environment, **answers}
    given = {name: given[name] for name in given.keys() - shell.assumptions.argument_names}
    state.scopes[0] = {name: Variable(given[name], "e") for name in given if name.isidentifier()}
    state.scopes[0] |= {"IFS": Variable(" \t\n"), "OPTIND": Variable("1")}
    state.scopes[0] |= {"OSTYPE": Variable("linux-gnu"), "BASH_VERSION": Variable("5.2")}
    state.scopes[0] |= {"BASH_VERSINFO": Variable({0: "5", 1: "2"})}
    numbers = map(str, range(1, max(map(int, filter(str.isdecimal, answers)), default=0) + 1))
    state.arguments = tuple(
        answers[number] if number in answers else variables.missing_argument(shell, number)
        for number in numbers
    )
    allocation.enter(shell, text)
    with suppress(Leave):
        shell.run(tree)
