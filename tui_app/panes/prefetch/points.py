"""A sweep's points, as a table and as plots."""

from collections.abc import Sequence

from rich.text import Text

from engines.logs.metrics.curve import Curve
from profiles.kinds.prefetch.monitoring import Point
from tui_app import wording
from tui_app.panes.prefetch.summary import cell, milliseconds, of_mode, percent
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.figures import STATES, Figures
from tui_app.widgets.text import one_line

_HEADINGS = (" Point", "Step ms", "On demand", "Stall ms", "Hits", "Wasted")


class PointTable(Figures):
    def present(self, points: Sequence[Point]) -> None:
        self.border_title = "Points · enter shows the timeline"
        self.show_figures(_HEADINGS, {str(n): _cells(point) for n, point in enumerate(points)})


def _cells(point: Point) -> list[Text]:
    ahead, demand = of_mode(point.rows, "prefetch"), of_mode(point.rows, "demand")
    name = one_line(point.label or (point.trace.name if point.trace else ""))
    if point.state in STATES:
        return [name, Text(*STATES[point.state]), *[Text()] * (len(_HEADINGS) - 2)]
    figures = [
        cell(ahead, "step_s", milliseconds),
        cell(demand, "step_s", milliseconds),
        cell(ahead, "stall_s", milliseconds),
        cell(ahead, "hit_rate", percent),
        cell(ahead, "bytes_wasted", wording.size),
    ]
    return [name, *map(Text, figures)]


def charts(points: Sequence[Point]) -> dict[str, SweepChart]:
    pairs = [[word.partition("=") for word in point.label.split()] for point in points]
    settings = ["/".join(value for _, _, value in each) or "?" for each in pairs]
    swept = "/".join(name for name, _, _ in pairs[0]) or "run"
    made = {}
    for name, key in (("Stall", "stall_s"), ("Step", "step_s")):
        chart = SweepChart(name, f"{name} ms by {swept}", settings=settings)
        for number, point in enumerate(points):
            for row in point.rows:
                chart.curves.setdefault(row["mode"], Curve()).add(number, row[key] * 1e3)
        if ahead := chart.curves.get("prefetch"):
            chart.best = min(ahead.points, key=lambda point: point[1])
            chart.note, made[chart.name] = settings[int(chart.best[0])], chart
    return made
