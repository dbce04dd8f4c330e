"""What the board shows of a job: its charts, and the cards that are text."""

import time

from rich.table import Table
from rich.text import Text

from engines.jobs.job import Job
from engines.jobs.slurm.node_use import NodeUse
from engines.jobs.usage import ProcessUse
from engines.logs.metrics.charts import Chart
from profiles.core.monitoring import JobSnapshot
from tui_app import wording
from tui_app.panes.jobs.board import Drawing
from tui_app.widgets.text import one_line

_LEVELS = "▁▂▃▄▅▆▇█"
_STALE_S = 120  # NFS may be a minute behind


def of(snapshot: JobSnapshot) -> dict[str, Chart | Drawing]:
    contents: dict[str, Chart | Drawing] = {chart.name: chart for chart in snapshot.charts}
    if snapshot.processes:
        contents["Processes"] = lambda size: processes(snapshot.processes, size.height)
    if snapshot.nodes:
        contents["Nodes"] = lambda size: nodes(snapshot.nodes, snapshot.job, size.height)
    contents["Details"] = lambda _: details(snapshot.job, snapshot.segments)
    return contents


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


def nodes(uses: list[NodeUse], job: Job, height: int) -> Table:
    """With too many to show, those whose least busy GPU is the least busy: a straggler is there."""
    has_gpus = any(use.devices for use in uses)
    headings = ["Node", "Memory", *(["GPU busy", "Fullest GPU"] if has_gpus else []), ""]
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.no_wrap = True
    newest = time.time() if job.is_live else max(use.sampled for use in uses)
    shown = uses
    if len(uses) >= height:
        by_need = sorted(
            uses, key=lambda u: (newest - u.sampled < _STALE_S, min(_busy(u), default=0))
        )
        shown = by_need[: max(1, height - 2)]
    for use in shown:
        cells = [one_line(use.name), Text(_share(use.used_bytes, use.total_bytes))]
        if has_gpus:
            busy = _busy(use)
            bars = "".join(_LEVELS[min(percent, 99) * len(_LEVELS) // 100] for percent in busy)
            cells.append(
                Text.assemble((bars, "cyan"), f" {sum(busy) // len(busy)}%" if busy else "")
            )
            fills = [(d.used_bytes or 0, d.total_bytes) for d in use.devices if d.total_bytes]
            cells.append(Text(_share(*max(fills)) if fills else ""))
        age = newest - use.sampled
        table.add_row(*cells, Text(f"silent {wording.duration(age)}" * (age >= _STALE_S), "red"))
    if len(shown) < len(uses):
        table.add_row(Text(f"+{len(uses) - len(shown)}", "dim"), Text("z zooms", "dim"))
    return table


def _busy(use: NodeUse) -> list[int]:
    return [device.busy_percent for device in use.devices if device.busy_percent is not None]


def _share(used: int, total: int) -> str:
    return f"{used / 2**30:.{int(total < 100 << 30)}f}/{total / 2**30:.0f} GiB"


def details(job: Job, segments: int) -> Table:
    rows = {"Job": job.id} if job.own_folder else {}
    if job.slurm_id:
        rows["Slurm"] = " on ".join(filter(None, [job.slurm_id, job.nodes]))
    if (record := job.record) and not job.is_only_a_log:
        where = f" {'from' if job.slurm_id else 'on'} {record.host}" if record.host else ""
        rows["Queued" if job.slurm_id else "Started"] = wording.moment(record.created) + where
        if record.continues:
            rows["After"] = f"{record.continues}; the plots show {segments} jobs as one"
        rows["In"] = record.cwd
        if record.git_commit:
            rows["Commit"] = record.git_commit[:12] + (", with changes" if record.git_dirty else "")
        if job.group:
            rows["Group"] = job.group
        if job.label.note:
            rows["Note"] = job.label.note
    rows["Log"] = str(job.log)
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(name, one_line(value))
    return table
