"""The commands that read what a job wrote."""

from tui_app.cli.arguments import shared


def declare(add: shared.AddCommand) -> None:
    watch = add("watch", "dashboard.watch", "open the dashboard on the end of a log")
    watch.add_argument("job", metavar="JOB", help=shared.LOG)

    logs = add("logs", "logs.logs", "print a log as plain text")
    logs.add_argument("job", metavar="JOB", help=f"{shared.JOB}, or the path of any log file")
    logs.add_argument(
        "--tail", type=shared.not_negative(int), metavar="N", help="the last N lines only"
    )
    logs.add_argument("--follow", action="store_true", help="keep printing until the job ends")
    logs.add_argument("--find", metavar="TEXT", help="only the lines that hold TEXT")
    logs.add_argument("--regex", metavar="PATTERN", help="only the lines that match")
    logs.add_argument("--rank", metavar="LIST", help="only these ranks' lines, as in 0,4-7")
    logs.add_argument(
        "--severity", choices=["warning", "error"], help="only lines of this severity or worse"
    )
    logs.add_argument(
        "--fold", action="store_true", help="print a line that many ranks repeat only once"
    )

    report = add(
        "report", "early_cause.report", "print a log's metrics and why it failed", json=True
    )
    report.add_argument("job", metavar="JOB", help=shared.LOG)
    report.add_argument("--csv", action="store_true", help="print the iterations or points as CSV")

    compare = add("compare", "compare.compare", "print what differs between jobs", json=True)
    compare.add_argument("jobs", nargs="+", metavar="JOB", help=f"a group, or {shared.LOG}")
    compare.add_argument(
        "--sort", metavar="METRIC", help="best first, by loss, validation, step_s or any plot"
    )
    compare.add_argument(
        "--csv", action="store_true", help="print their iterations or points as CSV"
    )

    trace = add("trace", "trace.trace", "print a prefetch trace as Chrome trace JSON, for Perfetto")
    trace.add_argument("job", metavar="JOB", help=f"{shared.LOG} or trace")
