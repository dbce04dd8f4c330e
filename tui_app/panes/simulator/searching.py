"""The dialog that searches for layouts, and applies the one that is chosen."""

import asyncio
from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from engines.errors import UserError
from engines.simulator.search import Layout, Outcome
from profiles.estimating.cases import Case
from tui_app import forecast_words as words
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Dialog
from tui_app.widgets.keys import key
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal

_WIDTHS = (2, 2, 3, 3, 3, 3, 5, 7, 3, 5, None)
_BAR = 30
_REDRAW_S = 0.1


class _Cancelled(Exception):
    pass


class Search(Dialog):
    DEFAULT_CSS = "Search > Vertical { width: 110; } Search #detail { height: auto; }"
    BINDINGS = [key("enter", "accept", "apply")]

    def __init__(self, case: Case, gpus: int, apply: Callable[[Layout], object]) -> None:
        super().__init__(f"Layouts on {gpus} x {case.scenario.gpu.name}")
        self._case, self._gpus, self._apply = case, gpus, apply
        self._status, self._detail = Static(), Static(id="detail")
        self._table = Table(header=True)
        self._table.on_move = self._describe
        self._outcome: Outcome | None = None
        self._done, self._is_cancelled = 0.0, False

    def body(self) -> ComposeResult:
        yield from (self._status, self._table, self._detail)

    def on_mount(self) -> None:
        self.run_worker(self._search())

    def on_unmount(self) -> None:
        self._is_cancelled = True

    def _progress(self, done: float) -> None:
        if self._is_cancelled:
            raise _Cancelled
        self._done = done

    def _in_thread(self) -> Outcome | str:
        try:
            return self._case.search(self._gpus, self._progress)
        except (UserError, _Cancelled) as error:
            return str(error)

    async def _search(self) -> None:
        work = in_background(self._in_thread)
        while not work.done():
            filled = round(self._done * _BAR)
            self._status.update(f"Searching {'█' * filled}{'░' * (_BAR - filled)} {self._done:.0%}")
            await asyncio.wait([work], timeout=_REDRAW_S)
        outcome = work.result()
        if isinstance(outcome, str):
            self._status.display = False
            self.complain(self._case.profile.masker()(outcome))
        elif outcome.best:
            self._status.update("The fastest that fit, with the same model and global batch:")
            self._outcome = outcome
            rows = {
                str(number): tuple(map(Text, words.layout_cells(each.estimate)))
                for number, each in enumerate(outcome.best)
            }
            self._table.show([*zip(words.LAYOUT_HEADINGS, _WIDTHS, strict=True)], rows)
        else:
            self._outcome = outcome
            more = " enter searches those." * bool(outcome.enough_gpus)
            self._status.update(literal(words.no_fit(outcome) + more))

    def _describe(self) -> None:
        if self._outcome and self._outcome.best:
            run = self._outcome.best[self._table.cursor].estimate.run
            stages = run.pipeline_model_parallel_layout or "even"
            recompute = words.layout_cells(self._outcome.best[self._table.cursor].estimate)[-1]
            self._detail.update(Text(f"Stages: {stages}\nRecompute: {recompute}", "dim"))

    async def action_accept(self) -> None:
        outcome = self._outcome
        if outcome and outcome.best:
            await self.finish(lambda: self._apply(outcome.best[self._table.cursor]))
        elif outcome and (more := outcome.enough_gpus):
            await self.finish(lambda: Search(self._case, more, self._apply))
