"""Every step of a run, for a close look. Importing this loads numpy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from engines.logs.metrics.curve import Point

Floats = NDArray[np.float64]
STEP, TOKENS, TIME, OFFSET, SEGMENT = "\0step", "\0tokens", "\0time", "\0offset", "\0segment"
_LARGEST = 1e30  # beyond this an axis's arithmetic overflows; such a value has diverged anyway
_MOST_COLUMNS = 96
_DENSE, _IN_A_COLUMN = 6, 256  # points: from which a column is a band; that give its median
_SAMPLE, _NEVER_THINNED = 2048, 256


@dataclass(frozen=True, eq=False)
class Series:
    """Finite values in the order of their x, and where there were others."""

    xs: Floats
    ys: Floats
    broken: Floats
    is_whole: bool = True  # and not thinned to its extremes

    @classmethod
    def of(cls, xs: Floats, ys: Floats) -> "Series":
        is_fine = np.abs(ys) < _LARGEST
        if is_fine.all():
            return cls(xs, ys, xs[:0])
        return cls(xs[is_fine], ys[is_fine], xs[~is_fine])

    @classmethod
    def of_points(cls, points: Sequence[Point]) -> "Series":
        xs, ys = np.array(points, np.float64).reshape(-1, 2).T.copy()
        strides = np.diff(xs)
        is_even = len(xs) < _NEVER_THINNED or np.mean(strides == np.median(strides)) > 0.99
        return replace(cls.of(xs, ys), is_whole=bool(is_even))

    @property
    def ends(self) -> list[float]:
        return [float(xs[end]) for xs in (self.xs, self.broken) if len(xs) for end in (0, -1)]

    def between(self, first: float, last: float) -> "Series":
        own, broken = (
            slice(xs.searchsorted(first), xs.searchsorted(last, "right"))
            for xs in (self.xs, self.broken)
        )
        return Series(self.xs[own], self.ys[own], self.broken[broken])

    def outline(self, first: float, last: float, columns: int) -> list[Point]:
        """Both ends, and for each column its lowest, highest and first non-finite point."""
        part, edges = self.between(first, last), np.linspace(first, last, columns + 1)[1:-1]
        count = len(part.xs)
        kept = {*range(count)} if count <= 2 * columns else {0, count - 1}
        for start, stop in pairwise([0, *part.xs.searchsorted(edges).tolist(), count]):
            if start < stop and count > 2 * columns:
                column = part.ys[start:stop]
                kept.update((start + int(column.argmin()), start + int(column.argmax())))
        points = [*zip(part.xs[[*kept]].tolist(), part.ys[[*kept]].tolist(), strict=True)]
        firsts = {0, *part.broken.searchsorted(edges).tolist()} - {len(part.broken)}
        return sorted(points + [(float(part.broken[at]), np.nan) for at in firsts])

    def band(self, first: float, last: float, columns: int) -> list[list[Point]]:
        """Each column's lowest, median and highest value. Nothing, where a line says it all."""
        part, edges = self.between(first, last), np.linspace(first, last, columns + 1)[1:-1]
        if len(part.xs) < _DENSE * columns or not self.is_whole:
            return []
        lines: list[list[Point]] = [[], [], []]
        bounds = pairwise([0, *part.xs.searchsorted(edges).tolist(), len(part.xs)])
        for number, (start, stop) in enumerate(bounds):
            if len(column := part.ys[start:stop]):
                x = first + (number + 0.25) * (last - first) / columns
                some = np.sort(column[:: len(column) // _IN_A_COLUMN | 1])
                values = column.min(), some[len(some) // 2], column.max()
                for line, value in zip(lines, values, strict=True):
                    line.append((x, float(value)))
        lows, middles, highs = np.array(lines)[:, :, 1]
        is_smooth = np.median(highs - lows) <= 2 * np.median(np.abs(np.diff(middles, prepend=0)))
        return [] if is_smooth else lines

    def smoothed(self, first: float, last: float, columns: int, count: int) -> list[Point]:
        places = self.xs.searchsorted(np.linspace(first, last, 2 * columns), "right") - 1
        shown = (at for at in np.unique(places).tolist() if at >= 0 and self.xs[at] >= first)
        return [(float(self.xs[at]), self.mean_around(at, count)) for at in shown]

    def mean_around(self, at: int, count: int) -> float:
        """Centred, so that it does not lag. At the start it narrows: the first values are wild."""
        reach = min(count // 2, at)
        return float(self.ys[at - reach : at + max(1, reach)].mean())

    def sample(self) -> Floats:
        return self.ys[:: len(self.ys) // _SAMPLE | 1]  # odd, as what recurs has round intervals

    def beyond(self, x: float, direction: int) -> Iterator[float]:
        """The next place with a finite value, and the next with any other."""
        for xs in (self.xs, self.broken):
            at = int(xs.searchsorted(x, "right")) if direction > 0 else int(xs.searchsorted(x)) - 1
            if 0 <= at < len(xs):
                yield float(xs[at])

    def nearest(self, x: float) -> int | None:
        after = int(self.xs.searchsorted(x))
        places = [at for at in (after - 1, after) if 0 <= at < len(self.xs)]
        return min(places, key=lambda at: abs(self.xs[at] - x), default=None)


class History:
    """Columns that grow. NaN stands for a value that a step lacks, and infinity for a NaN."""

    def __init__(self) -> None:
        self._columns: dict[str, Floats] = {}
        self._count = self._room = 0

    def extend(self, new: Mapping[str, Floats]) -> None:
        """Where a restart goes over steps again, the later values count."""
        steps = new[STEP]
        least_after = np.append(np.minimum.accumulate(steps[::-1])[-2::-1], np.inf)
        is_kept = steps < least_after
        start = int(self._columns[STEP][: self._count].searchsorted(steps.min())) if self else 0
        stop = start + int(is_kept.sum())
        for name in new:
            if name not in self._columns and len(self._columns) < _MOST_COLUMNS:
                self._columns[name] = np.full(self._room, np.nan)
        if stop > self._room or start < self._count:  # what was handed out must not change
            self._room = max(self._room, stop * 3 // 2)
            for name, old in self._columns.items():
                self._columns[name] = np.empty(self._room)
                self._columns[name][:start] = old[:start]
        for name, column in self._columns.items():
            column[start:stop] = new[name][is_kept] if name in new else np.nan
        self._count = stop

    def __len__(self) -> int:
        return self._count

    def columns(self) -> dict[str, Floats]:
        return {name: column[: self._count] for name, column in self._columns.items()}
