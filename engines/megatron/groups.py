"""Which ranks form which process group, as Megatron numbers them."""

from typing import Literal

from engines.megatron.config import MegatronConfig

Axis = Literal["TP", "CP", "EP", "ETP", "DP", "PP"]


def stride_and_size(run: MegatronConfig, axis: Axis) -> tuple[int, int]:
    """A group is `size` ranks, `stride` apart. Experts have a grid of their own."""
    outer = [("DP", run.dp), ("PP", run.pp)]
    if run.use_tp_pp_dp_mapping:
        outer.reverse()
    grid = [("TP", run.tp), ("CP", run.cp), *outer]
    if axis in ("EP", "ETP"):
        grid = [("ETP", run.etp), ("EP", run.ep)]
    stride = 1
    for name, size in grid:
        if name == axis:
            break
        stride *= size
    return stride, size


def group_of(rank: int, stride: int, size: int) -> int:
    """Groups are numbered by their lowest rank."""
    return rank // (stride * size) * stride + rank % stride


def nodes_spanned(stride: int, size: int, ranks: int, ranks_per_node: int) -> int:
    """The most nodes that any one group has ranks on."""
    firsts = (rank for rank in range(ranks) if rank // stride % size == 0)
    offsets = {first % ranks_per_node for first in firsts}
    return max(
        len({(offset + member * stride) // ranks_per_node for member in range(size)})
        for offset in offsets
    )
