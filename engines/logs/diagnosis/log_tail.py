"""What the end of a log says, without reading the rest. A failure is nearly always there."""

from dataclasses import replace
from pathlib import Path

from engines.logs.diagnosis.failure import Failure, FailureFinder, StepOffsets
from engines.logs.io.file import LogFile, open_log
from engines.patterns import Pattern

WORTH_A_LOOK = 64 << 20  # bytes; a smaller log is read whole before anyone has had to wait
_START_UP = 256 << 10  # bytes that tell the program, its settings and its hosts
_FIRST_REACH, _FURTHEST = 256 << 10, 4 << 20
_STEP = Pattern(rb"(?i:loss)['\"]?[:= ] *'?\d")
_STEPS_NEEDED = 3
_PIECE = 8 << 20


def early_failure(path: Path) -> Failure | None:
    """Only one that nothing earlier can overrule: a cause that follows steps. Its line is 0."""
    with open_log(path) as log:
        if log.size < WORTH_A_LOOK:
            return None
        for reach in (_FIRST_REACH, _FURTHEST):
            start, block = log.lines_starting_in(max(0, log.size - reach), log.size)
            if len(steps := _steps(block)) >= _STEPS_NEEDED:
                found = _finder(log, start, block, steps).failure
                is_last = found and found.offset > start + steps[-1]
                return replace(found, line=0) if found and is_last and found.is_certain else None
    return None


def finder_of(path: Path, reach: int) -> FailureFinder:
    """Its lines are counted from where it began to read."""
    with open_log(path) as log:
        start, block = log.lines_starting_in(max(0, log.size - reach), log.size)
        return _finder(log, start, block, _steps(block))


def line_number(path: Path, offset: int) -> int:
    with open_log(path) as log:
        pieces = (log.read(at, min(_PIECE, offset - at)) for at in range(0, offset, _PIECE))
        return 1 + sum(piece.count(b"\n") for piece in pieces)


def _steps(block: bytes) -> list[int]:
    return [start for start, _ in _STEP.lines(block)]


def _finder(log: LogFile, start: int, block: bytes, steps: list[int]) -> FailureFinder:
    finder = FailureFinder()
    if start:
        finder.learn_start_up(log.whole_lines(0, min(start, _START_UP)))
    finder.feed(start, block, StepOffsets(steps))
    return finder
