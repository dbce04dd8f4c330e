"""A sweep's points, as a table to sort."""

from rich.text import Text

from engines.vllm import results
from engines.vllm.results import RATES, Result
from tui_app.widgets.figures import STATES, Figures
from tui_app.widgets.text import one_line

RATE_NAMES = dict(zip(RATES, ("Requests/s", "Total tokens/s", "Output tokens/s"), strict=True))
_COLUMNS = {"model": " Model", "tp": "TP", "batch": "Batch", "lengths": "In+out"}
_COLUMNS |= dict(zip(RATES, ("Req/s", "Total tok/s", "Output tok/s"), strict=True))
_ORDERS = (None, *reversed(RATES), "batch", "lengths", "tp", "model")


def lengths(result: Result) -> str:
    return f"{result.prompt or '?'}+{result.completion or '?'}" if any(result.place[3:]) else ""


def rate_text(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:,.0f}" if rate >= 1000 else f"{rate:.4g}"


def place_cells(result: Result) -> list[str]:
    return [result.model or "", str(result.tp or ""), str(result.batch or ""), lengths(result)]


class PointTable(Figures):
    def __init__(self) -> None:
        super().__init__()
        self.border_title = "Points"
        self._results: list[Result] = []
        self._order: str | None = None  # as they were run
        self._is_reversed = False

    @property
    def result(self) -> Result | None:
        number = int(self.current or 0)
        return self._results[number] if number < len(self._results) else None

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
            running = (number for number, each in enumerate(found) if each.state == "running")
            if self._order is None and not self.has_focus:
                self.select(str(next(running, "")))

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
        self.show_figures(headings, rows)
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
    return [one_line(cell, style) for cell in (("★" if is_best else " ") + name, *others)]
