"""Several jobs' curves on the same axes, beside what differs between their profiles."""

import asyncio
import importlib
from collections.abc import Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.screen import ModalScreen
from textual.widgets import Static

from engines.jobs.job import Job
from profiles.actions import comparison
from profiles.core.monitoring import JobMonitor
from tui_app.panes.jobs import questions
from tui_app.panes.jobs.board import Board
from tui_app.widgets.background import in_background
from tui_app.widgets.keys import Hints, Scroller, key
from tui_app.widgets.text import one_line

_POLL_S = 2


class Comparison(ModalScreen[None]):
    DEFAULT_CSS = """
    Comparison { background: $background; }
    Comparison Board, Comparison Scroller { border: round $foreground 30%; }
    Comparison Board:focus, Comparison Scroller:focus { border: heavy $primary; }
    Comparison Board { height: 1fr; }
    Comparison Scroller { height: auto; max-height: 40%; padding: 0 1; }
    """
    BINDINGS = [
        key("right_square_bracket", "turn(1)", "plots"),
        key("left_square_bracket", "turn(-1)", "plots", hint=False),
        key("E", "export", "export CSV"),
        key("escape,q", "dismiss", "back"),
    ]

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__()
        self._jobs = dict(zip(comparison.labels(jobs), jobs, strict=True))
        self.board, self._differences = Board(), Static()

    def compose(self) -> ComposeResult:
        yield self.board
        with Scroller() as scroller:
            scroller.border_title = "What differs"
            yield self._differences
        yield Hints()

    def on_mount(self) -> None:
        self.set_focus(self.board)
        self.run_worker(self._follow())

    async def action_turn(self, direction: int) -> None:
        await self.board.action_turn(direction)

    async def action_export(self) -> None:
        await self.app.push_screen(questions.export(self.app, [*self._jobs.values()]))

    async def _follow(self) -> None:
        differences = await in_background(comparison.differences, [*self._jobs.values()])
        self._differences.update(self._table(differences))
        await in_background(importlib.import_module, "tui_app.widgets.plot")
        monitors = {label: JobMonitor(job) for label, job in self._jobs.items()}
        while True:
            snapshots = {label: await in_background(w.poll) for label, w in monitors.items()}
            charts = comparison.overlaid(
                {label: snapshot.charts for label, snapshot in snapshots.items()}
            )
            nothing = {"Curves": lambda _: "No log has an iteration yet."}
            await asyncio.shield(
                self.board.show({chart.name: chart for chart in charts} or nothing)
            )
            if not any(snapshot.is_behind for snapshot in snapshots.values()):
                if not any(snapshot.job.is_live for snapshot in snapshots.values()):
                    return
                await asyncio.sleep(_POLL_S)

    def _table(self, differences: list[comparison.Difference]) -> RenderableType:
        if not differences:
            known = sum(job.own_folder is not None for job in self._jobs.values())
            return (
                "Their profiles are the same."
                if known > 1
                else "Only moetui's own jobs have a profile."
            )
        table = Table(box=None, pad_edge=False)
        for heading in ("", *self._jobs):
            table.add_column(one_line(heading), overflow="fold")
        for difference in differences:
            cells = [Text("-", "dim") if v is None else one_line(v) for v in difference.values]
            table.add_row(one_line(difference.key, "bold"), *cells)
        return table
