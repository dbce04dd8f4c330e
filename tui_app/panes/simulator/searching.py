"""The dialog that searches for layouts, and applies the one that is chosen."""

import asyncio
from collections.abc import Callable

from rich.text import Text
from textual.app import ComposeResult

from engines.errors import UserError
from engines.simulator.features import Constraints
from engines.simulator.search import UNCONSTRAINED, Outcome
from engines.simulator.space import Layout
from profiles.estimating.cases import Case
from tui_app import forecast_words as words
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Dialog
from tui_app.widgets.keys import key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal

_FOLDED = ("Step", "With", "Recompute")  # on a narrow screen, into the lines below
_NARROW = 110
_BAR = 30
_REDRAW_S = 0.1


class _Cancelled(Exception):
    pass


class Search(Dialog):
    DEFAULT_CSS = "Search > Vertical { width: 130; } Search #detail { height: auto; }"
    BINDINGS = [key("enter", "accept", "apply")]

    def __init__(
        self,
        case: Case,
        gpus: int,
        apply: Callable[[Layout], object],
        constraints: Constraints = UNCONSTRAINED,
    ) -> None:
        super().__init__(f"Layouts on {gpus} x {case.scenario.gpu.name}")
        self._case, self._gpus, self._apply = case, gpus, apply
        self._constraints = constraints
        self._status, self._detail = Paragraph(), Paragraph(id="detail")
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
            return self._case.search(self._gpus, self._progress, self._constraints)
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
            batch = outcome.best[0].estimate.run.global_batch
            self._status.update(f"The fastest that fit, with a global batch of {batch}:")
            self._outcome = outcome
            self._show(words.layout_table(outcome))
        else:
            self._outcome = outcome
            more = " enter searches those." * bool(outcome.enough_gpus)
            self._status.update(literal(words.no_fit(outcome) + more))

    def _show(self, table: list[list[str]]) -> None:
        folded = _FOLDED if self.app.size.width < _NARROW else ()
        columns = [column for column in zip(*table, strict=True) if column[0] not in folded]
        columns = [each for each in columns if not (folded and {*each[1:]} == {"1"})]
        widths: list[int | None] = [*(max(map(len, column)) for column in columns[:-1]), None]
        headings, *rows = zip(*columns, strict=True)
        cells = {str(number): tuple(map(Text, row)) for number, row in enumerate(rows)}
        self._table.show([*zip(headings, widths, strict=True)], cells)

    def _describe(self) -> None:
        if self._outcome and self._outcome.best:
            found = self._outcome.best[self._table.cursor].estimate
            run = found.run
            stages = f", in {len(run.layout_stages)} uneven stages" if run.layout_stages else ""
            lines = [
                f"{words.layout(run)}; {words.features(run)}",
                words.step(found),
                f"Layers, by PP rank: {words.layers_by_rank(run)}{stages}",
                f"Recompute: {words.recompute(run)}",
            ]
            self._detail.update(Text("\n".join(lines), "dim"))

    async def action_accept(self) -> None:
        outcome = self._outcome
        if outcome and outcome.best:
            await self.finish(lambda: self._apply(outcome.best[self._table.cursor]))
        elif outcome and (more := outcome.enough_gpus):
            await self.finish(lambda: Search(self._case, more, self._apply, self._constraints))
