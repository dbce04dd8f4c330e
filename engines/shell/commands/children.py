"""Programs that start a shell or a job: bash, another script, sbatch and srun."""

import re
from collections.abc import Callable
from functools import partial

from engines.shell import files, slurm, variables
from engines.shell.commands.builtins import change_folder, set_options
from engines.shell.holes import Hole
from engines.shell.parsing.words import Origin
from engines.shell.shell import Shell, Status
from engines.shell.state import Options, State, Variable

SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
# What Slurm sets only once the job runs, and what each is on the first task.
_OF_THE_TASK = dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0")
_OF_THE_JOB = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST"])


def _process(shell: Shell) -> State:
    """The state of a new shell, which has only what was exported."""
    state = shell.copy_of_state()
    inherited = {
        name: variable
        for name, variable in state.visible().items()
        if {"x", "e"} & set(variable.attributes) and isinstance(variable.value, str)
    }
    state.scopes, state.options = [inherited], frozenset()
    return state


def bash(shell: Shell, arguments: list[str]) -> Status:
    def start() -> Status:
        rest = set_options(shell, arguments)
        rest = rest[rest[:1] == ["--"] :]
        if "c" in shell.state.options and rest:
            return _run(shell, rest[0], (*rest[1:], "bash")[0], rest[2:], None)
        if rest and "s" not in shell.state.options:
            return _file(shell, rest[0], rest[1:])
        text, shell.state.stdin = shell.state.stdin or "", ""
        return _run(shell, text, "bash", rest, None)

    return shell.apart(start, _process(shell))


def script(shell: Shell, argv: list[str]) -> Status | None:
    """None unless the program is a shell script."""
    if "/" not in argv[0]:
        return None
    if not argv[0].endswith((".sh", ".bash")):
        text = files.text_of(shell, argv[0]) or ""
        if argv[0].startswith("/") or not re.match(r"#!.*\b(?:ba)?sh\b", text):
            return None
    return shell.apart(partial(_file, shell, argv[0], argv[1:]), _process(shell))


def _file(shell: Shell, name: str, arguments: list[str]) -> Status:
    if (text := files.script_of(shell, name)) is None:
        shell.note(f"{name}, which cannot be read here")
        shell.write(shell.holes.output)
        return shell.holes.output
    return _run(shell, text, name, arguments, Origin(files.label(shell, name)))


def _run(shell: Shell, text: str, name: str, arguments: list[str], origin: Origin | None) -> Status:
    state = shell.state
    state.shifted, state.arguments = shell.forwarded(arguments), tuple(arguments)
    state.script = state.file = name
    if origin and state.placement.sbatch is None and (options := header(text)):
        allocate(shell, options)
    return shell.run(shell.parse(text, origin))


def header(text: str) -> Options:
    options: dict[str, str | None] = {}
    words = list(slurm.directives(text))[::-1]
    while words:  # sbatch would refuse a stray word; the options after it are still wanted
        more, rest = slurm.split_options("sbatch", words[::-1])
        options |= more
        words = rest[:0:-1] if more else []
    return options


def sbatch(shell: Shell, arguments: list[str]) -> Status:
    options, rest = slurm.split_options("sbatch", arguments)
    name, origin = (*rest, "sbatch")[0], None
    text = options.pop("wrap", None)
    if text is None and rest:
        text, origin = files.script_of(shell, name), Origin(files.label(shell, name))
    elif text is None:
        text = shell.state.stdin
    if text is None:
        shell.note(f"{shell.source}, whose script cannot be read here")
        return 0

    def start() -> Status:
        shell.state.stdin, shell.state.stdout = "", None
        allocate(shell, {**header(text), **options})
        return _run(shell, text, name, rest[1:], origin)

    with shell.capturing():
        shell.apart(start, _process(shell))
    shell.write(shell.holes.output)
    return 0


def allocate(shell: Shell, options: Options) -> None:
    """Enter a batch job."""
    state = shell.state
    given = shell.premises.answers
    if nodes := given.get("SLURM_NNODES") or given.get("SLURM_JOB_NUM_NODES"):
        options = {**options, "nodes": nodes}
    state.placement = state.placement._replace(sbatch=options, srun=None)
    known = slurm.environment(options) | {"SLURM_SUBMIT_DIR": state.cwd}
    _inherit(shell, known | _references(shell, _OF_THE_JOB | _OF_THE_TASK))
    _export(shell, options)
    if folder := options.get("chdir"):
        change_folder(shell, [folder])


def srun(shell: Shell, arguments: list[str], run: Callable[[Shell, list[str]], Status]) -> Status:
    options, command = slurm.split_options("srun", arguments)
    if not command:
        return 1

    def start() -> Status:
        placement = shell.state.placement
        shell.state.placement = placement._replace(srun=options, sbatch=placement.sbatch or {})
        known = slurm.environment(placement.sbatch or {}, options)
        _inherit(shell, known | _references(shell, _OF_THE_JOB | _OF_THE_TASK))
        _export(shell, options)
        return run(shell, command)

    # What a step prints comes once from each task, so it is not known.
    with shell.capturing():
        status = shell.apart(start)
    shell.write(shell.holes.output)
    return status


def _references(shell: Shell, names: dict[str, str | None]) -> dict[str, str]:
    return {name: shell.holes.mark(Hole(variable=name, assumed=names[name])) for name in names}


def _inherit(shell: Shell, values: dict[str, str]) -> None:
    for name, value in values.items():
        shell.state.scopes[0][name] = Variable(shell.premises.answers.get(name, value), "e")


def _export(shell: Shell, options: Options) -> None:
    """As in `--export=ALL,NAME=value`."""
    for entry in (options.get("export") or "").split(","):
        name, equals, value = entry.partition("=")
        if equals and name.isidentifier():
            shell.state.scope_of(name)[name] = Variable(variables.named(shell, name, value), "x")
