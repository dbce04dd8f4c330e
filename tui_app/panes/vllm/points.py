"""A sweep's points, as a table to sort and as charts."""

from collections.abc import Sequence

from rich.text import Text

from engines.logs.curve import Curve
from engines.vllm import results
from engines.vllm.results import RATES, Result
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.table import Table
from tui_app.widgets.text import one_line

RATE_NAMES = dict(zip(RATES, ("Requests/s", "Total tokens/s", "Output tokens/s"), strict=True))
STATES = {
    "running": ("▶ running", "cyan"),
    "waiting": ("", "dim"),
    "failed": ("✗ failed", "red"),
    "missing": ("? no result", "magenta"),
    "stopped": ("■ stopped", "yellow"),
}
_COLUMNS = {"model": "Model", "tp": "TP", "batch": "Batch", "lengths": "In+out"}
_COLUMNS |= dict(zip(RATES, ("Req/s", "Total tok/s", "Output tok/s"), strict=True))
_ORDERS = (None, *reversed(RATES), "batch", "lengths", "tp", "model")


def lengths(result: Result) -> str:
    return f"{result.prompt or '?'}+{result.completion or '?'}" if any(result.place[3:]) else ""


def rate_text(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:,.0f}" if rate >= 1000 else f"{rate:.4g}"


def place_cells(result: Result) -> list[str]:
    return [result.model or "", str(result.tp or ""), str(result.batch or ""), lengths(result)]


def fitted(table: Table, headings: Sequence[str], rows: dict[str, list[Text]]) -> None:
    """Shows the first column in the room that the others leave, and those to the right."""
    widths = [max(map(len, column)) for column in zip(headings, *rows.values(), strict=True)]
    for cells in rows.values():
        for cell, width in zip(cells[1:], widths[1:], strict=True):
            cell.align("right", width)
    columns = [
        (heading.rjust(width), width) for heading, width in zip(headings, widths, strict=True)
    ]
    table.show([(headings[0], None), *columns[1:]], {k: tuple(cells) for k, cells in rows.items()})


class PointTable(Table):
    def __init__(self) -> None:
        super().__init__(header=True, classes="panel")
        self.border_title = "Points"
        self._results: list[Result] = []
        self._order: str | None = None  # as they were run
        self._is_reversed = False

    @property
    def result(self) -> Result | None:
        return None if self.current is None else self._results[int(self.current)]

    @property
    def rate(self) -> str:
        """The one by which a point is best."""
        if self._order and self._order in RATES:
            return self._order
        return results.main_rate(self._results)

    def present(self, found: list[Result]) -> None:
        if found != self._results:
            self._results = found
            self._redraw()

    def sort_by_next(self, direction: int) -> None:
        self._order = _ORDERS[(_ORDERS.index(self._order) + direction) % len(_ORDERS)]
        self._is_reversed = False
        self._redraw()
        self.action_top()

    def reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self._redraw()
        self.action_top()

    def _redraw(self) -> None:
        best = results.best(self._results, self.rate)
        arrow = "▼" if (self._order in RATES) != self._is_reversed else "▲"
        headings = [arrow * (name == self._order) + text for name, text in _COLUMNS.items()]
        rows = {
            str(number): _cells(result, is_best=best.get(result.place[:2]) is result)
            for number, result in self._sorted()
        }
        fitted(self, headings, rows)
        self.border_subtitle = f"★ most {RATE_NAMES[self.rate].lower()} · > sort"

    def _sorted(self) -> list[tuple[int, Result]]:
        """Those without a value come last either way."""
        rows, order = [*enumerate(self._results)], self._order
        if order is None:
            return rows[::-1] if self._is_reversed else rows
        names = ("prompt", "completion") if order == "lengths" else (order,)
        values = [[getattr(result, name) for name in names] for result in self._results]
        known = [row for row in rows if None not in values[row[0]]]
        known.sort(key=lambda row: values[row[0]], reverse=(order in RATES) != self._is_reversed)
        return known + [row for row in rows if None in values[row[0]]]


def _cells(result: Result, *, is_best: bool) -> list[Text]:
    word, style = STATES.get(result.state, ("", "bold" if is_best else ""))
    rates = [rate_text(result.rate(rate)) for rate in RATES]
    name, *others = [
        *place_cells(result),
        *(rates if result.state == "succeeded" else ["", "", word]),
    ]
    return [one_line(cell, style) for cell in ("★" * is_best + name, *others)]


def by_model(found: Sequence[Result], rate: str) -> dict[str, SweepChart]:
    """Against batch size, with a curve for each pair of lengths."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in found:
        groups.setdefault(result.place[:2], []).append(result)
    names = [name for name, _ in groups]
    charts = {}
    for (name, tp), group in groups.items():
        title = f"{name or 'Results'}" + f" TP{tp}" * (names.count(name) > 1)
        if chart := against_batch(title, [(lengths(r), r) for r in group], rate):
            charts[one_line(title).plain] = chart
    return charts


def against_batch(
    name: str, labelled: Sequence[tuple[str, Result]], rate: str
) -> SweepChart | None:
    batches = sorted({result.batch or 0 for _, result in labelled})
    measured = [(label, r) for label, r in labelled if r.rate(rate) is not None]
    if not measured:
        return None
    curves = {label: Curve() for label, _ in measured}
    for label, result in sorted(measured, key=lambda each: each[1].batch or 0):
        curves[label].add(batches.index(result.batch or 0), result.rate(rate) or 0)
    x, y = max((point for curve in curves.values() for point in curve.points), key=lambda p: p[1])
    settings = [str(batch or "?") for batch in batches]
    title, note = f"{RATE_NAMES[rate]} by batch", f"{rate_text(y)} at {settings[int(x)]}"
    return SweepChart(name, title, curves, settings, (x, y), note)
