"""A series of any length in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

Point = tuple[float, float]
_CAPACITY = 2048
_Y = itemgetter(1)


@dataclass
class Curve:
    """Keeps every point of a short series, and the extremes of each stretch of a long one."""

    points: list[Point] = field(default_factory=list)

    def add(self, x: float, y: float) -> None:
        self.extend([(x, y)])

    def extend(self, rising: Sequence[Point]) -> None:
        # A restarted run goes over old steps again, and the new values are the ones that count.
        while self.points and self.points[-1][0] >= rising[0][0]:
            self.points.pop()
        self.points += rising
        if len(self.points) > _CAPACITY:
            self.points = thin(self.points, _CAPACITY // 8)


def thin(points: Sequence[Point], columns: int) -> list[Point]:
    """Both ends, and for each column its lowest, highest and first non-finite point."""
    if len(points) <= 2 * columns:
        return list(points)
    first, last = points[0], points[-1]
    width = (last[0] - first[0]) / columns
    by_column: dict[int, list[Point]] = defaultdict(list)
    for point in points[1:-1]:
        by_column[int((point[0] - first[0]) / width)].append(point)
    kept = [first]
    for column in by_column.values():
        finite, broken = column, []
        if not math.isfinite(sum(map(_Y, column))):
            finite = [point for point in column if math.isfinite(point[1])]
            broken = [point for point in column if not math.isfinite(point[1])]
        finite.sort(key=_Y)
        kept += sorted({*finite[:1], *finite[-1:], *broken[:1]})
    return [*kept, last]
