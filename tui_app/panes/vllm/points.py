"""A sweep's points, as a table to sort."""

from typing import Any

from rich.text import Text

from engines.vllm import results
from engines.vllm.results import RATES, Result
from profiles.estimating.serving.load_tests import LoadSummary
from tui_app.widgets.figures import STATES, Figures
from tui_app.widgets.text import one_line

RATE_NAMES = dict(zip(RATES, ("Requests/s", "Total tokens/s", "Output tokens/s"), strict=True))
_COLUMNS = {"model": " Model", "tp": "TP", "batch": "Batch", "lengths": "In+out"}
_COLUMNS |= dict(zip(RATES, ("Req/s", "Total tok/s", "Output tok/s"), strict=True))
_ORDERS = (None, *reversed(RATES), "batch", "lengths", "tp", "model")
_LATENCIES = ("ttft", "tpot")
_LOAD_ORDERS = (None, RATES[2], *_LATENCIES, "batch", "lengths")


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
        self._load: LoadSummary | None = None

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

    @property
    def _orders(self) -> tuple[str | None, ...]:
        return _LOAD_ORDERS if self._load else _ORDERS

    def present(self, found: list[Result], load: LoadSummary | None = None) -> None:
        if (found, load) != (self._results, self._load):
            self._results, self._load = found, load
            self._order = self._order if self._order in self._orders else None
            self._redraw()
            running = (number for number, each in enumerate(found) if each.state == "running")
            if self._order is None and not self.has_focus:
                self.select(str(next(running, "")))

    def sort_by_next(self, direction: int) -> None:
        self._order = self._orders[
            (self._orders.index(self._order) + direction) % len(self._orders)
        ]
        self._is_reversed = False
        self._redraw()
        self.action_top()

    def reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self._redraw()
        self.action_top()

    def _redraw(self) -> None:
        best, columns = [*results.best(self._results, self.rate).values()], _COLUMNS
        self.border_subtitle = f"★ most {RATE_NAMES[self.rate].lower()} · > sort"
        if load := self._load:
            best, columns = [*load.best.values()], {n: _COLUMNS[n] for n in [*_COLUMNS][:4]}
            columns |= {name: f"{name.upper()} {load.statistic}" for name in _LATENCIES}
            columns |= {"batch": "Users", RATES[2]: _COLUMNS[RATES[2]]}
            self.border_subtitle = f"ms · ★ most load{' within the limits' * load.has_limits}"
        arrow = "▼" if (self._order in RATES) != self._is_reversed else "▲"
        headings = [arrow * (name == self._order) + text for name, text in columns.items()]
        rows = {
            str(number): _cells(
                result,
                [self._figure(result, name) for name in [*columns][4:]],
                is_best=any(each is result for each in best),
            )
            for number, result in self._sorted()
        }
        self.show_figures(headings, rows)

    def _figure(self, result: Result, name: str) -> Any:
        if self._load and name in _LATENCIES:
            return result.latency(self._load.statistic, name)
        return getattr(result, name)

    def _sorted(self) -> list[tuple[int, Result]]:
        """Those without a value come last either way."""
        rows, order = [*enumerate(self._results)], self._order
        if order is None:
            return rows[::-1] if self._is_reversed else rows
        names = ("prompt", "completion") if order == "lengths" else (order,)
        values = [[self._figure(result, name) for name in names] for result in self._results]
        known = [row for row in rows if None not in values[row[0]]]
        known.sort(key=lambda row: values[row[0]], reverse=(order in RATES) != self._is_reversed)
        return known + [row for row in rows if None in values[row[0]]]


def _cells(result: Result, figures: list[float | None], *, is_best: bool) -> list[Text]:
    word, style = STATES.get(result.state, ("", "bold" if is_best else ""))
    rates = [*map(rate_text, figures)]
    name, *others = [
        *place_cells(result),
        *(rates if result.state == "succeeded" else ["", "", word]),
    ]
    return [one_line(cell, style) for cell in (("★" if is_best else " ") + name, *others)]
