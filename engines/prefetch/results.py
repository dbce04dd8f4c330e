"""The runs that a log stands for, whether it names traces or is one."""

from pathlib import Path
from typing import Any

from engines.logs.formats.registry import part_of
from engines.logs.io.file import LogMissing
from engines.logs.parser import LogParser
from engines.prefetch import trace_file
from engines.prefetch.log_parser import LoggedRun, PrefetchParser
from engines.prefetch.trace_file import TraceFile


def runs(log: Path, parser: LogParser) -> list[LoggedRun]:
    if trace_file.is_one(log):
        return [LoggedRun("", str(log))]
    own = part_of(parser, PrefetchParser)
    return own.runs if own else []


def tables(log: Path, parser: LogParser) -> dict[str, list[dict[str, Any]]]:
    """With the sums of each trace that has no result in the log, unless it is a sweep's."""
    rows = []
    for run in runs(log, parser):
        try:
            is_open = run.trace and not (run.results or run.label)
            rows += TraceFile(Path(run.trace or "")).read_whole().rows() if is_open else run.rows
        except LogMissing:
            continue  # the log may have come from another machine
    return {"prefetch": rows} if rows else {}
