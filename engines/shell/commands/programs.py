"""Other programs. None is run: each is a launch, a way to start one, a text tool, or left out."""

import os
import re
import shlex
import subprocess
from functools import partial
from itertools import pairwise

from engines.shell import files, launches, variables
from engines.shell.commands import children, containers, launchers, schedulers, tools, vllm
from engines.shell.commands.builtins import change_folder
from engines.shell.launches import Command, Launch, program_name
from engines.shell.shell import Shell, Status
from engines.shell.state import Variable
from engines.shell.unknowns import UNASKED, UnknownValue, is_known

# They only detach or time the command, which moetui does itself.
_PREFIXES = ("nohup", "setsid", "time", "stdbuf", "unbuffer", "exec")
# They may name a launcher without starting it.
_ONLY_MENTIONS = frozenset(
    "alias awk cat chmod command cp curl echo find git grep hash killall ln logger ls mail man mv"
    " pgrep pidof pip pip3 pkill printf ps rm rsync scp sed tar tee touch trap type wget"
    " whereis which xargs".split()
)
# They run the script that they are given.
_WRAPPERS = "numactl taskset timeout nice nsys sudo jsrun launch bindpcie uv conda".split()
_NAME_A_FILE = ("--rc", "-v", "-B", "--bind", "--mount", "-o", "--hostfile")
_SUCCEEDS = frozenset("chmod cp ln mkdir mv rm tee touch trap".split())
_LONGEST_WRAPPER = 200
_PRINTS_THE_FOLDER = re.compile(r"import os; *print\(os\.getcwd\(\)\)")
# The only substitutions that may be carried into a profile.
_HARMLESS = re.compile(
    r"date(?: -u)?(?: \+[\w%:.,=/ +-]+| '\+[\w%:.,=/ +-]+')?|hostname(?: -[sf])?|whoami"
    r"|(?:which|command -v) [\w.-]+|conda info --base|conda shell\.bash hook"
)
_OUTPUT = re.compile(r"-[oO]|--(?:out|save|dest|write)[\w-]*")


def run(shell: Shell, argv: list[str]) -> Status:
    with shell.budget.deeper():
        return _run(shell, [_located(shell, argv[0]), *argv[1:]])


def _run(shell: Shell, argv: list[str]) -> Status:
    name, arguments = program_name(argv[0]), argv[1:]
    _read_pipe(shell, name, arguments)
    if name in ("sbatch", "qsub"):
        return (schedulers.sbatch if name == "sbatch" else schedulers.qsub)(shell, arguments)
    if name in ("srun", "salloc"):
        return (schedulers.srun if name == "srun" else schedulers.salloc)(shell, arguments, run)
    if shell.assumptions.is_exported:
        return _run_as_exported(shell, argv)
    if name in children.SHELLS:
        return children.bash(shell, arguments)
    if name in children.REMOTE_SHELLS:
        return 0 if children.remote(shell, name, arguments) else _leave_out(shell, argv)
    if parts := launchers.around_text(argv):
        return shell.apart(partial(_wrap, shell, parts[0], ["bash", "-c", parts[1]]))
    if name == "env":
        return shell.apart(partial(_env, shell, arguments))
    if name in _PREFIXES and (rest := _after_options(name, arguments)):
        return run(shell, rest)
    if (status := _start(shell, argv)) is None:
        status = children.script(shell, argv)
    if status is None:
        status = tools.run(shell, name, arguments)
    if status is None:
        _forget_outputs(shell, arguments)
    return _leave_out(shell, argv) if status is None else status


def _forget_outputs(shell: Shell, arguments: list[str]) -> None:
    """A file that a program is told to write will not hold what it holds now."""
    for option, name in pairwise(part for word in arguments for part in word.split("=", 1)):
        if _OUTPUT.fullmatch(option) and (path := shell.path(name)) and os.path.isfile(path):  # noqa: PTH113
            files.store(shell, name, shell.unknowns.output)


def _read_pipe(shell: Shell, name: str, arguments: list[str]) -> None:
    """Whatever reads a pipe is taken to pass it on."""
    state = shell.state
    if state.pipe is not None and state.pipe is not state.sinks[0]:
        copies = [word for word in arguments if name == "tee" and not word.startswith("-")]
        state.pipe += [state.sinks[0], *(files.sink(shell, word) for word in copies)]


def _start(shell: Shell, argv: list[str]) -> Status | None:
    """None unless the command is a launch, or runs another."""
    argv = vllm.spelled_out(argv)
    command = _launch(shell, argv)
    is_indirect = command and "no-python" in (command.torchrun or {}) and shell.assumptions.is_job
    if command and not is_indirect:
        return _found(shell, command)
    if program_name(argv[0]) in _ONLY_MENTIONS:
        return None
    if not (start := _wrapped_at(shell, argv)):
        return _found(shell, command) if command else None
    if (
        shell.assumptions.is_job
        and files.text_of(shell, argv[0])
        and children.is_script(shell, argv[0])
    ):
        known = len(shell.report.launches)  # a wrapper for each rank, which may add to the launch
        status = children.script(shell, argv)
        if len(shell.report.launches) > known:
            return status
    return shell.apart(partial(_wrap, shell, argv[:start], argv[start:]))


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
    unknown = shell.unknowns.whole(word)
    return (
        unknown.command.split()[-1]
        if unknown and unknown.command.startswith(("which", "command"))
        else word
    )


def _launch(shell: Shell, argv: list[str]) -> Command | None:
    command = launches.under_torchrun(argv) or launches.under_swift(argv) or vllm.recognise(argv)
    if command or launchers.name_of(argv):
        return command
    if argv[0].endswith(".py"):  # its launcher, or its first line, supplies the interpreter
        argv = ["", *argv]
    is_unknown = shell.unknowns.whole(argv[0]) and "".join(argv[1:2]).endswith(".py")
    if (is_unknown or not argv[0] or launches.is_python(argv[0])) and (
        plain := launches.under_python(argv)
    ):
        placement, command = shell.state.placement, launches.as_module(plain)
        if any(launchers.takes_a_script(launcher.name) for launcher in placement.launchers):
            return command
        is_for_its_output = shell.substituting and placement.srun is None
        return command if launches.is_training(command) and not is_for_its_output else None
    return None


def _found(shell: Shell, command: Command, wrapper: tuple[str, ...] = ()) -> Status:
    state = shell.state
    if command.script.endswith(".py"):
        files.need(shell, command.script)
    shell.found(
        Launch(
            command,
            shell.where,
            variables.exported(shell),
            state.cwd,
            state.setup,
            state.placement._replace(wrapper=state.placement.wrapper + wrapper),
            variables.inherited(shell),
            shell.callers,
            len(shell.report.steps),
            state.sinks,
        )
    )
    shell.write(shell.unknowns.output)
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
    program, launcher = program_name(argv[0]), launchers.name_of(argv)
    if not launcher and launches.is_python(argv[0]):
        return 0
    runs_anything = launcher or program in (*containers.PROGRAMS, *_WRAPPERS)
    for at in range(1, min(len(argv), _LONGEST_WRAPPER)):
        word, name, is_last = argv[at], program_name(argv[at]), at == len(argv) - 1
        if launcher and launchers.takes_only_python(launcher, argv[:at]) and word[-3:] != ".py":
            if name == "env":  # which it would take for its script
                return 0
            is_start = False
        elif name in (*children.SHELLS, "srun", "env") or launchers.name_of(argv[at : at + 5]):
            is_start = not is_last or (name in children.SHELLS and bool(runs_anything))
        elif word.startswith("-") or "=" in word:
            is_start = False
        elif word.endswith(".py"):
            is_start = bool(launcher and launchers.takes_a_script(launcher)) or (
                launches.has_training_flags(argv[at:]) and bool(_launch(shell, argv[at:]))
            )
        elif name in containers.PROGRAMS or word.endswith(".sh"):
            is_start = bool(runs_anything) and argv[at - 1] not in _NAME_A_FILE
        else:
            is_known_name = name in ("vllm", "megatron") or launches.is_python(name)
            is_candidate = is_known_name or shell.unknowns.whole(word) or "-m" in argv[at : at + 3]
            is_start = bool(is_candidate and (launcher == "ray" or _launch(shell, argv[at:])))
            is_start &= bool(is_known_name or not argv[at - 1].startswith("-"))
        if is_start:
            return at
    return 0


def _wrap(shell: Shell, wrapper: list[str], command: list[str]) -> Status:
    placement, program = shell.state.placement, program_name(wrapper[0])
    shell.state.placement = placement._replace(wrapper=(*placement.wrapper, *wrapper))
    if program in containers.PROGRAMS:
        containers.enter(shell, program, wrapper[1:])
    elif launcher := launchers.name_of([*wrapper, *command]):
        launchers.enter(shell, launcher, wrapper[1:])
        if launcher == "ray":  # which hands a shell the words as Windows would join them
            return children.bash(shell, ["-c", subprocess.list2cmdline(command)])
    if command[0].endswith(".sh") and "/" not in command[0]:
        return children.bash(shell, command)
    return run(shell, command)


def _leave_out(shell: Shell, argv: list[str]) -> Status:
    name, paths = program_name(argv[0]), [word for word in argv[1:] if not word.startswith("-")]
    if is_known(*argv) and _HARMLESS.fullmatch(line := shlex.join(argv)):
        shell.write(shell.unknowns.mark(UnknownValue((UNASKED,), command=line)) + "\n")
        if name == "command" and argv[-1] in shell.state.functions:
            return 0
        return shell.unknowns.output if name in ("which", "command") else 0
    shell.note(shell.source, call=argv)
    (shell.report.queries if shell.substituting else shell.report.calls).append(argv)
    shell.report.unknown_programs += (q for q in shell.unknowns.questions(argv[0]) if q.name)
    stdin = shell.unknowns.output if shell.state.stdin is None else shell.state.stdin
    for path in paths if name in ("mkdir", "touch", "tee") else ():
        kept = files.text_of(shell, path) if name == "touch" or "-a" in argv else ""
        content = files.FOLDER if name == "mkdir" else (kept or "") + stdin * (name == "tee")
        files.store(shell, path, content)
    if name in ("cp", "mv") and len(paths) == 2:
        _copy(shell, *paths)
    if name == "sed" and paths and any(re.match(r"-i|--in-place", word) for word in argv):
        with shell.capturing() as edited:
            status = tools.run(shell, name, [w for w in argv[1:] if not w.startswith("-i")])
        files.store(shell, paths[-1], shell.unknowns.output if status is None else edited[0])
    if name in _SUCCEEDS:
        shell.write(stdin if name == "tee" else "")
        return 0
    if launches.is_python(name) and _PRINTS_THE_FOLDER.fullmatch(argv[-1]):
        shell.write(f"{shell.state.cwd}\n")
        return 0
    if name == "scontrol" and (said := schedulers.scontrol(shell, argv[1:])):
        shell.write(said)
        return 0
    shell.write(shell.unknowns.output)
    return shell.unknowns.output


def _copy(shell: Shell, source: str, target: str) -> None:
    """The script may go on to run the copy."""
    path = shell.path(target)
    is_a_file = path and not target.endswith("/") and not files.is_folder(shell, path)
    if is_a_file and (text := files.text_of(shell, source)) is not None:
        files.store(shell, target, text)
