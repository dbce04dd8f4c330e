"""One simple command: its expansion, and who answers for it."""

from collections.abc import Callable
from functools import partial

from engines.shell import conditions, variables
from engines.shell.commands import assigning, builtins, inputs, printing, programs, redirects, setup
from engines.shell.expanding import words
from engines.shell.launches import Step
from engines.shell.parsing.commands import DECLARATIONS
from engines.shell.shell import Shell, Status
from engines.shell.state import Variable
from engines.shell.syntax import Assignment, Simple, bare_text

_BUILTINS: dict[str, Callable[[Shell, list[str]], Status]] = {
    **builtins.BUILTINS,
    "[": lambda shell, given: conditions.of_test(shell, given[:-1]) if given[-1:] == ["]"] else 2,
    "test": conditions.of_test,
    "unset": assigning.unset,
    "read": inputs.read,
    "mapfile": inputs.mapfile,
    "readarray": inputs.mapfile,
    "getopts": inputs.getopts,
    "echo": printing.echo,
    "printf": printing.printf,
    "source": setup.source,
    ".": setup.source,
    "eval": setup.evaluate,
}


def run(shell: Shell, command: Simple) -> Status:
    step, outer = Step(command, []), shell.callers
    shell.report.steps.append(step)
    shell.callers = (*outer, step)
    try:
        return _run(shell, step)
    finally:
        shell.callers = outer


def _run(shell: Shell, step: Step) -> Status:
    command = step.command
    if command.words and (program := bare_text(command.words[0])) in DECLARATIONS:
        arguments: list[str | Assignment] = []
        for word in command.words[1:]:
            arguments += [word] if isinstance(word, Assignment) else words.fields(shell, [word])
        return assigning.declare(shell, str(program), arguments)
    written = (word for word in command.words if not isinstance(word, Assignment))
    step.fields.extend(words.fields_of_each(shell, written))
    argv = [field for own in step.fields for field in own]
    if not argv:
        return _only_assign(shell, command)
    if argv == ["exec"]:
        return redirects.keep(shell, command.redirects)
    if not command.assignments:
        return redirects.applied(shell, command.redirects, partial(_dispatch, shell, argv))
    return redirects.applied(shell, command.redirects, partial(_prefixed, shell, command, argv))


def _only_assign(shell: Shell, command: Simple) -> Status:
    has_substitution = "$(" in command.source.replace("$((", "") or "`" in command.source
    for assignment in command.assignments:
        assigning.assign(shell, assignment)
    status = shell.state.status if has_substitution else 0
    if shell.substituting and [redirect.operator for redirect in command.redirects] == ["<"]:
        return redirects.applied(shell, command.redirects, partial(programs.run, shell, ["cat"]))
    return redirects.applied(shell, command.redirects, lambda: status)


def _prefixed(shell: Shell, command: Simple, argv: list[str]) -> Status:
    with shell.scope():
        for assignment in command.assignments:
            outer = variables.get(shell, assignment.name)
            shell.state.scopes[-1][assignment.name] = Variable(outer.text, "x", outer.for_the_job)
            assigning.assign(shell, assignment)
        return _dispatch(shell, argv)


def _dispatch(shell: Shell, argv: list[str], *, skips_functions: bool = False) -> Status:
    name, *arguments = argv
    if not skips_functions and name in shell.state.functions:
        with shell.scope():
            shell.state.scopes[-1]["FUNCNAME"] = Variable(name)
            return shell.call(shell.state.functions[name], arguments)
    if name in ("command", "builtin") and arguments and not arguments[0].startswith("-"):
        with shell.budget.deeper():
            return _dispatch(shell, arguments, skips_functions=True)
    if name in DECLARATIONS:
        return assigning.declare(shell, name, [*arguments])
    if name == "exec":
        raise shell.exit(programs.run(shell, arguments) if arguments else 0)
    if name in _BUILTINS:
        return _BUILTINS[name](shell, arguments)
    return 0 if setup.keep(shell, argv) else programs.run(shell, argv)
