"""How many nodes a launch has, and how many ranks on each."""

import re
from collections.abc import Callable
from math import ceil, prod
from typing import NamedTuple

from engines.errors import UserError
from engines.shell import arguments, slurm
from engines.shell.commands.launchers import MPI
from engines.shell.launches import Launch
from engines.shell.state import Launcher, Options
from engines.shell.unknowns import Question, is_known
from profiles.importing.exported import Exported
from profiles.importing.resolving import ValueResolver

_MOST = 1_000_000
_BY_DEVICE = ("auto", "gpu", "cpu", "xpu", "npu")
_PER_NODE, _WORLD = "NPROC_PER_NODE", "WORLD_SIZE"
_DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES")
_OF_AN_OUTER_RANK = re.compile(r"OMPI_COMM|PMIX?_(?:RANK|SIZE)|PALS_|MV2_COMM|SLURM_PROCID")
_SPLITS = re.compile(r"(?:tensor-model|pipeline-model|expert-model|context)-parallel-size")
# The options that give nodes, ranks on each, and ranks in all.
OPTIONS = {
    "torchrun": ("nnodes", "nproc-per-node nproc", ""),
    "ft_launcher": ("nnodes", "nproc-per-node nproc", ""),
    "colossalai": ("num-nodes", "nproc-per-node", ""),
    "deepspeed": ("num-nodes", "num-gpus num-accelerators", ""),
    "accelerate": ("num-machines", "", "num-processes"),
    "bcprun": ("nnodes n", "npernode p", ""),
    "msrun": ("", "local-worker-num", "worker-num"),
    **dict.fromkeys(MPI, ("", "npernode ppn N perhost", "np n c")),
}
ACTORS = ("actor-num-nodes", "actor-num-gpus-per-node")  # of slime and its forks, on Ray


class Ranks(NamedTuple):
    """A count that is not known is 1, and then there is no total."""

    launcher: str
    nodes: int
    per_node: int
    total: int | None


class _Counts(NamedTuple):
    """As they are written."""

    nodes: str | None = None
    per_node: str | None = None
    total: str | None = None


class BadCount(UserError):
    """Such as a placeholder that the script's user has yet to fill in."""


def of(launch: Launch, resolver: ValueResolver, exported: Exported | None) -> Ranks:
    placement = launch.placement
    if (options := launch.command.torchrun) is not None:
        return _resolved("torchrun", launch, resolver, _of_torchrun(Launcher("torchrun", options)))
    flags = {group.name: group.values for group in arguments.groups_of(launch.command.args)}
    if ACTORS[0] in flags or ACTORS[1] in flags:
        nodes, each = ("".join(flags.get(name, [])[:1]) for name in ACTORS)
        return _resolved("ray", launch, resolver, _Counts(nodes or "1", each or "8"))
    env = {**launch.inherited, **launch.env}
    if launch.is_swift and (env.get(_PER_NODE) or not placement.launchers):
        nodes = env.get("NNODES") or "1"
        return _resolved("ms-swift", launch, resolver, _Counts(nodes, env.get(_PER_NODE) or "gpu"))
    for launcher in placement.launchers[-1:]:
        counts = _READERS.get(launcher.name, _by_options)(launcher)
        if launcher.name in MPI and counts.total is None:
            counts = _in_the_allocation(launch, counts)
        return _resolved(launcher.name, launch, resolver, counts)
    if placement.srun is not None or (exported and placement.sbatch):
        size = slurm.size(placement.sbatch or {}, placement.srun)
        name = "none" if exported and "RANK" not in launch.env else "srun"
        return _resolved(name, launch, resolver, _Counts(str(size.nodes), None, str(size.tasks)))
    if exported:
        sizes = exported.own_ranks or (1, 1)
        return Ranks("none", *sizes, prod(sizes))
    is_split = any(_SPLITS.fullmatch(name) and words != ["1"] for name, words in flags.items())
    has_a_rank = "RANK" in launch.env or _OF_AN_OUTER_RANK.search(resolver.script_text)
    is_a_rank = is_split or placement.remote or has_a_rank
    written = env.get(_WORLD, "")
    total = written if written.isdecimal() else None if is_a_rank else "1"
    return _resolved("none", launch, resolver, _Counts(total=total))


def _by_options(launcher: Launcher) -> _Counts:
    def first(names: str) -> str | None:
        return next((launcher.options[n] for n in names.split() if n in launcher.options), None)

    return _Counts(*map(first, OPTIONS.get(launcher.name, ("", "", ""))))


def _of_torchrun(launcher: Launcher) -> _Counts:
    nodes, each, _ = _by_options(launcher)
    return _Counts("1" if nodes is None else nodes, "1" if each is None else each)


def _slots(launcher: Launcher) -> list[int] | None:
    """For each host that the launcher is told of, its ranks."""
    listed = launcher.options.get("H") or launcher.options.get("host") or ""
    text = launcher.hosts or (listed.replace(",", "\n") if is_known(listed) else "")
    slots: dict[str, int] = {}
    for host, count in re.findall(r"^([^\s#:]+)(?:(?::| +slots=)(\d{1,6}))?", text, re.MULTILINE):
        slots[host] = slots.get(host, 0) + int(count or 1)
    return [*slots.values()] or None


def _of_mpi(launcher: Launcher) -> _Counts:
    counts, slots = _by_options(launcher), _slots(launcher)
    mapped = re.match(r"ppr:(\d+):node", launcher.options.get("map-by") or "")
    each = counts.per_node or (mapped[1] if mapped else None)
    if slots and not each:
        return _Counts(None, str(slots[0]), counts.total or str(sum(slots)))
    return _Counts(str(len(slots)) if slots and not counts.total else None, each, counts.total)


def _in_the_allocation(launch: Launch, counts: _Counts) -> _Counts:
    """Without a count, MPI fills what the scheduler has granted."""
    job, pbs = launch.placement.sbatch, launch.placement.pbs or {}
    if counts.nodes is None and job is not None:
        size = slurm.size(job)
        return _Counts(
            str(size.nodes), counts.per_node, None if counts.per_node else str(size.tasks)
        )
    nodes = counts.nodes or pbs.get("select") or pbs.get("nodes")
    return _Counts(nodes, counts.per_node or pbs.get("mpiprocs") or pbs.get("ppn"))


def _of_deepspeed(launcher: Launcher) -> _Counts:
    (nodes, each, _), options = _by_options(launcher), launcher.options
    if included := options.get("include") or options.get("i"):
        devices = [host.partition(":")[2] for host in included.split("@")]
        is_listed = all(devices) and is_known(included)
        total = sum(len(listed.split(",")) for listed in devices)
        return _Counts(str(len(devices)), None, str(total)) if is_listed else _Counts()
    if "exclude" in options:
        return _Counts()
    if slots := _slots(launcher):
        return _Counts(nodes or str(len(slots)), each or str(slots[0]))
    # With no host file it looks for /job/hostfile, which only a managed cluster has.
    return _Counts(nodes or (None if "hostfile" in options or not each else "1"), each)


def _of_accelerate(launcher: Launcher) -> _Counts:
    configured = dict(re.findall(r"^(num_\w+): *(\d+)", launcher.hosts or "", re.MULTILINE))
    nodes, _, total = _by_options(launcher)
    return _Counts(
        nodes or configured.get("num_machines"), None, total or configured.get("num_processes")
    )


_READERS: dict[str, Callable[[Launcher], _Counts]] = {
    **dict.fromkeys(MPI, _of_mpi),
    **dict.fromkeys(("torchrun", "ft_launcher"), _of_torchrun),
    "deepspeed": _of_deepspeed,
    "accelerate": _of_accelerate,
}


def _resolved(name: str, launch: Launch, resolver: ValueResolver, counts: _Counts) -> Ranks:
    names = OPTIONS.get(name, ("nodes", "ranks-per-node", "ntasks"))
    labels = [f"--{(each or 'ranks').split()[0]}" for each in names]
    if counts.per_node in _BY_DEVICE:
        counts = counts._replace(per_node=_devices(launch, resolver, str(counts.per_node)))
    if counts.total is None and None in counts[:2]:
        question = Question(_WORLD, launch.where, "whatever starts the ranks")
        counts = _Counts(total=resolver.answers.get(_WORLD) or resolver.unknown(question))
    nodes, each, total = (
        None if text is None else _count(resolver, label, slurm.count(text))
        for label, text in zip(labels, counts, strict=True)
    )
    if counts.total is None:
        return Ranks(name, nodes or 1, each or 1, nodes and each and nodes * each)
    if total is None:
        return Ranks(name, nodes or 1, each or 1, None)
    if counts.nodes is None:
        job: Options = launch.placement.sbatch or {}
        allotted = slurm.size(job).nodes if name in MPI else 1
        nodes = ceil(total / each) if each else allotted if isinstance(allotted, int) else 1
    return Ranks(name, nodes or 1, ceil(total / (nodes or 1)), nodes and total)


def _devices(launch: Launch, resolver: ValueResolver, written: str) -> str:
    """The launcher would count them on the node."""
    if _PER_NODE in resolver.answers:
        return resolver.answers[_PER_NODE]
    placement = launch.placement
    gpus = slurm.gpus_per_node({**(placement.sbatch or {}), **(placement.srun or {})})
    visible = next(filter(None, map(launch.env.get, _DEVICE_LISTS)), None)
    if visible and is_known(visible):
        gpus = len(visible.split(","))
    if gpus and written in ("auto", "gpu"):
        return str(gpus)
    return resolver.unknown(Question(_PER_NODE, launch.where, f"--nproc-per-node {written}"))


def _count(resolver: ValueResolver, option: str, count: int | str | None) -> int | None:
    if isinstance(count, str) and not is_known(count):
        resolver.demanded(count, option)
        return None
    if isinstance(count, int) and 1 <= count <= _MOST:
        return count
    shown = str(count if count is not None else "")[:40]
    raise BadCount(f"{resolver.where}: {option} must be from 1 to {_MOST:,}, not {shown!r}")
