"""How many nodes a launch has, and how many ranks on each."""

from itertools import pairwise
from math import ceil, prod
from typing import NamedTuple

from engines.errors import UserError
from engines.shell import slurm
from engines.shell.holes import Question, is_known
from engines.shell.launches import Launch, program_name
from profiles.importing.exported import Exported
from profiles.importing.filling import Filler

_MOST = 1_000_000
_BY_DEVICE = ("auto", "gpu", "cpu", "xpu", "npu")
_PER_NODE = "NPROC_PER_NODE"


class Ranks(NamedTuple):
    """A count that is not known is 1, and then there is no total."""

    launcher: str
    nodes: int
    per_node: int
    total: int | None


def of(launch: Launch, filler: Filler, exported: Exported | None) -> Ranks:
    options, placement = launch.command.torchrun, launch.placement
    if options is not None:
        written = options.get("nproc-per-node", "1")
        if written in _BY_DEVICE:
            written = _devices(launch, filler, str(written))
        nodes = _count(filler, "--nnodes", slurm.count(options.get("nnodes", "1")))
        each = _count(filler, "--nproc-per-node", slurm.count(written))
        return Ranks("torchrun", nodes or 1, each or 1, nodes and each and nodes * each)
    launcher, size = "none", slurm.Size(1, 1)
    if placement.srun is not None or (exported and placement.sbatch):
        size = slurm.size(placement.sbatch or {}, placement.srun)
        launcher = "none" if exported and "RANK" not in launch.env else "srun"
    elif exported and exported.own_ranks:
        size = slurm.Size(exported.own_ranks[0], prod(exported.own_ranks))
    elif tasks := _mpi_tasks(launch):
        size = slurm.Size(1, slurm.count(tasks) or 0)
    nodes, total = _count(filler, "--nodes", size.nodes), _count(filler, "--ntasks", size.tasks)
    return Ranks(launcher, nodes or 1, ceil((total or 1) / (nodes or 1)), nodes and total)


def _mpi_tasks(launch: Launch) -> str | None:
    wrapper = launch.placement.wrapper
    if not {"mpirun", "mpiexec"} & set(map(program_name, wrapper)):
        return None
    counts = (b for a, b in pairwise(wrapper) if a in ("-n", "-np", "--np"))
    return next(counts, str(slurm.size(launch.placement.sbatch or {}).tasks))


def _devices(launch: Launch, filler: Filler, written: str) -> str:
    """torchrun would count them on the node."""
    if _PER_NODE in filler.answers:
        return filler.answers[_PER_NODE]
    placement, visible = launch.placement, launch.env.get("CUDA_VISIBLE_DEVICES")
    gpus = slurm.gpus_per_node({**(placement.sbatch or {}), **(placement.srun or {})})
    if visible and is_known(visible):
        gpus = len(visible.split(","))
    if gpus and written in ("auto", "gpu"):
        return str(gpus)
    return filler.unknown(Question(_PER_NODE, launch.where, f"--nproc-per-node {written}"))


def _count(filler: Filler, option: str, count: int | str | None) -> int | None:
    if isinstance(count, str) and not is_known(count):
        filler.demanded(count, option)
        return None
    if isinstance(count, int) and 1 <= count <= _MOST:
        return count
    shown = str(count if count is not None else "")[:40]
    raise UserError(f"{filler.where}: {option} must be from 1 to {_MOST:,}, not {shown!r}")
