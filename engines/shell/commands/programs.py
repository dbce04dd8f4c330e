"""Other programs. None is run: each is a launch, a way to start one, a text tool, or left out."""

import re
import shlex
from functools import partial

from engines.shell import files, launches, variables
from engines.shell.commands import children, tools
from engines.shell.commands.builtins import change_folder
from engines.shell.holes import UNASKED, Hole, is_known
from engines.shell.launches import Command, Launch, program_name
from engines.shell.shell import Shell, Status
from engines.shell.state import Variable
from engines.vllm import launches as vllm

# They only detach or time the command, which moetui does itself.
_PREFIXES = ("nohup", "setsid", "time", "stdbuf", "unbuffer", "exec")
# They may name a launcher without starting it.
_ONLY_MENTIONS = frozenset(
    "alias awk cat chmod command cp curl echo find git grep hash killall ln logger ls mail man mv"
    " pdsh pgrep pidof pip pip3 pkill printf ps rm rsync scp sed ssh tar tee touch trap type wget"
    " whereis which xargs".split()
)
_SUCCEEDS = frozenset("chmod cp ln mkdir mv rm tee touch trap".split())
_LONGEST_WRAPPER = 200
# The only substitutions that may be carried into a profile.
_HARMLESS = re.compile(
    r"date(?: -u)?(?: \+[\w%:.,=/ +-]+| '\+[\w%:.,=/ +-]+')?|hostname(?: -[sf])?|whoami"
    r"|(?:which|command -v) [\w.-]+|conda info --base|conda shell\.bash hook"
)


def run(shell: Shell, argv: list[str]) -> Status:
    with shell.budget.deeper():
        return _run(shell, [_located(shell, argv[0]), *argv[1:]])


def _run(shell: Shell, argv: list[str]) -> Status:
    name, arguments = program_name(argv[0]), argv[1:]
    if name == "sbatch":
        return children.sbatch(shell, arguments)
    if name == "srun":
        return children.srun(shell, arguments, run)
    if shell.premises.is_exported:
        return _run_as_exported(shell, argv)
    if name in children.SHELLS:
        return children.bash(shell, arguments)
    if command := _launch(shell, argv):
        return _found(shell, command)
    if name == "env":
        return shell.apart(partial(_env, shell, arguments))
    if name in _PREFIXES and (rest := _after_options(name, arguments)):
        return run(shell, rest)
    if name not in _ONLY_MENTIONS and (start := _wrapped_at(shell, argv)):
        return shell.apart(partial(_wrap, shell, argv[:start], argv[start:]))
    if (status := children.script(shell, argv)) is None:
        status = tools.run(shell, name, arguments)
    return _leave_out(shell, argv) if status is None else status


def _run_as_exported(shell: Shell, argv: list[str]) -> Status:
    """All that is before the launcher was `launch.wrapper`, and Python may have any name."""
    if argv[:2] == ["bash", "-c"] and argv[3:4] == ["task"]:
        return children.bash(shell, argv[1:])
    for at in range(min(len(argv), _LONGEST_WRAPPER) * (argv[0] not in _ONLY_MENTIONS)):
        command = launches.under_torchrun(argv[at:]) or vllm.recognise(argv[at:])
        if command is None and (plain := launches.under_python(argv[at:])):
            is_script = plain.script.endswith(".py") or launches.is_python(argv[at])
            command = plain if is_script else None
        if command:
            return _found(shell, command, tuple(argv[:at]))
    return _leave_out(shell, argv)


def _located(shell: Shell, word: str) -> str:
    """`$(which python)` is as good as `python`."""
    hole = shell.holes.whole(word)
    return (
        hole.command.split()[-1] if hole and hole.command.startswith(("which", "command")) else word
    )


def _launch(shell: Shell, argv: list[str]) -> Command | None:
    if command := launches.under_torchrun(argv) or vllm.recognise(argv):
        return command
    is_unknown = shell.holes.whole(argv[0]) and "".join(argv[1:2]).endswith(".py")
    if (is_unknown or launches.is_python(argv[0])) and (command := launches.under_python(argv)):
        is_for_its_output = shell.substituting and shell.state.placement.srun is None
        is_training = launches.is_training(command) and not is_for_its_output
        return command if is_training else None
    return None


def _found(shell: Shell, command: Command, wrapper: tuple[str, ...] = ()) -> Status:
    state = shell.state
    env = variables.exported(shell)
    placement = state.placement._replace(wrapper=state.placement.wrapper + wrapper)
    shell.found(Launch(command, shell.where, env, state.cwd, state.setup, placement))
    shell.write(shell.holes.output)
    return 0


def _after_options(name: str, arguments: list[str]) -> list[str]:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        takes_value = name != "setsid" and arguments[at] in ("-a", "-e", "-f", "-i", "-o")
        at += 1 + takes_value
    return arguments[at:]


def _env(shell: Shell, arguments: list[str]) -> Status:
    left = arguments[::-1]
    while left and (left[-1].startswith("-") or "=" in left[-1]):
        word = left.pop()
        name, _, value = word.partition("=")
        if word in ("-i", "-"):
            shell.state.scopes = [{}]
        elif word in ("-C", "--chdir") and left:
            change_folder(shell, [left.pop()])
        elif name in ("-u", "--unset") and (value or left):
            shell.state.scopes[-1][value or left.pop()] = Variable()
        elif not word.startswith("-"):
            shell.state.scopes[-1][name] = Variable(variables.named(shell, name, value), "x")
    return run(shell, left[::-1]) if left else _leave_out(shell, ["env"])


def _wrapped_at(shell: Shell, argv: list[str]) -> int:
    """Where the command starts that this one would run, or 0."""
    if launches.is_python(argv[0]):
        return 0
    for at in range(1, min(len(argv) - 1, _LONGEST_WRAPPER)):
        name = program_name(argv[at])
        is_launcher = name in ("torchrun", "vllm") or launches.is_python(name)
        is_candidate = is_launcher or "-m" in argv[at : at + 3]
        if name in (*children.SHELLS, "srun") or (is_candidate and _launch(shell, argv[at:])):
            return at
    return 0


def _wrap(shell: Shell, wrapper: list[str], command: list[str]) -> Status:
    placement = shell.state.placement
    shell.state.placement = placement._replace(wrapper=(*placement.wrapper, *wrapper))
    return run(shell, command)


def _leave_out(shell: Shell, argv: list[str]) -> Status:
    name, paths = program_name(argv[0]), [word for word in argv[1:] if not word.startswith("-")]
    if is_known(*argv) and _HARMLESS.fullmatch(line := shlex.join(argv)):
        shell.write(shell.holes.mark(Hole((UNASKED,), command=line)) + "\n")
        if name == "command" and argv[-1] in shell.state.functions:
            return 0
        return shell.holes.output if name in ("which", "command") else 0
    shell.note(shell.source)
    shell.report.unknown_programs += (q for q in shell.holes.questions(argv[0]) if q.name)
    stdin = shell.holes.output if shell.state.stdin is None else shell.state.stdin
    for path in paths if name in ("mkdir", "touch", "tee") else ():
        kept = files.text_of(shell, path) if name == "touch" or "-a" in argv else ""
        content = files.FOLDER if name == "mkdir" else (kept or "") + stdin * (name == "tee")
        files.store(shell, path, content)
    if name in _SUCCEEDS:
        shell.write(stdin if name == "tee" else "")
        return 0
    shell.write(shell.holes.output)
    return shell.holes.output
