"""A launch's `[launch.torchrun]`, `[launch.slurm]` and `[launch.srun]`."""

import re
from collections.abc import Mapping
from itertools import combinations

from engines.jobs import torchrun
from engines.jobs.slurm import batch_script
from engines.jobs.words import Options, Word
from engines.shell.launches import Launch
from engines.shell.slurm import SIZES
from engines.shell.unknowns import is_known
from profiles.document.values import Values
from profiles.importing.flags import typed
from profiles.importing.resolving import ValueResolver
from profiles.importing.sizes import Ranks

_RENDEZVOUS = (
    "master-addr master-port node-rank rdzv-backend rdzv-conf rdzv-endpoint rdzv-id"
    " local-addr standalone"
).split()
# An srun with no sbatch around it makes its own allocation with these.
_OF_THE_ALLOCATION = batch_script.GPU_OPTIONS | set(
    "account constraint cpus-per-task exclude exclusive job-name mem mem-per-cpu mem-per-gpu"
    " nodelist partition qos reservation time".split()
)
# What `chdir` and `export` do is in `launch.cwd` and `[env]`.
_OF_THE_SUBMISSION = ("jobid", "parsable", "chdir", "export")
_OPTION = re.compile(r"[a-z0-9][a-z0-9-]*")


def table(name: str, options: Options) -> Values:
    return {
        ("launch", name, key): typed(words[0]) if words else True for key, words in options.items()
    }


def of_torchrun(launch: Launch, ranks: Ranks, resolver: ValueResolver) -> Options:
    """Where ranks meet is left to the export if the script needs a program to know it."""
    options: dict[str, tuple[Word, ...]] = {}
    is_by_hand = ranks.nodes > 1 and launch.placement.sbatch is None
    for name, text in _named(launch.command.torchrun or {}, resolver).items():
        is_size = name in ("nnodes", "nproc-per-node")
        if name == "use-env" or (is_size and (text or "").strip().isdecimal()):
            continue
        if name == "nproc-per-node" and ranks.total:
            continue
        if text is None:
            options[name] = ()
        elif is_size:
            options[name] = (resolver.word(text),)
        elif is_by_hand or name not in _RENDEZVOUS:
            options[name] = (resolver.wanted(text),)
        elif word := resolver.optional(text):
            options[name] = (word,)
        elif name == "rdzv-endpoint" and launch.placement.sbatch is None:
            options["standalone"] = ()
    return options


def without_derived(seen: Options, ranks: Ranks, env: Mapping[str, Word], **how: bool) -> Options:
    """The fewest options from which an export makes these again, or what it makes of these."""

    def completed(given: Options) -> Options:
        return torchrun.options(
            nodes=ranks.nodes, procs_per_node=ranks.per_node, given=given, env=env, **how
        )

    candidates = [name for name in seen if name in _RENDEZVOUS]
    for count in range(len(candidates), 0, -1):
        for dropped in combinations(candidates, count):
            given = {name: words for name, words in seen.items() if name not in dropped}
            made = completed(given)
            adds_nothing = {n: made[n] for n in made if n in seen or n in _RENDEZVOUS} == seen
            if adds_nothing or made == completed(seen):
                return given
    return seen


def of_slurm(launch: Launch, ranks: Ranks, resolver: ValueResolver, *, is_exported: bool) -> Values:
    job = _named(launch.placement.sbatch or {}, resolver)
    step = _named(launch.placement.srun or {}, resolver)
    asks_for_gpus = bool(batch_script.GPU_OPTIONS & (job or step).keys())
    if is_exported:  # what the export added starts at `nodes`
        names = list(job)
        added = names[names.index("nodes") :] if "nodes" in job else []
        job = {
            n: text
            for n, text in job.items()
            if n not in added or n not in (*SIZES, "gpus-per-node", "cpus-per-task", "mem")
        }
        _drop_the_usual(step, launch)
    else:
        if not job:
            job = {name: step.pop(name) for name in list(step) if name in _OF_THE_ALLOCATION}
        for options in (job, step):
            for name in (*SIZES, *_OF_THE_SUBMISSION):
                options.pop(name, None)
        if ranks.total and ranks.total != ranks.nodes * ranks.per_node:
            job["ntasks"] = str(ranks.total)
        if step.get(batch_script.ENDS_TOGETHER) == "1" and (
            ranks.launcher != "none" or step.keys() - {batch_script.ENDS_TOGETHER}
        ):
            del step[batch_script.ENDS_TOGETHER]
    values = table("slurm", _words(job, resolver, "sbatch")) | table(
        "srun", _words(step, resolver, "srun")
    )
    if not asks_for_gpus:  # or the export would ask for some
        values["launch", "slurm", "gpus-per-node"] = False
    return values


def _drop_the_usual(step: dict[str, str | None], launch: Launch) -> None:
    """What an export puts after the profile's own options of srun."""
    variables = step.get("container-env") or ""
    for usual in (
        (batch_script.ENDS_TOGETHER, "1"),
        ("container-env", variables if {*variables.split(",")} <= launch.env.keys() else ""),
        ("container-workdir", launch.cwd),
        ("container-mounts", f"{launch.cwd}:{launch.cwd}"),
    ):
        if [*step.items()][-1:] == [usual]:
            step.popitem()


def _named(options: Mapping[str, str | None], resolver: ValueResolver) -> dict[str, str | None]:
    for name in options:
        if not _OPTION.fullmatch(name):
            resolver.note(f"the option --{name}")
    return {name: text for name, text in options.items() if _OPTION.fullmatch(name)}


def _words(options: Mapping[str, str | None], resolver: ValueResolver, program: str) -> Options:
    chosen: dict[str, tuple[Word, ...]] = {}
    for name, text in options.items():
        if text is not None and program == "sbatch":
            text = resolver.as_submitted(text)
        if text is None:
            chosen[name] = ()
        elif program == "srun" or is_known(text):
            chosen[name] = (resolver.wanted(text),)
        else:
            resolver.note(f"sbatch's --{name}={text}, which is not known before the job")
    return chosen
