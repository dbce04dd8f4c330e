"""Several jobs' settings and results in a table, over their curves."""

import asyncio
import importlib
import time
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.screen import ModalScreen

from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.actions import comparison, ranking
from profiles.actions.ranking import Ranking
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.panes.jobs import questions
from tui_app.panes.jobs.curves import CurveBoard
from tui_app.widgets.background import in_background
from tui_app.widgets.charts import look_of_run
from tui_app.widgets.keys import Hints, key
from tui_app.widgets.table import Table
from tui_app.widgets.text import one_line

_POLL_S = 2
_RESTS = 5  # times as long as the means took, before they are worked out again
_MOST_CURVES = 12
_SMALL = 256 << 20  # bytes of log, of which every step is read unasked
_WIDEST_NAME, _WIDEST_CELL, _GAP = 36, 28, 2


class _Runs(Table):
    BINDINGS = [
        key("l,right", "screen.sort(1)", "sort", "Sort by the next column; h goes back"),
        key("h,left", "screen.sort(-1)", "sort", hint=False),
        key("I", "screen.reverse", "reverse", "Reverse the order"),
        key("space", "screen.hide", "hide", "Hide the run's curves, or show them"),
    ]


class Comparison(ModalScreen[None]):
    DEFAULT_CSS = """
    Comparison { background: $background; }
    Comparison Board, Comparison Table {
        border: round $foreground 30%;
        border-title-color: $text-muted; border-subtitle-color: $text-muted;
    }
    Comparison Board:focus, Comparison Table:focus { border: heavy $primary; }
    Comparison Board { height: 1fr; }
    Comparison Table { height: auto; max-height: 45%; }
    Comparison.zoomed Table { max-height: 100%; }
    Comparison.zoomed Table:blur, Comparison.zoomed Board:blur { display: none; }
    """
    BINDINGS = [
        key("right_square_bracket", "turn(1)", "plots"),
        key("left_square_bracket", "turn(-1)", "plots", hint=False),
        key("z", "zoom", "zoom", "Zoom the table or the plots to the whole screen, or back"),
        key("E", "export", "CSV", "Export the runs' metrics as CSV"),
        key("question_mark", "app.help", "help"),
        key("escape,q", "dismiss", "back"),
    ]

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__()
        self._jobs = dict(zip(comparison.labels(jobs), jobs, strict=True))
        self._looks = {label: look_of_run(number) for number, label in enumerate(self._jobs)}
        self.table, self.board = _Runs(header=True), CurveBoard()
        self.table.on_move = self._follow_cursor
        self._ranking = Ranking(self._jobs, {}, {}, {})
        self._charts: list[Chart] | None = None
        self._column: str | None = None  # until the user chooses, the first result
        self._is_reversed = False
        self._hidden: set[str] = set()
        self._order = [*self._jobs]

    def compose(self) -> ComposeResult:
        yield from (self.table, self.board, Hints())

    def on_mount(self) -> None:
        self.set_focus(self.table)
        self.run_worker(self._follow())

    def on_resize(self) -> None:
        self._list()

    async def action_turn(self, direction: int) -> None:
        await self.board.action_turn(direction)

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")

    async def action_export(self) -> None:
        await self.app.push_screen(questions.export(self.app, [*self._jobs.values()]))

    def action_sort(self, direction: int) -> None:
        if column := self._sorted_by:
            columns = self._columns
            self._column = columns[(columns.index(column) + direction) % len(columns)]
            self._is_reversed = False
            self._list()
            self._follow_cursor()

    def action_reverse(self) -> None:
        self._is_reversed = not self._is_reversed
        self._list()
        self._follow_cursor()

    def action_hide(self) -> None:
        self._hidden ^= {self.table.current or ""}
        self._list()
        self._follow_cursor()

    @property
    def _columns(self) -> list[str]:
        return [*self._ranking.settings, *self._ranking.means]

    @property
    def _sorted_by(self) -> str | None:
        if self._column in self._columns:
            return self._column
        return next(iter([*self._ranking.means, *self._columns]), None)

    async def _follow(self) -> None:
        differences = await in_background(comparison.differences, [*self._jobs.values()])
        await in_background(importlib.import_module, "tui_app.widgets.plot")
        monitors = {label: JobMonitor(job) for label, job in self._jobs.items()}
        snapshots: dict[str, JobSnapshot] = {}
        due, ranked, read = 0.0, None, 0
        while monitors:
            snapshots |= {label: await in_background(m.poll) for label, m in monitors.items()}
            is_behind = any(each.is_behind for each in snapshots.values())
            read += sum(snapshots[label].newly_read for label in monitors)
            self.board.is_small = read <= _SMALL and not is_behind
            monitors = {
                label: monitor
                for label, monitor in monitors.items()
                if snapshots[label].is_behind or snapshots[label].job.is_live
            }
            self._jobs = {label: snapshot.job for label, snapshot in snapshots.items()}
            self._charts = comparison.overlaid({n: each.charts for n, each in snapshots.items()})
            is_due = not monitors or (time.monotonic() > due and self._charts != ranked)
            if is_due and not is_behind:
                began, ranked = time.monotonic(), self._charts
                self._ranking = await in_background(ranking.of, self._jobs, differences, ranked)
                due = time.monotonic() + _RESTS * (time.monotonic() - began)
                is_at_the_top = self.table.cursor == 0
                self._list()
                if is_at_the_top:
                    self.table.action_top()
            await asyncio.shield(self._plot())
            await asyncio.sleep(0 if is_behind or not monitors else _POLL_S)

    def _list(self) -> None:
        table, column = self._ranking, self._sorted_by
        table = table.sorted_by(column, reverse=self._is_reversed) if column else table
        self._order = [*table.jobs]
        cells = {"": [*map(self._label, table.jobs)]}
        cells |= {each: [*map(one_line, table.cells(each))] for each in self._columns}
        headings = {
            c: one_line(table.heading(c)).plain + " ▾" * (c == column) for c in self._columns
        }
        headings[""] = "Run"
        widths = {
            c: min(_WIDEST_CELL, max(cell_len(headings[c]), *(cell.cell_len for cell in own)))
            for c, own in cells.items()
        }
        widths[""] = min(_WIDEST_NAME, max(cell.cell_len for cell in cells[""]))
        shown = ["", *_fitting(self._columns, column, widths, self.size.width - widths[""] - 4)]
        rows = zip(*(cells[each] for each in shown), strict=True)
        self.table.show(
            [(headings[each], widths[each]) for each in shown],
            dict(zip(table.jobs, rows, strict=True)),
        )
        about = f"by {table.heading(column)}" if column else ""
        about += f", {table.steps(column)}" if column and column in table.means else ""
        self.table.border_title = one_line(f"{len(table.jobs)} runs {about}".strip())
        more = len(self._columns) + 1 - len(shown)
        notes = [f"{more} more columns" * bool(more), *table.remarks(column or "")[:1]]
        self.table.border_subtitle = Text(" · ".join(filter(None, notes)))

    def _label(self, label: str) -> Text:
        (colour, marker), state = self._looks[label], self._jobs[label].state
        is_hidden = label in self._hidden
        name = one_line(label, "dim strike" if is_hidden else "")
        failed = (" ✗" * (state in ("failed", "lost")), "red")
        return Text.assemble(("-" if is_hidden else marker, f"bold {colour}"), " ", name, failed)

    def _follow_cursor(self) -> None:
        self.call_later(self._plot)

    async def _plot(self) -> None:
        """The first rows, with the chosen one on top."""
        if self._charts is None:
            return
        labels = dict.fromkeys([self.table.current or self._order[0], *self._order])
        shown = [label for label in labels if label not in self._hidden][:_MOST_CURVES]
        self.board.looks = {label: self._looks[label] for label in shown}
        self.board.runs = {label: self._jobs[label] for label in shown}
        charts = {
            chart.name: replace(chart, curves=curves)
            for chart in self._charts
            if (curves := {label: chart.curves[label] for label in shown if label in chart.curves})
        }
        await self.board.show(charts or {"Curves": lambda _: "No log has an iteration yet."})


def _fitting(
    columns: list[str], chosen: str | None, widths: dict[str, int], room: int
) -> list[str]:
    """From the first, unless the chosen one would then be out of sight."""
    for start in range(len(columns)):
        shown, left = list[str](), room - _GAP
        for column in columns[start:]:
            if (left := left - widths[column] - _GAP) < 0 and shown:
                break
            shown.append(column)
        if chosen in shown:
            return shown
    return []
