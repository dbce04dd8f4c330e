"""Which layers sit on which pipeline rank and virtual stage."""

from rich.text import Text

from engines.megatron import stages
from engines.megatron.config import MegatronConfig
from engines.megatron.stages import Stage
from tui_app.widgets.pictures.fitting import counted, ends

_BETWEEN_COLUMNS = "   "


def draw(run: MegatronConfig, width: int, height: int) -> Text:
    split, moe_layers = stages.split(run), run.moe_layers
    cells = [[_cell(stage, moe_layers) for stage in rank] for rank in split]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    totals = [sum(stage.layers for stage in rank) for rank in split]
    label_width, total_width = len(str(run.pp - 1)), max(len(str(total)) for total in totals)
    chunks = _chunks_that_fit(widths, width - len("rank │ = ") - label_width - total_width)

    rows = []
    for rank, row in enumerate(cells):
        line = Text.assemble((f"rank {rank:>{label_width}}", "dim"), "│")
        for chunk in chunks:
            padding = "" if chunk is None else " " * (widths[chunk] - len(row[chunk]))
            line.append_text(Text.assemble("…" if chunk is None else row[chunk], padding, "│"))
        rows.append(line.append(f" = {totals[rank]:>{total_width}}", "dim"))
    return Text("\n").join([*_arranged(rows, width, height - 1), _legend(run)])


def _cell(stage: Stage, moe_layers: list[bool]) -> Text:
    first, count = stage.first_layer, stage.layers
    parts = [Text("E", "bold yellow")] if stage.embedding else []
    if count > 0:
        has_dense = any(moe_layers) and not all(moe_layers[first : first + count])
        numbers = str(first + 1) + f"-{first + count}" * (count > 1)
        parts.append(Text(numbers + "d" * has_dense, "bold" if has_dense else "cyan"))
    elif count < 0:
        parts.append(Text(f"{count}!", "bold red"))
    parts += [Text("m" * min(stage.mtp_layers, 4), "bold green")] * (stage.mtp_layers > 0)
    parts += [Text("L", "bold yellow")] * stage.loss
    return Text(" ").join(parts or [Text("empty", "bold red")])


def _chunks_that_fit(widths: list[int], room: int) -> list[int | None]:
    if sum(widths) + len(widths) <= room:
        return [*range(len(widths))]
    return ends(range(len(widths)), (room - 2) // (max(widths) + 1) + 1)


def _arranged(rows: list[Text], width: int, height: int) -> list[Text]:
    """In columns if one is too tall, and without the middle ranks if that is not enough."""
    height, each = max(height, 3), len(rows[0]) + len(_BETWEEN_COLUMNS)
    columns = min(-(-len(rows) // height), max((width + len(_BETWEEN_COLUMNS)) // each, 1))
    kept = ends(rows, columns * height)
    cut = Text(f"⋮ {len(rows) - len(kept) + 1} more".ljust(len(rows[0])), "dim")
    tall = -(-len(kept) // columns)
    return [
        Text(_BETWEEN_COLUMNS).join(cut if row is None else row for row in kept[line::tall])
        for line in range(tall)
    ]


def _legend(run: MegatronConfig) -> Text:
    parts = [counted(run.vpp, "virtual stage")] * (run.vpp > 1) + ["E embedding", "L loss"]
    parts += ["m MTP"] * bool(run.mtp_num_layers)
    parts += ["d has dense layers"] * (any(run.moe_layers) and not all(run.moe_layers))
    return Text(", ".join(parts), "dim")
