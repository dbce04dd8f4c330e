"""Why a sweep failed. A step's errors are looked for in its own stretch of the log."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from engines.errors import UserError
from engines.logs.diagnosis.failure import Failure, FailureFinder, StepOffsets
from engines.logs.diagnosis.fixes import advice
from engines.logs.diagnosis.signatures import Priority
from engines.logs.formats.sweep_marks import SweepLog
from engines.logs.io import text
from engines.logs.io.file import LogFile, open_log

_REACH = 8 << 20  # bytes before a step's end


def of_sweep(log: Path, sweep: SweepLog, of_the_log: Failure | None) -> Failure | None:
    """That of its first failed step, unless something ended the sweep itself."""
    last = next(reversed(sweep.steps.values()))
    if of_the_log and last.state in ("running", "stopped") and of_the_log.offset > last.start:
        if of_the_log.kind in ("time_limit", "preempted", "node_failure"):
            return replace(of_the_log, advice="Run it again: it resumes after the finished steps.")
        if not sweep.failed:
            return of_the_log
    first = next(iter(sweep.failed), None)
    return of_step(log, first.start, first.end or first.start, first.cause) if first else None


@lru_cache(maxsize=256)
def of_step(path: Path, start: int, end: int, cause: str) -> Failure | None:
    """`end` is where the line starts that marks the step as failed."""
    try:
        with open_log(path) as log:
            start = log.line_start(max(start, end - _REACH))
            finder = FailureFinder(lines=_lines_before(log, start))
            finder.feed(start, log.read(start, end - start), StepOffsets())
            mark = next(log.lines_from(end), None)
    except UserError:
        return None
    if finder.failure or mark is None:
        return finder.failure
    kind = "killed" if cause.startswith("ended by SIG") else "exception"
    said = text.plain_line(mark.content)
    hint = advice(kind, said) if kind == "killed" else "Read the step's output above this line."
    return Failure(kind, None, None, finder.lines + 1, said, end, Priority.CAUSE, hint)


def _lines_before(log: LogFile, end: int) -> int:
    starts = range(0, end, _REACH)
    return sum(log.read(start, min(_REACH, end - start)).count(b"\n") for start in starts)
