"""Reads a run's logs once more, and keeps every step: a monitor's curves keep only extremes."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from engines.errors import UserError
from engines.jobs import lookup
from engines.jobs.job import Job
from engines.logs.formats import registry
from engines.logs.formats.step_table import StepTable
from engines.logs.formats.steps import StepParser
from engines.logs.metrics.curve import Point
from engines.logs.metrics.history import (
    OFFSET,
    SEGMENT,
    STEP,
    TIME,
    TOKENS,
    Floats,
    History,
    Series,
)
from engines.logs.parser import LogParser, ParserFactory
from engines.logs.scan import LogScan
from profiles.core import outputs, run_files

AXES = {"step": STEP, "tokens": TOKENS, "time": TIME}
_FIELD = "\1"  # before the name of a logged number; a curve goes by its full name
_NOT_NUMBERS = ("iteration", "total_iterations")
_PIECE = 4 << 20


class Steps:
    """All of a run so far. It does not change."""

    def __init__(self, columns: dict[str, Floats], logs: Sequence[Path], length: int | None):
        self._columns, self._logs = columns, logs
        self._series: dict[tuple[str, str], Series] = {}
        if STEP in columns:
            self._add_axes(length)

    @property
    def axes(self) -> list[str]:
        return [name for name, column in AXES.items() if column in self._columns]

    @property
    def fields(self) -> list[str]:
        return [name.removeprefix(_FIELD) for name in self._columns if name.startswith(_FIELD)]

    def series(self, name: str, points: Sequence[Point], axis: str) -> Series:
        """Of a curve or a field. `points` are for one that is not on the steps' own lines."""
        values = self._columns.get(name, self._columns.get(_FIELD + name))
        if values is None:
            own = Series.of_points(points)
            xs, broken = (self._converted(each, "step", axis) for each in (own.xs, own.broken))
            return Series(xs, own.ys, broken)
        if (name, axis) not in self._series:
            xs, is_there = self._columns[AXES[axis]], ~np.isnan(values)
            pair = (xs, values) if is_there.all() else (xs[is_there], values[is_there])
            self._series[name, axis] = Series.of(*pair)
        return self._series[name, axis]

    def converted(self, x: float, axis: str, to: str) -> float:
        return float(self._converted(np.array([x], np.float64), axis, to)[0])

    def line_of(self, step: float) -> tuple[Path, int] | None:
        """The log, and the offset there, of the nearest step that was logged."""
        steps = self._columns.get(STEP, np.empty(0))
        if (at := Series(steps, steps, steps[:0]).nearest(step)) is None:
            return None
        segments, offsets = self._columns[SEGMENT][at:], self._columns[OFFSET][at:]
        if (np.diff(offsets[segments == segments[0]]) < 0).any():
            return None  # it is of an attempt that wrote another file
        return self._logs[int(segments[0])], int(offsets[0])

    def _converted(self, xs: Floats, axis: str, to: str) -> Floats:
        if axis == to:
            return xs
        return np.interp(xs, self._columns[AXES[axis]], self._columns[AXES[to]])

    def _add_axes(self, length: int | None) -> None:
        """Time is what the steps took, without waits, so that runs can be compared by it."""
        steps = self._columns[STEP]
        strides = np.diff(steps, prepend=0)

        def field(name: str) -> Floats | None:
            values = self._columns.get(_FIELD + name, steps[:0])
            known = np.flatnonzero(np.isfinite(values) & (values > 0))
            if len(known) in (0, len(values)):
                return values if len(known) else None
            return np.interp(steps, steps[known], values[known])

        if (seconds := field("step_s")) is not None:
            spent = seconds * strides
            if len(steps) > 1 and strides[0] > strides[1]:  # a resumed run's first step is slow
                spent[0] = np.median(seconds[:100]) * strides[0]
            self._columns[TIME] = np.cumsum(spent)
        tokens = field("consumed_tokens")
        if tokens is None and length and (samples := field("consumed_samples")) is not None:
            tokens = samples * length
        if tokens is not None and tokens[0] < tokens[-1]:
            self._columns[TOKENS] = np.maximum.accumulate(tokens)


class HistoryReader:
    """Follows a job, and those that it continues."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._scans: list[LogScan] = []
        self._histories: dict[type, History] = defaultdict(History)  # by format
        self._done = 0  # segments
        self._last: tuple[list[int], Steps] | None = None
        self.share = 0.0  # of the current log, that has been read

    def read(self, seconds: float) -> Steps | None:
        """None while there is more to read."""
        deadline, job = time.monotonic() + seconds, lookup.refreshed(self._job)
        if not self._scans or self._scans[-1].path != job.log:
            self._start(job)
        for scan in self._scans[self._done :]:
            is_own = scan is self._scans[-1]
            is_finished = not (is_own and (job.is_live or job.is_only_a_log))
            with suppress(UserError):  # whoever shows the log says why it cannot be read
                while scan.advance(finished=is_finished, limit=_PIECE):
                    if time.monotonic() > deadline:
                        self.share = scan.share
                        return None
            self._done += not is_own
        offsets = [scan.offset for scan in self._scans]
        if self._last is None or self._last[0] != offsets:
            self._last = offsets, self._steps()
        return self._last[1]

    def _start(self, job: Job) -> None:
        self._done, self._last = 0, None
        self._histories.clear()
        self._scans = [
            LogScan(
                source.log,
                self._watching(source.parser(), number),
                remember=False,
                earlier=run_files.before(source.log, source.others),
            )
            for number, source in enumerate(map(outputs.of_job, lookup.segments(job)))
        ]

    def _watching(self, factory: ParserFactory, segment: int) -> ParserFactory:
        def make(*, keep_rows: bool) -> LogParser:
            parser = factory(keep_rows=keep_rows)
            for part in getattr(parser, "parts", [parser]):
                if isinstance(part, StepParser):
                    part.on_steps = partial(self._take, type(part), segment)
            if segment == 0:  # a log that was written anew starts over
                self._histories.clear()
            return parser

        return make

    def _take(self, kind: type, segment: int, offset: int, table: StepTable) -> None:
        columns = {
            STEP: table.iterations,
            OFFSET: (table.starts + offset).astype(np.float64),
            SEGMENT: np.full(len(table.starts), float(segment)),
        }
        fields = {_FIELD + n: table.column(n) for n in table.names if n not in _NOT_NUMBERS}
        for name, (values, is_there) in (table.plotted | fields).items():
            if is_there.any():
                columns[name] = np.where(
                    is_there, np.where(np.isnan(values), np.inf, values), np.nan
                )
        self._histories[kind].extend(columns)

    def _steps(self) -> Steps:
        trainers = (registry.trainer_of(scan.parser) for scan in reversed(self._scans))
        trainer = next((each for each in trainers if each and each.steps_seen), None)
        columns = self._histories[type(trainer)].columns()
        return Steps(
            columns, [scan.path for scan in self._scans], trainer.seq_length if trainer else None
        )
