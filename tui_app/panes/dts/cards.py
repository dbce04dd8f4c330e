"""What the DTS pane shows of a job, beside its timeline."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from engines.dts.scaling import Point
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from profiles.core.monitoring import JobSnapshot
from profiles.kinds.dts.monitoring import DtsSnapshot, Shown
from tui_app import wording
from tui_app.panes.jobs.board import Drawing
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.text import one_line
from tui_app.widgets.timeline_rows import seconds


def of(snapshot: DtsSnapshot) -> dict[str, Chart | Drawing]:
    contents: dict[str, Chart | Drawing] = {}
    if result := quantized(snapshot):
        contents["Result"] = lambda _: _result(result)
        if len(layers := snapshot.tables.get("quantize_layers", ())) > 1:
            curve = Curve([(row["layer"], row["error_percent"]) for row in layers])
            contents["Error"] = Chart("Error", "Error by layer, %", {"experts": curve})
    if (shown := snapshot.shown) and shown.speedup.points and shown.world_size > 1:
        contents["Speedup"] = over_time(shown)
    if any(point.speedup and point.ranks > 1 for point in snapshot.points):
        contents["Scaling"] = by_ranks(snapshot.points, are_measured=snapshot.are_measured)
    if snapshot.are_measured:
        contents["Steps"] = lambda size: _steps(snapshot.points, size.height)
    elif shown and shown.summaries:
        contents["Runs"] = lambda size: _runs(shown, size.height)
    if "Steps" in contents and not snapshot.job.is_live and not snapshot.job.is_only_a_log:
        # In the end the comparison is the answer, and a table is legible where a plot is not.
        first = (name for name in ("Result", "Steps", "Scaling") if name in contents)
        return {name: contents[name] for name in first} | contents
    return contents


def quantized(snapshot: JobSnapshot) -> Mapping[str, Any] | None:
    return next(iter(snapshot.tables.get("quantize", ())), None)


def _result(row: Mapping[str, Any]) -> Text:
    before, after = (wording.size(row[key] * 2**30) for key in ("source_gib", "size_gib"))
    facts = f"{row['experts']:,} experts in int{row['bits']}, error {row['error_percent']:.3g}%"
    lines = [Text(facts, "bold"), Text(f"{before} → {after}"), one_line(str(row.get("path")))]
    text = Text("\n").join([*lines, Text("V makes a vLLM profile of it", "dim")])
    text.overflow = "fold"
    return text


def over_time(shown: Shown) -> Chart:
    ends = sorted({0.0, shown.speedup.points[-1][0]})
    levels = {"ideal": shown.world_size, "serial": 1}
    lines = {name: Curve([(x, level) for x in ends]) for name, level in levels.items()}
    own = {"so far" if shown.lanes else "each run": shown.speedup}
    return Chart("Speedup", "Speedup over seconds", own | lines)


def by_ranks(points: Sequence[Point], *, are_measured: bool) -> Chart:
    counts = sorted({1, *(point.ranks for point in points)})
    shared = [point for point in points if point.speedup and point.ranks > 1]
    curves: dict[str, Curve] = {}
    for point in sorted(shared, key=lambda point: point.ranks):
        curve = curves.setdefault(point.policy or "no-parallel", Curve([(0, 1.0)]))
        curve.add(counts.index(point.ranks), point.speedup or 0)
    curves["ideal"] = Curve([*enumerate(counts)])
    best = max(shared, key=lambda point: point.speedup or 0)
    return SweepChart(
        "Scaling",
        f"{'Measured' if are_measured else 'Summed'} speedup by ranks",
        curves,
        settings=[*map(str, counts)],
        best=(counts.index(best.ranks), best.speedup or 0),
        note=f"{best.speedup:.2f}x",
    )


def status(snapshot: DtsSnapshot, shown: Shown) -> list[Text]:
    """The figures, the verdict, and what to do about it."""
    exec_s, wall_s = (sum(getattr(r, name) for r in shown.runs) for name in ("exec_s", "wall_s"))
    done, size = shown.done, shown.world_size
    facts = [f"{size} ranks, {shown.mode}" if size > 1 else "1 rank"]
    facts += [f"{done:,}" + f" of {shown.tasks:,}" * (done < shown.tasks) + " tasks"]
    facts += [seconds(wall_s)]
    if size > 1 and wall_s:
        facts += [f"speedup {exec_s / wall_s:.2f} of {size}"]
    steps = snapshot.progress.total if snapshot.are_measured and snapshot.progress else shown.of
    place = f"{{ step {shown.number + 1} of {max(steps, shown.of)} }}  " * (shown.of > 1)
    lines = [Text.assemble((place, "dim"), one_line(" · ".join(facts)))]
    verdict = shown.verdict
    mark, style = ("✓", "green") if verdict.limit == "none" else ("!", "bold yellow")
    lines.append(Text(f"{mark} {verdict.finding}", style) if size > 1 else Text(verdict.finding))
    if shown.problem:
        lines.append(one_line(f"? {shown.problem}", "magenta"))
    elif warning := _flattery(snapshot, shown, exec_s):
        lines.append(Text(f"! {warning}", "yellow"))
    elif verdict.advice:
        lines.append(Text(f"  {verdict.advice}", "dim"))
    return lines


def _flattery(snapshot: DtsSnapshot, shown: Shown, exec_s: float) -> str | None:
    serial_s = next(
        (p.wall_s for p in snapshot.points if snapshot.are_measured and p.ranks == 1), 0
    )
    if not serial_s or exec_s < 1.15 * serial_s:
        return None
    slower = exec_s / serial_s
    return f"Tasks ran {slower:.1f}x slower than on one rank: go by the measured speedup."


def _steps(points: Sequence[Point], height: int) -> Table:
    rows = [
        (p.ranks, p.policy or "", seconds(p.wall_s), _ratio(p.speedup), p.limit) for p in points
    ]
    return _table(["Ranks", "Policy", "Wall", "Speedup", "Limit"], rows, height)


def _runs(shown: Shown, height: int) -> Table:
    rows = [
        (r.tasks, *map(seconds, (r.exec_s, r.sync_s, r.wall_s)), _ratio(r.speedup), r.row["limit"])
        for r in shown.summaries
    ]
    return _table(["Tasks", "Exec", "Sync", "Wall", "Speedup", "Limit"], rows, height)


def _ratio(speedup: float | None) -> str:
    return "-" if speedup is None else f"{speedup:.2f}x"


def _table(headings: list[str], rows: Sequence[Sequence[object]], height: int) -> Table:
    """The latest rows that fit."""
    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.no_wrap = True
    shown = rows[-max(1, height - 1) :]
    for row in shown:
        table.add_row(*(one_line(str(cell)) for cell in row))
    if hidden := len(rows) - len(shown):
        table.add_column(f"{hidden} more above; z enlarges", header_style="dim", no_wrap=True)
    return table
