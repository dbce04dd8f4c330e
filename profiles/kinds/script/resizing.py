"""Gives a script another number of nodes, or of ranks on each."""

import re
from collections.abc import Iterator
from contextlib import suppress

from engines.shell.commands.launchers import MPI
from engines.shell.editing.applying import Edit, EditError, apply
from engines.shell.editing.flags import FlagEdit
from engines.shell.editing.options import OptionEdit, with_directive
from engines.shell.editing.variables import VariableEdit
from engines.shell.launches import Launch
from engines.shell.script import Script, trainings
from engines.shell.state import Options
from profiles.importing import sizes
from profiles.importing.resolving import ValueResolver
from profiles.importing.sizes import Ranks


def resized(script: Script, nodes: int | None, per_node: int | None) -> Script:
    """The allocation first, since the launcher's options often follow it. Raises EditError."""
    key = "launch.nodes" if nodes else "launch.procs_per_node"
    if not trainings(script.read()):
        raise EditError(key, f"moetui finds no launch in {script.path}")
    launch, old = _first(script)
    new = Ranks(old.launcher, nodes or old.nodes, per_node or old.per_node, None)
    new = new._replace(total=new.nodes * new.per_node)
    if old == new:
        return script
    if launch.placement.remote or launch.placement.pbs is not None:
        raise EditError(key, "the script's own list of hosts decides that")
    for name, text in _request(launch.placement.sbatch, old, new, is_the_job=True):
        if launch.placement.is_submitted:
            script = apply(script, [OptionEdit("sbatch", name, (text,))])
        else:
            script = script.with_texts({script.file: with_directive(script.text, name, (text,))})
    for edit in _of_the_commands(launch, old, new):
        with suppress(EditError):  # the count below says whether it mattered
            script = apply(script, [edit])
    launch, now = _first(script)
    if launch.env.get("WORLD_SIZE") == str(old.total) and old.launcher != "torchrun":
        script = apply(script, [VariableEdit("WORLD_SIZE", str(new.total))])
    is_as_asked = nodes in (None, now.nodes) and per_node in (None, now.per_node)
    if not is_as_asked or (old.total and now.total != new.total):
        raise EditError(key, f"moetui cannot tell what sets the number of ranks ({launch.where})")
    return script


def _first(script: Script) -> tuple[Launch, Ranks]:
    shell = script.read()
    launch = trainings(shell)[0]
    try:
        return launch, sizes.of(launch, ValueResolver(shell, launch.where), None)
    except sizes.BadCount:
        return launch, Ranks("torchrun" if launch.command.torchrun else "srun", 1, 1, None)


def _request(
    options: Options | None, old: Ranks, new: Ranks, *, is_the_job: bool
) -> Iterator[tuple[str, str]]:
    """The options of sbatch or srun that counted nodes, ranks or their GPUs."""
    if options is None:
        return
    is_by_node = old.launcher not in ("srun", *MPI)  # then a task is a whole node
    if new.nodes != old.nodes and (is_the_job or "nodes" in options):
        yield "nodes", str(new.nodes)
    each = (old.per_node, new.per_node)
    counts = {
        "ntasks": (old.nodes, new.nodes) if is_by_node else (old.total, new.total),
        "ntasks-per-node": (None, None) if is_by_node else each,
        "gpus": (old.total, new.total),
        **dict.fromkeys(["gpus-per-node", "gres"], each),
        "gpus-per-task": each if is_by_node else (None, None),
    }
    for name, (before, after) in counts.items():
        written = re.fullmatch(r"(.*:)?(\d+)", options.get(name) or "")
        if written and int(written[2]) == before != after:
            yield name, f"{written[1] or ''}{after}"
    counts_tasks = {"ntasks", "ntasks-per-node"} & options.keys()
    if is_the_job and old.launcher == "srun" and not counts_tasks and each[0] != each[1]:
        yield "ntasks-per-node", str(new.per_node)


def _of_the_commands(launch: Launch, old: Ranks, new: Ranks) -> Iterator[Edit]:
    """Each is no change where the script already derives the count from its allocation."""
    for name, text in _request(launch.placement.srun, old, new, is_the_job=False):
        yield OptionEdit("srun", name, (text,))
    changed = [
        (number, (str(after),))
        for number, (before, after) in enumerate(zip(old[1:], new[1:], strict=True))
        if before != after or (old.total is None and after != 1 and number < 2)
    ]
    if old.launcher == "ray":
        yield from (FlagEdit(sizes.ACTORS[n], words) for n, words in changed if n < 2)
    elif old.launcher == "ms-swift":
        names = ("NNODES", "NPROC_PER_NODE")
        yield from (VariableEdit(names[n], words[0]) for n, words in changed if n < 2)
    elif old.launcher in sizes.OPTIONS:
        given = launch.command.torchrun or next(
            (each.options for each in reversed(launch.placement.launchers)), {}
        )
        for number, words in changed:
            spellings = sizes.OPTIONS[old.launcher][number].split()
            written = [name for name in spellings if name in given]
            if written or (spellings and old.launcher not in MPI):
                yield OptionEdit(old.launcher, (written or spellings)[0], words)
