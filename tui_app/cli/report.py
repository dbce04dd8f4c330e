"""`moetui report`."""

import csv
import math
import sys
from argparse import Namespace
from typing import Any

from engines.logs.failure import Failure
from engines.logs.reading import Reading
from profiles import outputs
from profiles.outputs import Output
from tui_app import wording
from tui_app.cli import jobs, output


def report(args: Namespace) -> int:
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    source = outputs.find(args.job)
    reading = _read(source, keep_rows=args.json or args.csv)
    failure = source.failure(reading)
    if args.json:
        output.as_json(
            {
                "failure": failure and _describe(failure, source),
                **reading.reader.tables(),
                "job": source.job and jobs.describe(source.job),
            }
        )
    elif args.csv:
        _print_csv(reading.reader.tables()["iterations"])
    else:
        _print_summary(source, reading)
        _print_failure(source, failure)
    failed = failure or (source.job and source.job.state in ("failed", "lost"))
    return output.FAILED if failed else output.FINE


def explain(source: Output) -> None:
    _print_failure(source, source.failure(_read(source, keep_rows=False)))


def _read(source: Output, *, keep_rows: bool) -> Reading:
    reading = source.reading(keep_rows=keep_rows)
    reading.advance(finished=not (source.job and source.job.is_live))
    return reading


def _describe(failure: Failure, source: Output) -> dict[str, object]:
    mask = source.masker()
    return {
        "kind": failure.kind,
        "rank": failure.rank,
        "host": failure.host,
        "line": failure.line,
        "text": mask(failure.text),
        "advice": mask(failure.advice),
    }


def _print_csv(rows: list[dict[str, Any]]) -> None:
    """Every cell is a number and every heading a plain name, so none can be read as a formula."""
    columns = dict.fromkeys(["iteration", "loss", "step_s", *(key for row in rows for key in row)])
    writer = csv.DictWriter(sys.stdout, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def _print_summary(source: Output, reading: Reading) -> None:
    rows = [("Log", str(source.log))]
    if job := source.job:
        rows.append(("State", ": ".join(filter(None, [wording.state(job), job.problem]))))
    if progress := reading.reader.progress:
        rows.append(("Iteration", f"{progress.done} of {progress.total}"))
    for chart in reading.reader.charts:
        for label, curve in chart.curves.items():
            first, last = (wording.number(curve.points[end][1]) for end in (0, -1))
            rows.append((f"{chart.title}: {label}", f"{first} -> {last}"))
            if broken := [x for x, y in curve.points if not math.isfinite(y)]:
                rows.append(("", f"NaN or infinite, first at iteration {broken[0]:.0f}"))
    output.table(rows)


def _print_failure(source: Output, failure: Failure | None) -> None:
    if failure:
        lines = f"  {failure.text.strip()}\n{failure.advice}"
        output.say(f"\nFailure: {wording.whereabouts(failure)}\n{source.masker()(lines)}")
    elif source.job and source.job.state == "failed":
        output.say(f"\nNo line names a cause. See: moetui logs {source.job.id} --tail 20")
    else:
        output.say("\nNo line of the log names a failure.")
