"""`moetui compare`."""

import sys
from argparse import Namespace
from dataclasses import asdict

from profiles import comparison, outputs, watching
from tui_app import wording
from tui_app.cli import output


def compare(args: Namespace) -> int:
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    jobs = [*{job.id: job for job in map(outputs.find_job, args.jobs)}.values()]
    if args.csv:
        comparison.write_csv(jobs, sys.stdout)
        return output.FINE
    labels, differences = comparison.labels(jobs), comparison.differences(jobs)
    charts = {label: watching.whole(job).charts for label, job in zip(labels, jobs, strict=True)}
    latest = {
        chart.title: [chart.curves[n].points[-1][1] if n in chart.curves else None for n in labels]
        for chart in comparison.overlaid(charts)
    }
    if args.json:
        ids = [job.id for job in jobs]
        output.as_json({"jobs": ids, "differences": [*map(asdict, differences)], "latest": latest})
        return output.FINE
    rows = [("", *labels)]
    rows += [(d.key, *("-" if value is None else value for value in d.values)) for d in differences]
    for title, values in latest.items():
        rows.append((title, *("-" if value is None else wording.number(value) for value in values)))
    output.table(rows)
    return output.FINE
