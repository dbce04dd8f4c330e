"""The commands of Slurm and PBS."""

import re
from collections.abc import Callable

from engines.shell import files, slurm
from engines.shell.commands import allocation, children, containers
from engines.shell.shell import Shell, Status
from engines.shell.state import OWN_OUTPUT, Options

MegatronConfig = Callable[[Shell, list[str]], Status]


def sbatch(shell: Shell, arguments: list[str]) -> Status:
    options, rest = slurm.split_options("sbatch", arguments)
    wrapped = options.pop("wrap", None)

    def enter(text: str) -> None:
        allocation.enter_slurm(shell, {**slurm.header(text), **options})

    return _submit(shell, rest, wrapped, enter)


def qsub(shell: Shell, arguments: list[str]) -> Status:
    has_file = bool(arguments) and not re.match(r"-|.*=", arguments[-1])

    def enter(text: str) -> None:
        directives = re.findall(r"^#PBS[ \t](.*)", text, re.MULTILINE)
        allocation.enter_pbs(shell, " ".join([*directives, *arguments]))

    return _submit(shell, arguments[-1:] * has_file, None, enter)


def _submit(
    shell: Shell, words: list[str], wrapped: str | None, enter: Callable[[str], None]
) -> Status:
    name = (*words, "sbatch")[0]
    text, origin = shell.state.stdin if wrapped is None else wrapped, None
    if wrapped is None and words:
        text, origin = files.script_of(shell, name, "sbatch") or (None, None)
    placement = shell.state.placement
    is_in_a_job = placement.sbatch is not None or placement.pbs is not None
    if text is None:
        shell.note(f"{shell.source}, whose script cannot be read here", is_unread=True)
        return 0
    if is_in_a_job and shell.path(name) == shell.path(shell.state.script):
        shell.note(shell.source)  # it queues itself again, to go on after this job
        shell.write(shell.unknowns.output)
        return 0

    def start() -> Status:
        state = shell.state
        state.stdin, state.stdout, state.sinks = "", None, ([OWN_OUTPUT], [OWN_OUTPUT])
        state.placement = placement._replace(is_submitted=True, is_background=False)
        enter(text)
        return children.run(shell, text, name, words[1:], origin)

    with shell.capturing():
        shell.apart(start, children.process(shell))
    shell.write(shell.unknowns.output)
    return 0


def salloc(shell: Shell, arguments: list[str], run: MegatronConfig) -> Status:
    options, command = slurm.split_options("salloc", arguments)

    def start() -> Status:
        allocation.enter_slurm(shell, options)
        return run(shell, command)

    return shell.apart(start) if command else shell.unknowns.output


def srun(shell: Shell, arguments: list[str], run: MegatronConfig) -> Status:
    options, command = slurm.split_options("srun", arguments)
    if not command:
        return 1

    def start() -> Status:
        state = shell.state
        job = state.placement.sbatch or {}
        state.placement = state.placement._replace(srun=options, sbatch=job)
        allocation.enter_step(shell, job, options)
        _redirect(shell, options)
        containers.enter_pyxis(shell, {**job, **options})
        return run(shell, command)

    # What a step prints comes once from each task, so it is not known.
    with shell.capturing():
        status = shell.apart(start)
    shell.write(shell.unknowns.output)
    return status


def _redirect(shell: Shell, options: Options) -> None:
    known = {"x": shell.state.variable("SLURM_JOB_NAME").text, "%": "%"}
    known["j"] = known["A"] = shell.state.variable("SLURM_JOB_ID").text

    def name(pattern: str) -> str:
        return re.sub(
            r"%\d*(.)", lambda match: known.get(match[1]) or shell.unknowns.output, pattern
        )

    out, errors = shell.state.sinks
    if pattern := options.get("output"):
        out = errors = files.sink(shell, name(pattern))
    if pattern := options.get("error"):
        errors = files.sink(shell, name(pattern))
    shell.state.sinks = out, errors


def asks_for_its_path(text: str) -> bool:
    """Under sbatch $0 is a copy, so scripts ask Slurm where they are."""
    return bool(re.search(r"scontrol show job.*Command", text))


def scontrol(shell: Shell, arguments: list[str]) -> str | None:
    """What it prints, as far as that follows from the job's request."""
    job = shell.state.placement.sbatch
    if job is None or arguments[:1] != ["show"]:
        return None
    if "".join(arguments[1:2]).startswith("hostname"):
        is_whole = all(shell.unknowns.whole(word) for word in arguments[2:])
        return allocation.hosts(shell, slurm.size(job).nodes) if is_whole else None
    if "".join(arguments[1:2]) in ("job", "jobid"):
        path, text = next(iter(shell.report.texts.items()))
        return f"   Command={path}\n" if asks_for_its_path(text) else None
    return None
