"""`moetui compare`."""

import sys
from argparse import Namespace
from dataclasses import asdict

from engines import spreadsheet
from engines.logs.formats import registry
from engines.vllm import results, side_by_side
from profiles.actions import averaging, comparison
from profiles.kinds.vllm import monitoring as vllm_monitoring
from tui_app import wording
from tui_app.cli import output, sections


def compare(args: Namespace) -> int:
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    jobs = [*{job.id: job for job in map(vllm_monitoring.find, args.jobs)}.values()]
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
    differences = comparison.differences(jobs)
    charts = {label: [] if points else snapshot.charts for label, snapshot in snapshots.items()}
    overlays = comparison.overlaid(charts)
    means = averaging.means(dict(zip(labels, jobs, strict=True)), overlays)
    latest = {
        chart.title: [chart.curves[n].points[-1][1] if n in chart.curves else None for n in labels]
        for chart in overlays
    }
    if args.json:
        ids = [job.id for job in jobs]
        found = {"jobs": ids, "differences": [*map(asdict, differences)], "latest": latest}
        found["means"] = {title: asdict(mean) for title, mean in means.items()}
        output.as_json(found | ({"points": points} if points else {}))
        return output.FINE
    rows = [("", *labels)]
    rows += [(d.key, *("-" if value is None else value for value in d.values)) for d in differences]
    for title, mean in means.items():
        cells = ("-" if value is None else wording.number(value) for value in mean.values)
        rows.append((f"{title} ({_steps(mean)})", *cells))
    output.table(rows)
    if points:
        _print_points(sweeps)
    return output.FINE


def _steps(mean: averaging.Mean) -> str:
    if mean.last_step is None:
        return "each run's last steps"
    if mean.first_step == mean.last_step:
        return f"step {mean.last_step}"
    return f"mean of steps {mean.first_step}-{mean.last_step}"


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
