"""The iteration lines of a block of log, as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.metrics.curve import Point
from engines.logs.parser import Row

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Numbers = NDArray[np.float64] | Integers


@dataclass(frozen=True)
class Alike:
    """Iteration lines that have the same fields."""

    starts: Integers
    columns: dict[str, Numbers | None]  # as in a row of the parser


class StepTable:
    def __init__(self, alike: list[Alike], singles: list[tuple[int, Row]]) -> None:
        """Each of `singles` is where its line starts, and its row."""
        self._alike, self._singles = alike, singles
        starts = np.concatenate(
            [*(lines.starts for lines in alike), np.array([at for at, _ in singles], np.int64)]
        )
        self._order = np.argsort(starts, kind="stable")
        self.starts: Integers = starts[self._order]
        self.iterations = self.column("iteration")[0]
        self.plotted: dict[str, tuple[Floats, Flags]] = {}  # as `column` gives them, by curve

    @property
    def names(self) -> list[str]:
        names = [name for lines in self._alike for name in lines.columns]
        return list(dict.fromkeys(names + [name for _, row in self._singles for name in row]))

    def column(self, name: str) -> tuple[Floats, Flags]:
        """The values, which are 0 where a line has none, and which lines have one."""
        values, is_there = np.zeros(len(self.starts)), np.zeros(len(self.starts), np.bool_)
        done = 0
        for lines in self._alike:
            stop = done + len(lines.starts)
            if (column := lines.columns.get(name)) is not None:
                values[done:stop], is_there[done:stop] = column, True
            done = stop
        for at, (_, row) in enumerate(self._singles, done):
            if (value := row.get(name)) is not None:
                values[at], is_there[at] = value, True
        return values[self._order], is_there[self._order]

    def losses(self) -> tuple[Floats, Flags]:
        """Megatron leaves the loss out of a step that gave NaN."""
        values, is_there = self.column("loss")
        if is_there.all():
            return values, is_there
        is_skipped = self.column("skipped_iterations")[0] > 0  # by the loss scaler, which is normal
        has_no_gradient = np.isnan(self.column("grad_norm")[0]) & ~is_skipped
        is_nan = ~is_there & ((self.column("nan_iterations")[0] > 0) | has_no_gradient)
        return np.where(is_nan, np.nan, values), is_there | is_nan

    def step_times(self) -> tuple[Floats, Flags]:
        """These are 1 where a line has none, so that they can be divided by."""
        values, _ = self.column("step_s")
        is_there = (values > 1e-9) & np.isfinite(values)
        return np.where(is_there, values, 1.0), is_there

    def turns(self, before: list[int]) -> list[int]:
        """The steps at which the run went back. `before` holds the last of the block before."""
        steps = np.concatenate([before, self.iterations])
        return [*map(int, steps[1:][steps[1:] < steps[:-1]])]

    def health(self, losses: Floats, is_there: Flags) -> StepOffsets:
        is_finite = np.isfinite(losses)
        is_good = is_finite & (is_there | self.column("reward")[1])
        good = self.starts[is_good].data  # few of them are ever looked at
        broken = self.starts[~is_finite & (self.starts > (good[-1] if good else -1))]
        return StepOffsets(good, int(broken[0]) if len(broken) else None)

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for lines in self._alike:
            absent = [None] * len(lines.starts)
            columns = [absent if c is None else c.tolist() for c in lines.columns.values()]
            rows += [
                dict(zip(lines.columns, row, strict=True)) for row in zip(*columns, strict=True)
            ]
        rows += [row for _, row in self._singles]
        return [rows[at] for at in self._order.tolist()]

    def outline(self, values: Floats, is_there: Flags, width: int) -> Iterator[list[Point]]:
        """Both ends, and of every `width` points the lowest, highest and first non-finite.

        They come as runs of rising steps.
        """
        xs, ys = self.iterations[is_there], values[is_there]
        # A restart repeats steps, and a curve has to see each turn to drop what it replaces.
        turns = [0, *(np.flatnonzero(xs[1:] <= xs[:-1]) + 1).tolist(), len(xs)]
        for start, stop in pairwise(turns):
            is_short = width < 4 or stop - start < 8
            kept = slice(start, stop) if is_short else start + _extremes(ys[start:stop], width)
            yield [*zip(xs[kept].tolist(), ys[kept].tolist(), strict=True)]


def _extremes(values: Floats, width: int) -> Integers:
    count, width = len(values), min(width, len(values))
    grid = np.concatenate([values, np.full(-count % width, values[-1])]).reshape(-1, width)
    is_finite = np.isfinite(grid)
    if is_finite.all():
        picks = [grid.argmin(axis=1), grid.argmax(axis=1)]
    else:
        lowest = np.where(is_finite, grid, np.inf).argmin(axis=1)
        highest = np.where(is_finite, grid, -np.inf).argmax(axis=1)
        picks = [lowest, highest, is_finite.argmin(axis=1)]
    places = np.array(picks) + np.arange(0, count, width)
    return np.array(sorted({0, count - 1, *places.ravel().tolist()}))
