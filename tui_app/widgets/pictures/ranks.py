"""The grid of nodes and ranks, each rank marked with its group."""

import string

from rich.text import Text

from engines.megatron import groups
from engines.megatron.config import MegatronConfig
from engines.megatron.groups import Axis
from tui_app.widgets.pictures.fitting import counted

_MARKS = string.digits + string.ascii_letters
_COLOURS = "cyan yellow magenta green bright_blue red bright_black".split()
_USUAL_NODE = 8
_MOST_RANKS = 1 << 17


def draw(run: MegatronConfig, axis: Axis, width: int, height: int) -> Text:
    stride, size = groups.stride_and_size(run, axis)
    ranks, per_node = run.ranks, min(run.ranks_per_node or _USUAL_NODE, run.ranks)
    if ranks > _MOST_RANKS:
        return Text(f"Drawn for up to {_MOST_RANKS:,} ranks.", "dim")
    nodes = -(-ranks // per_node)
    spanned = groups.nodes_spanned(stride, size, ranks, per_node)
    reach = "within a node" if spanned == 1 else f"over {spanned} nodes"
    caption = f"{counted(ranks // size, f'{axis} group')} of {counted(size, 'rank')}, {reach}"

    label_width = len(f"node {nodes - 1} ")
    shown_per_node = min(per_node, max(width - label_width - 1, 1))
    across = max((width - label_width + 1) // (shown_per_node + 1), 1)
    across = 1 << across.bit_length() - 1  # so that groups line up from row to row
    rows, overview = -(-nodes // across), []
    if rows > height - 1:
        overview = _first_group(stride, size, per_node, nodes, width, max((height - 2) // 2, 1))
        rows = min(rows, max(height - 1 - len(overview), 1))

    lines = [Text(caption)]
    for first in range(0, rows * across, across):
        line = Text(f"node {first}".ljust(label_width), "dim")
        for node in range(first, min(first + across, nodes)):
            for rank in range(node * per_node, min(node * per_node + shown_per_node, ranks)):
                group = groups.group_of(rank, stride, size)
                colour = _COLOURS[group % len(_COLOURS)]
                line.append(
                    _MARKS[group % len(_MARKS)], f"not dim {colour}{' reverse' * (not group)}"
                )
            line.append(" " if shown_per_node == per_node else "…")
        line.rstrip()
        lines.append(line)
    if len(lines) + len(overview) < height:
        lines.append(Text(f"a mark for each rank: the number of its {axis} group", "dim"))
    return Text("\n").join(lines + overview)


def _first_group(
    stride: int, size: int, per_node: int, nodes: int, width: int, height: int
) -> list[Text]:
    """Every node in a few lines, showing where group 0 lies. The others are its shifted copies."""
    across = 1 << max(width, 1).bit_length() - 1
    per_cell = -(-nodes // (across * height))
    members = [0] * -(-nodes // per_cell)
    for member in range(size):
        members[member * stride // (per_node * per_cell)] += 1
    cells = "".join("█" if n == per_node * per_cell else "▌" if n else "·" for n in members)
    lines = [Text(cells[start : start + across], "dim") for start in range(0, len(cells), across)]
    for line in lines:
        line.highlight_regex("[█▌]+", "not dim cyan")
    scale = "" if per_cell == 1 else f", {per_cell} to a cell"
    return [Text(f"group 0 on all {nodes:,} nodes{scale}: █ whole, ▌ part", "dim"), *lines]
