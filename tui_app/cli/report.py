"""`moetui report`."""

import json
import math
import sys
from argparse import Namespace
from itertools import chain
from pathlib import Path

from engines import spreadsheet
from engines.jobs import external
from engines.jobs.job import Job, describe
from engines.logs.diagnosis import fixes
from engines.logs.diagnosis.failure import Failure
from engines.logs.formats import registry
from engines.logs.metrics import drift
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from engines.logs.scan import LogScan
from engines.prefetch import results as traced
from engines.vllm import folders, results
from profiles.actions import iterations
from profiles.core import log_sources, outputs
from profiles.core.outputs import Output
from profiles.core.routing import Routing, RoutingReader
from tui_app import wording
from tui_app.cli import early_cause, output, sections

_ON_ALERT = {
    "routing": "If routing stays uneven, give the load-balancing loss more weight.",
    "drift": "If the drift goes on, go back to an earlier checkpoint with a lower learning rate.",
}
_ON_MEGATRONS_ALERT = {
    "routing": "If routing stays uneven, raise --moe-aux-loss-coeff, or turn on "
    "--moe-router-enable-expert-bias.",
    "drift": "If the drift goes on, roll back with `moetui resume --from-step`, and lower --lr.",
}


def report(args: Namespace, shown: Failure | None = None) -> int:
    """`shown` has been printed already, from the log's end."""
    if args.json and args.csv:
        args.usage_error("give --json or --csv, not both")
    source = outputs.find(args.job)
    if source.job is None and folders.holds_results(source.log) and not source.is_events:
        return _report_stored(args, source)
    if source.job and source.job.state == "failed" and not (shown or args.json or args.csv):
        shown = early_cause.show(source.log, source.masker())
    scan = _stream_json(source) if args.json else _read(source)
    if args.csv:
        _print_csv(source, scan)
    failure = source.failure(scan)
    routing = RoutingReader().poll(source.job or external.of_log(source.log), scan.parser)
    alerts = source.alerts(scan, failure) + routing.alerts + drift.alerts(scan.parser.charts)
    tables = _tables(source, scan)
    if args.json:
        _end_json(
            {
                "failure": failure and _describe(failure, source),
                "alerts": [*map(_describe_alert, alerts)],
                "routing": routing.rows(),
                **{name: table for name, table in tables.items() if name != "iterations"},
                "job": source.job and describe(source.job),
            }
        )
    elif not args.csv:
        output.say(_verdict(source, scan, failure, alerts, shown))
        for alert in alerts:
            output.say(f"Alert: {alert.message}")
        advice = _ON_MEGATRONS_ALERT if scan.failures.program.name == "megatron" else _ON_ALERT
        for kind in dict.fromkeys(alert.kind for alert in alerts if alert.kind in advice):
            output.say(advice[kind])
        output.say("")
        _print_summary(source, scan)
        _print_tables(tables)
        _print_routing(routing)
    failed = failure or (source.job and source.job.state in ("failed", "lost"))
    return output.FAILED if failed else output.FINE


def _report_stored(args: Namespace, source: Output) -> int:
    """Of vLLM's result files, which are no log."""
    tables = source.masked(results.tables(folders.read(source.log)))
    if args.json:
        output.as_json({"failure": None, "alerts": [], "iterations": [], **tables, "job": None})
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


def _print_routing(routing: Routing) -> None:
    if routing.layers:
        output.say("")
        rows = ([*map(sections.cell, row.values())] for row in routing.rows())
        output.table([["Layer", "Aux loss", "Max violation", "Dead experts"], *rows])
    if routing.notes and (routing.layers or routing.moe_layers):
        output.say(f"\nFor more on routing: {'; '.join(routing.notes)}")


def _describe_alert(alert: Alert) -> dict[str, object]:
    layer = {"layer": alert.layer} if alert.layer else {}
    return {"kind": alert.kind, "message": alert.message, **layer}


def _print_table_as_csv(tables: sections.Tables) -> None:
    if name := sections.main_table(tables):
        spreadsheet.write(tables[name], sys.stdout, [*registry.headings()[name]])


def explain(source: Output) -> None:
    scan = _read(source)
    output.say(f"\n{_verdict(source, scan, source.failure(scan), [], None)}")


def _read(source: Output) -> LogScan:
    scan = source.scan(keep_rows=False)
    scan.advance(finished=_is_finished(source))
    return scan


def _tables(source: Output, scan: LogScan) -> outputs.Tables:
    tables = scan.parser.tables() | traced.tables(source.log, scan.parser)
    if source.job and "load" in tables:
        from profiles.estimating.serving import load_tests  # the estimate, which is slow to import

        tables |= load_tests.tables(source.job, scan.parser)
    return source.masked(tables)


def _is_finished(source: Output) -> bool:
    return not (source.job and source.job.is_live)


def _stream_json(source: Output) -> LogScan:
    """Opens the report with the iterations, a line each, since the rest is known only after."""
    scan, opening = source.scan(keep_rows=True), '{\n  "iterations": ['
    has_rows = False
    for batch in iterations.batches(scan, finished=_is_finished(source)):
        lines = _finite_json(batch)[1:-1].replace("}, {", "},\n    {")
        print("," if has_rows else opening, lines, sep="\n    ", end="")
        has_rows = True
    print("\n  ]," if has_rows else f"{opening}],")
    return scan


def _end_json(rest: dict[str, object]) -> None:
    print(json.dumps(json.loads(_finite_json(rest)), indent=2).removeprefix("{\n"))


def _finite_json(value: object) -> str:
    """JSON has no NaN or infinity."""
    text = json.dumps(value)
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text


def _describe(failure: Failure, source: Output) -> dict[str, object]:
    mask = source.masker()
    return {
        "kind": failure.kind,
        "rank": failure.rank,
        "host": failure.host,
        "file": _shown(failure.file or source.log),
        "line": failure.line,
        "text": mask(failure.text),
        "advice": mask(failure.advice),
        "cause": failure.cause and mask(failure.cause),
        "certain": failure.is_certain,
        "basis": failure.basis,
        "source": failure.source,
        "settings": failure.settings,
    }


def _shown(log: Path) -> str:
    return log_sources.STANDARD_INPUT if log_sources.is_standard_input(log) else str(log)


def _print_csv(source: Output, scan: LogScan) -> None:
    """`scan` has read the log without keeping rows, which is quick, and gives the heading."""
    again, names = source.scan(keep_rows=True), iterations.columns([scan])
    batches = iterations.batches(again, finished=_is_finished(source))
    first = next(batches, [])
    if not first and sections.main_table(tables := _tables(source, again)):
        _print_table_as_csv(tables)
        return
    spreadsheet.write([], sys.stdout, names)
    for batch in chain([first], batches):
        iterations.write_csv(batch, names, sys.stdout)


def _print_summary(source: Output, scan: LogScan) -> None:
    cells = [("Log", _shown(source.log))]
    if job := source.job:
        cells.append(("State", ": ".join(filter(None, [wording.state(job), job.problem]))))
    if progress := scan.parser.progress:
        counts = f"{progress.done} of {progress.total}" if progress.total else str(progress.done)
        cells.append(("Iteration" if scan.parser.timing.offset is not None else "Step", counts))
    for chart in scan.parser.charts:
        for label, curve in chart.curves.items():
            first, last = (wording.number(curve.points[end][1]) for end in (0, -1))
            change = f"from {first} to {last}" if len(curve.points) > 1 else last
            cells.append((chart.name_of(label), change))
            if broken := [x for x, y in curve.points if not math.isfinite(y)]:
                cells.append(("", f"NaN or infinite, first at iteration {broken[0]:.0f}"))
    output.table(cells)


def _grounds(failure: Failure) -> str | None:
    source = f" ({failure.source})" if failure.source else ""
    return f"This rests on {fixes.BASES[failure.basis]}{source}." if failure.basis else None


def _verdict(
    source: Output,
    scan: LogScan,
    failure: Failure | None,
    alerts: list[Alert],
    shown: Failure | None,
) -> str:
    if failure is None:
        return _without_a_failure(source.job, scan.parser.progress, alerts)
    where, line = wording.whereabouts(failure), f"  {failure.text.strip()}"
    if shown is None:
        opening = [f"Failure: {where}", line]
    elif (shown.file, shown.offset) == (failure.file, failure.offset):
        opening = [f"Where: {where}"]
    else:
        opening = [f"The whole log shows another cause: {where}", line]
    said = [*opening, failure.cause, failure.advice, _grounds(failure)]
    return source.masker()("\n".join(filter(None, said)))


def _without_a_failure(job: Job | None, progress: Progress | None, alerts: list[Alert]) -> str:
    """A run that hangs, diverges or is killed outright logs no error, so this is no all-clear."""
    kinds = {alert.kind for alert in alerts}
    if job and job.state in ("failed", "lost"):
        return f"No line names a cause. See: moetui logs {job.id} --tail 20"
    if "stall" in kinds:
        look = f"`moetui inspect {job.id}` looks" if job else "If it still runs, py-spy dump looks"
        return (
            f"The run has stopped taking steps, and has logged no error. {look} for a stuck rank."
        )
    if kinds:
        return "The log has no fatal error, but the run needs a look."
    if job and job.is_live:
        return "The job has not ended, and has logged no fatal error so far."
    if progress and progress.is_complete:
        return "The run reached its last step, and logged no fatal error."
    if progress and progress.total:
        ending = f"The log ends at step {progress.done} of {progress.total}, with no fatal error."
        return ending if job else f"{ending} If the job has ended, sacct or dmesg may say why."
    if job:
        return "The job logged no fatal error."
    return "The log has no fatal error. It does not show whether the run finished."
