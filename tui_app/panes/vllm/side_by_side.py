"""Sweeps side by side, and their points as CSV."""

import asyncio
import io
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import App, ComposeResult
from textual.screen import ModalScreen

from engines import spreadsheet
from engines.jobs.job import Job
from engines.vllm import side_by_side
from engines.vllm.results import RATES, Result
from engines.vllm.side_by_side import Sweeps
from profiles.actions import comparison
from profiles.kinds.vllm import monitoring
from tui_app.panes.vllm import plots, points
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Dialog
from tui_app.widgets.figures import STATES, Figures
from tui_app.widgets.keys import Hints, Scroller, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.saving import save_dialog
from tui_app.widgets.text import one_line

_POLL_S = 2
_LONGEST_LABEL = 14


class SideBySide(ModalScreen[None]):
    DEFAULT_CSS = """
    SideBySide { background: $background; }
    SideBySide Table, SideBySide Board, SideBySide Scroller { border: round $foreground 30%; }
    SideBySide > *:focus { border: heavy $primary; }
    SideBySide Table, SideBySide Board { height: 1fr; }
    SideBySide Scroller { height: auto; max-height: 25%; padding: 0 1; }
    """
    BINDINGS = [
        key("right_square_bracket", "turn(1)", "plots"),
        key("left_square_bracket", "turn(-1)", "plots", hint=False),
        key("E", "export", "export CSV"),
        key("escape,q", "dismiss", "back"),
        key("greater_than_sign,less_than_sign", "next_rate", "next rate"),
    ]

    def __init__(self, jobs: Sequence[Job], rate: str) -> None:
        super().__init__()
        self._jobs = dict(zip(comparison.labels(jobs), jobs, strict=True))
        self.table, self.board, self._differences = Figures(), plots.Plots(), Paragraph()
        self._rate = rate
        self._sweeps: Sweeps = {}

    def compose(self) -> ComposeResult:
        yield from (self.table, self.board)
        with Scroller() as scroller:
            scroller.border_title = "What differs"
            yield self._differences
        yield Hints()

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    async def action_turn(self, direction: int) -> None:
        await self.board.action_turn(direction)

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

    async def action_next_rate(self) -> None:
        self._rate = RATES[RATES.index(self._rate) - 1]
        await self._draw()

    async def action_export(self) -> None:
        await self.app.push_screen(export_dialog(self.app, self._jobs))

    async def _follow(self) -> None:
        self.set_focus(self.table)
        differences = await in_background(comparison.differences, [*self._jobs.values()])
        self._differences.update(self._table(differences))
        monitors = {label: monitoring.VllmMonitor(job) for label, job in self._jobs.items()}
        while True:
            snapshots = {label: await in_background(w.poll) for label, w in monitors.items()}
            if (sweeps := {label: s.results for label, s in snapshots.items()}) != self._sweeps:
                self._sweeps = sweeps
                await asyncio.shield(self._draw())
            if not any(snapshot.is_behind for snapshot in snapshots.values()):
                await asyncio.sleep(_POLL_S)

    async def _draw(self) -> None:
        lines, rate = side_by_side.lines(self._sweeps), self._rate
        labels = [one_line(label).plain[-_LONGEST_LABEL:] for label in self._sweeps]
        rows = {}
        for number, line in enumerate(lines):
            change = line.change(rate)
            cells = [*points.place_cells(line.point), *(_cell(each, rate) for each in line.each)]
            cells.append("" if change is None else f"{change:+.1%}")
            rows[str(number)] = [*map(one_line, cells)]
        self.table.show_figures(["Model", "TP", "Batch", "In+out", *labels, "Change"], rows)
        self.table.border_title = points.RATE_NAMES[rate]
        groups: dict[str, list[tuple[str, Result]]] = {}
        sizes = {line.point.tp for line in lines}
        for line in lines:
            model, tp, _, lengths = points.place_cells(line.point)
            name = " ".join(filter(None, [model, f"TP{tp}" * (len(sizes) > 1), lengths]))
            both = zip(labels, line.each, strict=True)
            groups.setdefault(name or "Results", []).extend((n, r) for n, r in both if r)
        self.board.rate = rate
        nothing = {"Plots": lambda _: "No point has this rate yet."}
        await self.board.show(plots.against_batch(groups, rate) or nothing)


def _cell(result: Result | None, rate: str) -> str:
    if result and result.state != "succeeded":
        return STATES[result.state][0]
    return points.rate_text(result.rate(rate)) if result else ""


def export_dialog(app: App[Any], jobs: Mapping[str, Job]) -> Dialog:
    def text() -> str:
        sweeps = {label: monitoring.whole(job).results for label, job in jobs.items()}
        spreadsheet.write(side_by_side.rows(sweeps), content := io.StringIO())
        return content.getvalue()

    about = f"A row for each point of {', '.join(jobs)}."
    return save_dialog(app, "Export as CSV", about, "throughput.csv", text)
