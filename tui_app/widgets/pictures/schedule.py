"""The pipeline schedule: time runs to the right, and the gaps are the bubble."""

from itertools import groupby

from rich.text import Text

from engines.megatron import schedule
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.schedule import BACKWARD_TICKS, FORWARD_TICKS, Pass
from tui_app.widgets.pictures.fitting import counted

_Cell = tuple[str, str]  # a character and its style
_IDLE = ("·", "dim")
_FORWARD = ("black on cyan", "bright_white on blue")  # virtual stages take turns
_BACKWARD = ("black on yellow", "bright_white on red")
_MOST_PASSES = 40_000


def draw(run: MegatronConfig, width: int, height: int) -> Text:
    pp, vpp, count = run.pp, run.vpp, run.microbatches
    group = run.microbatch_group if vpp > 1 else pp
    if vpp > 1 and (not pp <= group <= count or 0 < count % group < pp):
        raise Undecided  # Megatron refuses it, and it may never finish
    microbatches = counted(count, "microbatch", "es")
    caption = Text(f"bubble {schedule.bubble(pp, vpp, count):.1%} with {microbatches}")
    if pp == 1:
        return caption.append(": no pipeline", "dim")

    label_width = len(f"rank {pp - 1} ")
    room, ticks = max(width - label_width, 8), FORWARD_TICKS + BACKWARD_TICKS
    fitting = (room // ticks - pp + 1) // vpp
    drawn = count if count <= fitting else min(count, max(fitting // group, 2) * group)
    if 2 * pp * vpp * drawn > _MOST_PASSES:
        return caption.append("; too many stages to draw", "dim")
    if drawn < count:
        caption.append(f"; {drawn} drawn", "dim")
    passes = schedule.timeline(pp, vpp, drawn, group)
    length = max(rank[-1].end for rank in passes)

    rows = min(pp, max(height - 2, 2))
    lines = [caption]
    for rank in (row * (pp - 1) // (rows - 1) for row in range(rows)):
        cells = (
            _exact(passes[rank], length) if length <= room else _scaled(passes[rank], length, room)
        )
        line = Text.assemble((f"rank {rank:>{label_width - 6}} ", "dim"))
        for style, same in groupby(cells, key=lambda cell: cell[1]):
            line.append("".join(character for character, _ in same), style)
        lines.append(line)
    key = "1 forward, <1 backward" if length <= room else "▀ forward, ▄ backward, █ both"
    return Text("\n").join([*lines, Text(f"{key}, · idle; stages equal", "dim")])


def _exact(passes: list[Pass], length: int) -> list[_Cell]:
    cells = [_IDLE] * length
    for each in passes:
        style = (_BACKWARD if each.backward else _FORWARD)[each.chunk % 2]
        text = str((each.microbatch + 1) % 10).rjust(each.end - each.start, "<")
        cells[each.start : each.end] = [(character, style) for character in text]
    return cells


def _scaled(passes: list[Pass], length: int, room: int) -> list[_Cell]:
    ticks: list[bool | None] = [None] * length
    for each in passes:
        ticks[each.start : each.end] = [each.backward] * (each.end - each.start)
    cells = []
    for column in range(room):
        span = ticks[column * length // room : (column + 1) * length // room]
        if 2 * span.count(None) > len(span):
            cells.append(_IDLE)
        elif True in span:
            cells.append(("█", "green") if False in span else ("▄", "yellow"))
        else:
            cells.append(("▀", "cyan"))
    return cells
