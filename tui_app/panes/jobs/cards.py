"""The parts of the board that are text: expert load, processes and the job's details."""

from rich.table import Table
from rich.text import Text

from engines.jobs.job import Job
from engines.jobs.usage import ProcessUse
from engines.logs.reading import ExpertLoad
from tui_app import wording
from tui_app.widgets.text import one_line

_LEVELS = "▁▂▃▄▅▆▇█"
_STARVED = "·"


def experts(load: ExpertLoad, width: int, height: int) -> Text:
    """A row for each layer and a bar for each expert. With too many, the most uneven layers."""
    starved = sum(counts.count(0) for counts in load.tokens.values())
    lines = [Text.assemble(("Tokens per expert", "bold"), f"  iteration {load.iteration}")]
    if starved:
        lines[0].append(f"  {_STARVED} {starved} got none", "red")
    room = max(1, height - 1)
    layers = sorted(load.tokens, key=lambda layer: -_imbalance(load.tokens[layer]))
    shown = sorted(layers if len(layers) <= room else layers[: max(1, room - 1)])
    for layer in shown:
        counts = load.tokens[layer]
        ratio = (f" max/mean {_imbalance(counts):.1f}", "dim")
        lines.append(Text.assemble((f"L{layer:<3}", "dim"), _bars(counts, width - 18), ratio))
    if len(shown) < len(layers):
        lines.append(Text(f"and {len(layers) - len(shown)} more even layers; z zooms", "dim"))
    return Text("\n").join(lines)


def _imbalance(counts: list[int]) -> float:
    return max(counts) * len(counts) / max(1, sum(counts))


def _bars(counts: list[int], width: int) -> Text:
    most = max(1, *counts)
    digits = len(str(most))
    together = -(-len(counts) // max(1, width))  # experts that share a column
    with_numbers = len(counts) * (digits + 2) <= width
    bars = Text()
    for start in range(0, len(counts), together):
        group = counts[start : start + together]
        level = _LEVELS[min(len(_LEVELS) - 1, max(group) * len(_LEVELS) // most)]
        bars.append(*((_STARVED, "bold red") if 0 in group else (level, "cyan")))
        bars.append(f"{group[0]:<{digits + 1}}" if with_numbers else "")
    return bars


def processes(uses: list[ProcessUse], height: int) -> Table:
    has_gpus = any(use.gpus for use in uses)
    headings = ["Process", "Pid", "CPU", "Memory", *(["GPU"] if has_gpus else [])]
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.no_wrap = True
    shown = uses if len(uses) < height else uses[: max(1, height - 2)]
    for use in shown:
        cpu = "" if use.cpu_percent is None else f"{use.cpu_percent:.0f}%"
        gpus = ", ".join(
            f"#{gpu.index}"
            + ("" if gpu.busy_percent is None else f" {gpu.busy_percent}%")
            + ("" if gpu.memory_bytes is None else f" {wording.size(gpu.memory_bytes)}")
            for gpu in use.gpus
        )
        cells = [use.role, str(use.pid), cpu, wording.size(use.memory_bytes), gpus]
        table.add_row(*map(one_line, cells[: len(headings)]))
    if len(shown) < len(uses):
        table.add_row(Text(f"{len(uses) - len(shown)} more; z zooms", "dim"))
    return table


def details(job: Job) -> Table:
    rows = {"Job": job.id}
    if record := job.record:
        rows["Started"] = f"{wording.moment(record.created)} on {record.host}"
        rows["In"] = record.cwd
        if record.git_commit:
            rows["Commit"] = record.git_commit[:12] + (", with changes" if record.git_dirty else "")
    rows["Log"] = str(job.log)
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(name, one_line(value))
    return table
