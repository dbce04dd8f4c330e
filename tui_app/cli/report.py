"""`moetui report`."""

import csv
import json
import math
import sys
import time
from argparse import Namespace

from engines import spreadsheet
from engines.logs.diagnosis.failure import Failure
from engines.logs.formats import registry
from engines.logs.scan import LogScan
from engines.prefetch import results as traced
from engines.vllm import folders, results
from profiles.core import outputs
from profiles.core.outputs import Output
from tui_app import wording
from tui_app.cli import jobs, output, sections

_BATCH = 4 << 20  # bytes of log whose rows are held as objects at one time


def report(args: Namespace) -> int:
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    source = outputs.find(args.job)
    if source.job is None and folders.holds_results(source.log):
        return _report_stored(args, source)
    scan, iterations = _read_rows(source) if args.json or args.csv else (_read(source), [])
    failure = source.failure(scan)
    alerts = scan.alerts(time.time(), is_live=source.seems_live(failure))
    tables = source.masked(scan.parser.tables() | traced.tables(source.log, scan.parser))
    if args.json:
        _print_json(
            {
                "failure": failure and _describe(failure, source),
                "alerts": [{"kind": alert.kind, "message": alert.message} for alert in alerts],
                **tables,
                "job": source.job and jobs.describe(source.job),
            },
            iterations,
        )
    elif args.csv and not iterations and sections.main_table(tables):
        _print_table_as_csv(tables)
    elif args.csv:
        _print_csv(iterations)
    else:
        _print_summary(source, scan)
        _print_tables(tables)
        for alert in alerts:
            output.say(f"\nAlert: {alert.message}")
        _print_failure(source, failure)
    failed = failure or (source.job and source.job.state in ("failed", "lost"))
    return output.FAILED if failed else output.FINE


def _report_stored(args: Namespace, source: Output) -> int:
    """Of vLLM's result files, which are no log."""
    tables = source.masked(results.tables(folders.read(source.log)))
    if args.json:
        _print_json({"failure": None, "alerts": [], "iterations": [], **tables, "job": None}, [])
    elif args.csv:
        _print_table_as_csv(tables)
    else:
        output.say(f"Results  {source.log}")
        _print_tables(tables)
    return output.FAILED if "failed_points" in tables else output.FINE


def _print_tables(tables: sections.Tables) -> None:
    for cells in sections.as_text(tables):
        output.say("")
        output.table(cells)


def _print_table_as_csv(tables: sections.Tables) -> None:
    if name := sections.main_table(tables):
        spreadsheet.write(tables[name], sys.stdout, [*registry.headings()[name]])


def explain(source: Output) -> None:
    _print_failure(source, source.failure(_read(source)))


def _read(source: Output) -> LogScan:
    scan = source.scan(keep_rows=False)
    scan.advance(finished=_is_finished(source))
    return scan


def _read_rows(source: Output) -> tuple[LogScan, list[str]]:
    """The iterations come as JSON lists, since text takes far less memory than objects do."""
    scan, batches, has_more = source.scan(keep_rows=True), list[str](), True
    while has_more:
        parser = scan.parser
        has_more = scan.advance(finished=_is_finished(source), limit=_BATCH)
        if scan.parser is not parser:  # the log was replaced
            batches.clear()
        if rows := scan.parser.tables()["iterations"]:
            batches.append(json.dumps(rows))
            rows.clear()
    return scan, batches


def _is_finished(source: Output) -> bool:
    return not (source.job and source.job.is_live)


def _print_json(report: dict[str, object], iterations: list[str]) -> None:
    """With one line for each iteration."""
    # JSON has no NaN or infinity.
    finite = json.loads(json.dumps(report), parse_constant=lambda _: None)
    before, _, after = json.dumps(finite, indent=2).partition('\n  "iterations": []')
    print(before, '  "iterations": [', sep="\n", end="")
    for number, batch in enumerate(iterations):
        if "NaN" in batch or "Infinity" in batch:
            batch = json.dumps(json.loads(batch, parse_constant=lambda _: None))
        print("," * (number > 0), batch[1:-1].replace("}, {", "},\n    {"), sep="\n    ", end="")
    print("\n  ]" if iterations else "]", after, sep="")


def _describe(failure: Failure, source: Output) -> dict[str, object]:
    mask = source.masker()
    return {
        "kind": failure.kind,
        "rank": failure.rank,
        "host": failure.host,
        "file": str(failure.file or source.log),
        "line": failure.line,
        "text": mask(failure.text),
        "advice": mask(failure.advice),
    }


def _print_csv(iterations: list[str]) -> None:
    """Every cell is a number and every heading a plain name, so none can be read as a formula."""
    columns = dict.fromkeys(["iteration", "loss", "step_s"])
    for batch in iterations:
        columns |= dict.fromkeys(key for row in json.loads(batch) for key in row)
    writer = csv.DictWriter(sys.stdout, list(columns), lineterminator="\n")
    writer.writeheader()
    for batch in iterations:
        writer.writerows(json.loads(batch))


def _print_summary(source: Output, scan: LogScan) -> None:
    rows = [("Log", str(source.log))]
    if job := source.job:
        rows.append(("State", ": ".join(filter(None, [wording.state(job), job.problem]))))
    if progress := scan.parser.progress:
        rows.append(
            (
                "Iteration" if scan.parser.timing.total else "Step",
                f"{progress.done} of {progress.total}",
            )
        )
    for chart in scan.parser.charts:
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
