"""A series of any length in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
_CAPACITY = 2048


@dataclass
class Curve:
    """Keeps every point of a short series, and the extremes of each stretch of a long one."""

    points: list[Point] = field(default_factory=list)

    def add(self, x: float, y: float) -> None:
        # A restarted run goes over old steps again, and the new values are the ones that count.
        while self.points and self.points[-1][0] >= x:
            self.points.pop()
        self.points.append((x, y))
        if len(self.points) > _CAPACITY:
            self.points = thin(self.points, _CAPACITY // 8)


def thin(points: Sequence[Point], columns: int) -> list[Point]:
    """Both ends, and for each column its lowest, highest and first non-finite point."""
    if len(points) <= 2 * columns:
        return list(points)
    first, last = points[0], points[-1]
    width = (last[0] - first[0]) / columns
    by_column: dict[int, list[Point]] = {}
    for point in points[1:-1]:
        by_column.setdefault(int((point[0] - first[0]) / width), []).append(point)
    kept = [first]
    for column in by_column.values():
        finite = sorted((p for p in column if math.isfinite(p[1])), key=lambda point: point[1])
        broken = [point for point in column if not math.isfinite(point[1])]
        kept += sorted({*finite[:1], *finite[-1:], *broken[:1]})
    return [*kept, last]
