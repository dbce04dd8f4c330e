"""A sweep's throughput against its batch sizes."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from engines.vllm.results import Result
from profiles.estimating.serving.load_tests import LoadSummary
from tui_app.panes.jobs.board import Board
from tui_app.panes.vllm.points import RATE_NAMES, lengths, rate_text
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.text import one_line


class Plots(Board):
    """Each plot is named after its model, so the frame says what they show."""

    rate = ""

    @property
    def is_at_the_start(self) -> bool:
        return self._page_number(self._pages()) == 0

    async def _arrange(self) -> None:
        await super()._arrange()
        if any(isinstance(self._contents.get(name), SweepChart) for name in self._widgets):
            self.border_title = Text(f"{RATE_NAMES[self.rate]} by batch size")


def by_model(results: Sequence[Result], rate: str) -> dict[str, SweepChart]:
    """With a curve for each pair of lengths."""
    names = Counter(name for name, _ in {result.place[:2] for result in results})
    groups: dict[str, list[tuple[str, Result]]] = {}
    for result in results:
        name = (result.model or "Results") + f" TP{result.tp}" * (names[result.model] > 1)
        groups.setdefault(name, []).append((lengths(result), result))
    return against_batch(groups, rate)


def of_load(load: LoadSummary) -> dict[str, Chart]:
    """For each pair of lengths, the two latencies against output tokens a second."""
    groups: dict[str, list[Result]] = {}
    for result in load.measured:
        groups.setdefault(lengths(result), []).append(result)
    charts = []
    for label, group in groups.items():
        for name in ("tpot", "ttft"):
            title = f"{name.upper()} {label}" if len(groups) > 1 else name.upper()
            curves = _latency_curves(load, group, name)
            charts.append(Chart(title, f"{title} ms by tok/s", curves))
    return {chart.name: chart for chart in charts if chart.curves}


def _latency_curves(load: LoadSummary, group: list[Result], name: str) -> dict[str, Curve]:
    def measured(results: list[Result], statistic: str) -> list[tuple[float, float]]:
        pairs = ((each.output_tokens_per_s, each.latency(statistic, name)) for each in results)
        return [(x, y) for x, y in pairs if x is not None and y is not None]

    points = {statistic: measured(group, statistic) for statistic in ("p50", "p90", "p99")}
    estimates = filter(None, (load.estimates.get(result.place) for result in group))
    points["estimate"] = [
        (each.output_tokens_per_s, 1000 * (each.ttft_s if name == "ttft" else each.tpot_s))
        for each in estimates
    ]
    if load.has_limits and (best := load.best.get(group[0].place[3:])):
        points = {"★": measured([best], load.statistic), **points}  # the first is drawn on top
    return {label: Curve(each) for label, each in points.items() if each}


def against_batch(groups: dict[str, list[tuple[str, Result]]], rate: str) -> dict[str, SweepChart]:
    """A chart for each group that has the rate, with a curve for each label in the group."""
    charts = (_chart(one_line(name).plain, group, rate) for name, group in groups.items())
    return {chart.name: chart for chart in charts if chart.curves}


def _chart(name: str, labelled: list[tuple[str, Result]], rate: str) -> SweepChart:
    batches = sorted({result.batch or 0 for _, result in labelled})
    chart = SweepChart(name, name, settings=[str(batch or "?") for batch in batches])
    places = {batch: place for place, batch in enumerate(batches)}
    for label, result in sorted(labelled, key=lambda each: each[1].batch or 0):
        if (value := result.rate(rate)) is not None:
            chart.curves.setdefault(label, Curve()).add(places[result.batch or 0], value)
    if points := [point for curve in chart.curves.values() for point in curve.points]:
        chart.best = max(points, key=lambda point: point[1])
        chart.note = f"{rate_text(chart.best[1])} at {chart.settings[int(chart.best[0])]}"
    return chart
