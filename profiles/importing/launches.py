"""One launch of a script as a profile."""

import re
import sys
from pathlib import Path

from engines.errors import UserError
from engines.jobs import torchrun
from engines.jobs.slurm import batch_script
from engines.jobs.words import Expand, Word, is_variable_name, quote
from engines.megatron.trainer import TRAINER_MODULE
from engines.shell.launches import Command, Launch, program_name
from engines.shell.shell import Shell
from engines.shell.unknowns import is_known
from profiles.document.document import FORMAT
from profiles.document.values import Number, Value, Values
from profiles.importing import flags, options, sizes
from profiles.importing.exported import Exported
from profiles.importing.resolving import ValueResolver
from profiles.importing.results import Imported

# What a profile has if it says nothing.
_DEFAULTS: dict[str, Value] = {"backend": "local", "launcher": "torchrun"}


def imported(name: str, launch: Launch, shell: Shell, exported: Exported | None) -> Imported:
    resolver, command, is_exported = (
        ValueResolver(shell, launch.where),
        launch.command,
        bool(exported),
    )
    if not command.script:
        raise UserError(f"{launch.where}: the name of the training script is empty")
    ranks = sizes.of(launch, resolver, exported)
    is_builtin = is_our_trainer(command)
    args = flags.without_absent(command.args[is_builtin:], resolver)
    vague = resolver.is_vague([*launch.placement.wrapper, command.python[0], command.script])
    script = "builtin" if is_builtin else resolver.wanted(command.script)
    words, env = flags.words_of(args, resolver), environment(launch, resolver)

    in_slurm = launch.placement.sbatch is not None
    given = options.of_torchrun(launch, ranks, resolver)
    loopback = is_builtin and given.get("rdzv-conf") == ("store_type=file",)
    given = options.without_derived(given, ranks, env, loopback=loopback, in_slurm=in_slurm)
    automatic = {
        **(torchrun.LOOPBACK_ENV if loopback else {}),
        **(batch_script.RANK_ENV if ranks.launcher == "srun" else {}),
    }
    tables = options.table("torchrun", given)
    if in_slurm:
        tables |= options.of_slurm(launch, ranks, resolver, is_exported=is_exported)
    tables |= {("env", key): word for key, word in env.items() if automatic.get(key) != word}

    settings: dict[str, Value | None] = {
        "backend": "slurm" if in_slurm else "local",
        "nodes": None if ranks.nodes == 1 else Number(ranks.nodes),
        "procs_per_node": Number(ranks.per_node),
        "launcher": ranks.launcher if ranks.launcher in ("torchrun", "srun") else "none",
        "python": _python(launch, resolver, is_builtin=is_builtin),
        "wrapper": [*map(resolver.wanted, launch.placement.wrapper)],
        "cwd": folder(launch, resolver, is_exported=is_exported),
        "log_dir": exported.log_dir if exported else None,
    }
    settings["setup"] = [*(exported.setup if exported else ()), *launch.setup, *resolver.setup]
    values: Values = {("format",): Number(FORMAT), ("kind",): "train", ("script",): script}
    values |= {("launch", k): v for k, v in settings.items() if v and v != _DEFAULTS.get(k)}
    values |= tables | flags.values_of(args, resolver, keeps_order=is_exported)
    # TOML wants the keys of a table before the tables in it.
    values = dict(sorted(values.items(), key=lambda item: len(item[0]) > 1))
    total, unresolved = None if vague else ranks.total, resolver.in_order()
    return Imported(name, launch.where, values, script, words, env, total, unresolved)


def beyond_a_profile(launch: Launch) -> str | None:
    """What a profile has no keys for, so that it would describe another job."""
    placement, command = launch.placement, launch.command
    names = [launcher.name for launcher in placement.launchers]
    is_scheduled = placement.sbatch is not None
    moved = placement.entered not in (None, (launch.cwd, len(launch.setup)))
    causes = {
        "PBS": placement.pbs is not None,
        placement.remote: bool(placement.remote),
        f"what it does inside {placement.container}'s container": moved,
        placement.container: placement.container not in ("", "srun", "apptainer", "singularity"),
        "ms-swift": launch.is_swift,
        **{name: is_scheduled or name not in ("mpirun", "mpiexec") for name in names},
        "a module under Python": command.python[-1] == "-m",
        "a wrapper that brings its own Python": not command.python[0],
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def environment(launch: Launch, resolver: ValueResolver) -> dict[str, Word]:
    env = {}
    for name, text in launch.env.items():
        word = resolver.optional(text) if is_variable_name(name) else None
        if word is not None:
            env[name] = word
        elif name not in batch_script.MEETING_POINT or launch.placement.sbatch is None:
            asked = [q.name for q in resolver.unknowns.questions(text) if q.name != name][:1] or [
                name
            ]
            resolver.note(f"the variable {name}, unless --var {asked[0]}=VALUE gives it")
    return env


def _python(launch: Launch, resolver: ValueResolver, *, is_builtin: bool) -> Word | None:
    program, *switches = launch.command.python
    if ignored := [switch for switch in switches if switch != ("-P" if is_builtin else "-u")]:
        resolver.note(f"Python's own options {' '.join(ignored)}")
    if program_name(program) == "torchrun":
        program = re.sub("torchrun$", "python", program) if "/" in program else ""
    default = sys.executable if is_builtin else "python3" * (launch.command.torchrun is None)
    return None if program in (default, "") else resolver.wanted(program)


def folder(launch: Launch, resolver: ValueResolver, *, is_exported: bool) -> str | None:
    """A folder that only the job can name is entered by a set-up line."""
    if is_known(launch.cwd):
        return None if is_exported and launch.cwd == str(Path.cwd()) else launch.cwd
    word = resolver.wanted(launch.cwd)
    if isinstance(word, Expand) and re.fullmatch(r"\$\{HOME\}(?:/[^$]*)?", word.template):
        return word.template.replace("${HOME}", "~")
    resolver.setup[f"cd {quote(word)}"] = None
    return None


def is_our_trainer(command: Command) -> bool:
    return program_name(command.script) == "worker.py" and TRAINER_MODULE in command.args[:1]
