"""What a plot can be given beyond a plain chart. `plot.py` draws them, and is slow to import."""

from dataclasses import dataclass, field
from string import ascii_letters
from typing import TYPE_CHECKING, NamedTuple

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Point

if TYPE_CHECKING:
    from engines.logs.metrics.history import Series

# Of a terminal's 256, and neither light nor dark, so that they suit both themes.
COLOURS = CYAN, ORANGE, PURPLE, GREEN, BLUE, RED, OLIVE, *_ = (
    *("#00afd7", "#d78700", "#d75fd7", "#00af00", "#5f5fff", "#ff0000"),
    *("#878700", "#d75f87", "#00875f", "#af5f00", "#8787af", "#808080"),
)


class Look(NamedTuple):
    """Each curve has a marker of its own, so that colour is not the only signal."""

    colour: str
    marker: str


LOOKS = [*map(Look, COLOURS, "─●◆▲■○◇△□▼◀▶")]


def look_of_run(number: int) -> Look:
    """A letter, which is easier to find in a table than a shape is."""
    return Look(COLOURS[number % len(COLOURS)], ascii_letters.swapcase()[number % 52])


@dataclass
class SweepChart(Chart):
    """A value for each of a few settings. A point's x is the index of its setting."""

    settings: list[str] = field(default_factory=list)
    best: Point | None = None
    note: str = ""  # says what the best point is


@dataclass(frozen=True)
class View:
    """How all the plots of a board look at a run. Places are in the units of `axis`."""

    axis: str = "step"
    window: tuple[float, float] | None = None  # None is the whole run, as it grows
    cursor: float | None = None
    smoothing: int = 1  # logged steps in a mean
    is_log: bool = False
    fits_all: bool = False  # the scale takes in the outliers too


class Mark(NamedTuple):
    x: float
    look: Look
    meaning: str


@dataclass
class RunChart(Chart):
    view: View = field(default_factory=View)
    extent: tuple[float, float] = (0, 1)  # of the window, or of all the board's charts
    series: dict[str, "Series"] = field(default_factory=dict)  # as exact as they are known
    marks: list[Mark] = field(default_factory=list)
    looks: dict[str, Look] = field(default_factory=dict)  # where a table beside it is the legend

    def is_smoothed(self, label: str) -> bool:
        """Not a curve of far fewer points than the one beside it, as validation's is."""
        counts = {name: len(series.xs) for name, series in self.series.items()}
        is_sparse = not self.looks and 4 * counts[label] < max(counts.values())
        return 1 < self.view.smoothing < counts[label] and not is_sparse
