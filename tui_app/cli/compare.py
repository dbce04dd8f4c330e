"""`moetui compare`."""

import sys
from argparse import Namespace

from engines import spreadsheet
from engines.jobs import groups
from engines.logs.formats import registry
from engines.logs.metrics.charts import Chart
from engines.vllm import results, side_by_side
from profiles.actions import comparison, ranking
from profiles.actions.ranking import Ranking
from profiles.kinds.vllm import monitoring as vllm_monitoring
from tui_app import wording
from tui_app.cli import output, sections

_MOST_COLUMNS = 4  # of jobs; more get a row each


def compare(args: Namespace) -> int:
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    named = [(groups.find(reference), reference) for reference in args.jobs]
    every = (group.points if group else [vllm_monitoring.find(text)] for group, text in named)
    jobs = [*{job.id: job for own in every for job in own}.values()]
    labels = comparison.labels(jobs)
    snapshots = dict(zip(labels, map(vllm_monitoring.whole, jobs), strict=True))
    sweeps = {label: snapshot.results for label, snapshot in snapshots.items()}
    points = side_by_side.rows(sweeps)
    if args.csv:
        if points:
            spreadsheet.write(points, sys.stdout)
        else:
            comparison.write_csv(jobs, sys.stdout)
        return output.FINE
    overlays = comparison.overlaid({n: [] if points else s.charts for n, s in snapshots.items()})
    table = ranking.of(dict(zip(labels, jobs, strict=True)), comparison.differences(jobs), overlays)
    column = table.column(args.sort) if args.sort else None
    is_a_group = any(group for group, _ in named)
    if column is None and is_a_group and not args.json:
        column = next(iter(table.means), None)
    table = table.sorted_by(column) if column else table
    if args.json:
        output.as_json(_describe(table, overlays) | ({"points": points} if points else {}))
    elif column or len(jobs) > _MOST_COLUMNS or is_a_group:
        _print_rows(table, column)
    else:
        rows = [("", *labels), *((key, *table.cells(key)) for key in table.settings)]
        rows += [(f"{title} ({table.steps(title)})", *table.cells(title)) for title in table.means]
        output.table(rows)
    if points and not args.json:
        _print_points(sweeps)
    return output.FINE


def _describe(table: Ranking, overlays: list[Chart]) -> dict[str, object]:
    return {
        "jobs": [job.id for job in table.jobs.values()],
        "names": [job.name for job in table.jobs.values()],
        "differences": [{"key": key, "values": values} for key, values in table.settings.items()],
        "latest": {
            c.title: [c.curves[n].points[-1][1] if n in c.curves else None for n in table.jobs]
            for c in overlays
        },
        "means": {
            title: {"first_step": m.first_step, "last_step": m.last_step, "values": m.values}
            for title, m in table.means.items()
        },
        "noise": {title: mean.noises for title, mean in table.means.items()},
    }


def _print_rows(table: Ranking, column: str | None) -> None:
    results = [t for t in table.means if t == column or t in ranking.MAIN]
    columns = [*table.settings, *sorted(results, key=lambda title: title != column)]
    states = (wording.state(job) for job in table.jobs.values())
    cells = zip(table.jobs, states, *map(table.cells, columns), strict=True)
    output.table([("Name", "State", *map(table.heading, columns)), *cells])
    for title in results:
        output.say(f"{table.heading(title)}: {table.steps(title)}")
    for remark in table.remarks(column) if column else ():
        output.say(remark)


def _print_points(sweeps: side_by_side.Sweeps) -> None:
    rate = results.main_rate([result for sweep in sweeps.values() for result in sweep])
    headings = registry.headings()["throughput"]
    rows = [[*(headings[name] for name in results.PLACE), *sweeps, "Change"]]
    for line in side_by_side.lines(sweeps):
        rates = (r and (r.rate(rate) if r.state == "succeeded" else r.state) for r in line.each)
        change = "-" if (fraction := line.change(rate)) is None else f"{fraction:+.1%}"
        rows.append([*map(sections.cell, (*line.point.place, *rates)), change])
    output.say(f"\n{headings[rate]}")
    output.table(rows)
