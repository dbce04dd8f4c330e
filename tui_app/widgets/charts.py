"""Charts other than a value over time. `plot.py` draws them, and is slow to import."""

from dataclasses import dataclass, field

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point


@dataclass
class SweepChart(Chart):
    """A value for each of a few settings. A point's x is the index of its setting."""

    settings: list[str] = field(default_factory=list)
    best: Point | None = None
    note: str = ""  # says what the best point is
