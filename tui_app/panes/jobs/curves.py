"""A board whose plots are looked at together: one zoom, one cursor, one axis."""

import asyncio
import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text
from textual.message import Message

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from tui_app import wording
from tui_app.panes.jobs import marks
from tui_app.panes.jobs.board import Board, Drawing
from tui_app.widgets.background import in_background
from tui_app.widgets.charts import Look, Mark, RunChart, View
from tui_app.widgets.dialogs import Choice, Choose
from tui_app.widgets.keys import key
from tui_app.widgets.text import one_line

if TYPE_CHECKING:
    from engines.logs.metrics.history import Series
    from profiles.core.history import HistoryReader, Steps
    from tui_app.widgets.plot import Plot

_SMOOTHINGS = (1, 10, 100, 1000)
_FEWEST = 8  # points that the closest zoom shows
_READ_S = 0.5


class LineChosen(Message):
    def __init__(self, log: Path, offset: int) -> None:
        super().__init__()
        self.log, self.offset = log, offset


class CurveBoard(Board, inherit_bindings=False):
    """It reads every step of a large log only once the user takes a closer look."""

    BINDINGS = [
        key("plus,equals_sign", "zoom(0.5)", "in", "Zoom the plots in, on the cursor or the end"),
        key("minus", "zoom(2)", "out", "Zoom the plots out"),
        key("l,right", "move(1)", "cursor", "Move the cursor that reads values; h goes back"),
        key("h,left", "move(-1)", "cursor", hint=False),
        key(
            "full_stop",
            "leap(1)",
            "spike",
            "Cursor to the next spike, alert or restart; , goes back",
        ),
        key("comma", "leap(-1)", "spike", hint=False),
        key("enter", "open", "to the log", "Show the cursor's step in the log"),
        key("b", "enlarge", "big", "Show one plot at a time, or as many as fit"),
        key("m", "smooth", "smooth", "Smooth by a mean of 10, 100 or 1000 logged steps, or not"),
        key("o", "logarithmic", "log scale", "Switch between a log scale and a linear one"),
        key("t", "next_axis", "axis", "Plot against steps, tokens or training time"),
        key("v", "fit", "outliers", "Take the outliers into the scale, or leave them out"),
        key("p", "add", "plot…", "Plot any other number that is logged"),
        key("greater_than_sign,shift+right", "pan(0.25)", "pan", "Pan the plots; < goes back"),
        key("less_than_sign,shift+left", "pan(-0.25)", "pan", hint=False),
        key("0", "whole", "all", "Show the whole run, without a cursor"),
        key("j,down,pagedown", "turn(1)", "next", hint=False),
        key("k,up,pageup", "turn(-1)", "previous", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.view = View()
        self.marks: Sequence[Mark] = ()  # by step
        self.looks: dict[str, Look] = {}
        self.runs: Mapping[str, Job] = {}  # by their curves' labels; the only one has all curves
        self.is_small = False  # its logs take no time to read again
        self._given: Mapping[str, Chart | Drawing] = {}
        self._added: list[str] = []
        self._readers: dict[str, HistoryReader] = {}
        self._steps: dict[str, Steps] = {}
        self._series: dict[str, dict[str, Series]] = {}  # by chart and curve
        self._is_close = self._is_reading = self._is_stale = False
        self._progress = ""

    @property
    def is_exact(self) -> bool:
        return self._steps.keys() >= self.runs.keys()

    async def show(self, contents: Mapping[str, Chart | Drawing]) -> None:
        self._given = contents
        await self._redraw(anew=True)
        is_thinned = any(not series.is_whole for series in self._shown_series())
        if self._is_close or (is_thinned and self.is_small) or self.has_focus:
            self.read_all()

    def forget(self) -> None:
        super().forget()
        self.workers.cancel_group(self, "history")
        self.view = View(is_log=self.view.is_log, fits_all=self.view.fits_all)
        self.runs, self.marks, self._readers, self._steps, self._added = {}, (), {}, {}, []
        self._is_close = self._is_reading = False
        self._progress = ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("next_axis", "add") and not self.runs:
            return False
        if action == "open":
            return self.view.cursor is not None and not self.looks and bool(self.runs)
        return action == "turn" or any(isinstance(c, Chart) for c in self._given.values())

    async def action_zoom(self, factor: float) -> None:
        (first, last), cursor = self._window, self.view.cursor
        parts = (each.between(first, last) for each in self._shown_series())
        if factor < 1 and max((len(part.xs) for part in parts), default=0) <= _FEWEST:
            return
        span = (last - first) * factor
        middle = (first + last) / 2 if last < self._whole[1] else last
        middle = cursor if cursor is not None and first <= cursor <= last else middle
        await self._look(window=self._within(middle - span / 2, span))

    async def action_pan(self, share: float) -> None:
        first, last = self._window
        await self._look(window=self._within(first + share * (last - first), last - first))

    async def action_whole(self) -> None:
        await self._look(window=None, cursor=None)

    async def action_move(self, direction: int) -> None:
        """By a column, to the step there that stands out most in any plot."""
        if not (plots := self._plots()):
            await self.action_turn(direction)
            return
        (first, last), cursor = self._window, self.view.cursor
        if cursor is None or not first <= cursor <= last:
            ends = [x for each in self._shown_series() for x in each.between(first, last).ends]
            await self._point_at(max(ends, default=last))
            return
        width = (last - first) / plots[0].columns
        beyond = [x for each in self._shown_series() for x in each.beyond(cursor, direction)]
        if not beyond:
            return
        edge = first + ((cursor - first) // width + (direction > 0)) * width
        start = max(min(beyond), edge) if direction > 0 else min(max(beyond), edge)
        stop = first + ((start - first) / width + direction * 1e-6) // 1 * width
        stop += width * (direction > 0)
        found = filter(None, (plot.most_unusual(*sorted((start, stop))) for plot in plots))
        nearest = min(beyond) if direction > 0 else max(beyond)
        await self._point_at(max(found, default=(0, nearest))[1])

    async def action_leap(self, direction: int) -> None:
        first, last = self._window
        cursor = self.view.cursor
        cursor = (first - 1 if direction > 0 else last + 1) if cursor is None else cursor
        places = [x for plot in self._plots() for x in plot.outliers]
        places += [mark.x for mark in self._marks() if mark.meaning != marks.CHECKPOINT]
        ahead = [x for x in places if (x - cursor) * direction > 0]
        if not ahead:
            raise UserError(
                f"no spike, alert or restart lies {'ahead' if direction > 0 else 'behind'}"
            )
        await self._point_at(min(ahead) if direction > 0 else max(ahead))

    def action_open(self) -> None:
        steps, cursor = self._known(), self.view.cursor or 0
        if not (line := steps.line_of(steps.converted(cursor, self.view.axis, "step"))):
            raise UserError("no line of this log has that step")
        self.post_message(LineChosen(*line))

    async def action_smooth(self) -> None:
        after = _SMOOTHINGS.index(self.view.smoothing) + 1
        await self._look(smoothing=_SMOOTHINGS[after % len(_SMOOTHINGS)])

    async def action_logarithmic(self) -> None:
        await self._look(is_log=not self.view.is_log)

    async def action_fit(self) -> None:
        await self._look(fits_all=not self.view.fits_all)

    async def action_next_axis(self) -> None:
        steps, view = self._known(), self.view
        axes = [
            a for a in steps.axes if all(a in s.axes or not s.axes for s in self._steps.values())
        ]
        if len(axes) < 2:
            raise UserError("the log gives neither tokens nor step times")
        axis = axes[(axes.index(view.axis) + 1) % len(axes)]
        moved = partial(steps.converted, axis=view.axis, to=axis)
        window = view.window and (moved(view.window[0]), moved(view.window[1]))
        self.view = replace(
            view,
            axis=axis,
            window=window if window and window[0] < window[1] else None,
            cursor=None if view.cursor is None else moved(view.cursor),
        )
        await self._redraw(anew=True)

    async def action_add(self) -> None:
        def add(field: str) -> object:
            self._added += [field] * (field not in self._added)
            self._chosen = field
            return self._redraw(anew=True)

        self._known()
        fields = dict.fromkeys(field for steps in self._steps.values() for field in steps.fields)
        if not fields:
            raise UserError("the log has no steps")
        choices = [Choice(field, partial(add, field)) for field in fields]
        await self.app.push_screen(Choose("Plot", "Any number on the steps' lines.", choices))

    async def on_plot_pointed(self, message: "Plot.Pointed") -> None:
        await self._point_at(message.x)
        if message.zoom != 1:
            await self.action_zoom(message.zoom)

    def on_focus(self) -> None:
        self.read_all()

    def _known(self) -> "Steps":
        self.read_all()
        if not self.is_exact:
            raise UserError("the log is still being read: try again in a moment")
        return max(self._steps.values(), key=lambda steps: len(steps.axes))

    async def _look(self, **changes: Any) -> None:
        self.view = replace(self.view, **changes)
        await self._redraw()
        self.refresh_bindings()

    async def _point_at(self, x: float) -> None:
        (first, last), window = self._window, self.view.window
        if not first <= x <= last:
            window = self._within(x - (last - first) / 2, last - first)
        await self._look(cursor=x, window=window)

    @property
    def _whole(self) -> tuple[float, float]:
        from tui_app.widgets.plot import extent_of

        return extent_of(each for curves in self._series.values() for each in curves.values())

    @property
    def _window(self) -> tuple[float, float]:
        return self.view.window or self._whole

    def _within(self, start: float, span: float) -> tuple[float, float] | None:
        first, last = self._whole
        if span >= last - first:
            return None
        return (last - span, last) if start + span >= last else (x := max(first, start), x + span)

    def _plots(self) -> list["Plot"]:
        from tui_app.widgets.plot import Plot

        return [widget for widget in self._widgets.values() if isinstance(widget, Plot)]

    def _shown_series(self) -> Iterator["Series"]:
        for name in self._widgets:
            yield from self._series.get(name, {}).values()

    def _marks(self) -> list[Mark]:
        if self.view.axis == "step" or not self.marks:
            return [*self.marks]
        moved = partial(self._steps[""].converted, axis="step", to=self.view.axis)
        return [mark._replace(x=moved(mark.x)) for mark in self.marks]

    async def _redraw(self, *, anew: bool = False) -> None:
        if anew:
            added = {field: self._chart_of(field) for field in self._added}
            self._contents = contents = {**self._given, **added}
            end = self.view.window and self._whole[1]
            charts = {name: c for name, c in contents.items() if isinstance(c, Chart)}
            self._series = {name: self._series_of(chart) for name, chart in charts.items()}
            if (window := self.view.window) and window[1] == end:  # it follows the run
                span = window[1] - window[0]
                self.view = replace(self.view, window=self._within(self._whole[1], span))
        await self._arrange()

    def _chart_of(self, field: str) -> Chart:
        labels = self.looks or ["value"]
        return Chart(field, field, {label: Curve() for label in labels})

    def _series_of(self, chart: Chart) -> dict[str, "Series"]:
        from engines.logs.metrics.history import Series

        found = {}
        for label, curve in chart.curves.items():
            is_whole_name = self.looks or not curve.points
            name = chart.title if is_whole_name else chart.name_of(label)
            steps = self._steps.get(label if self.looks else "")
            if steps and self.view.axis in steps.axes:
                found[label] = steps.series(name, curve.points, self.view.axis)
            else:
                found[label] = Series.of_points(curve.points if self.view.axis == "step" else [])
        return found

    def _as_shown(self, content: Chart | Drawing) -> Chart | Drawing:
        if not isinstance(content, Chart):
            return content
        series = self._series.get(content.name) or self._series_of(content)
        parts = self.view, self._window, series, self._marks(), self.looks
        return RunChart(content.name, content.title, content.curves, *parts)

    def _notes(self) -> list[Text]:
        view, notes = self.view, [self._progress]
        if not any(name in self._series for name in self._widgets):
            return []
        if view.cursor is None:
            notes += [f"by {view.axis}"] * (view.axis != "step")
            kinds = {mark.look.marker: mark.meaning.partition(":")[0] for mark in self.marks}
            notes.append(" ".join(f"{marker} {kind}" for marker, kind in kinds.items()))
        else:
            notes.append(self._place(view.cursor))
            notes += [mark.meaning for mark in self._marks() if mark.x == view.cursor][:2]
        notes += [f"mean of {view.smoothing}"] * (view.smoothing > 1) + ["log"] * view.is_log
        notes += ["0 shows all"] * bool(view.window and view.cursor is None)
        return [*map(one_line, notes)]

    def _place(self, x: float) -> str:
        from tui_app.widgets.scales import figure

        if (axis := self.view.axis) == "step":
            return f"step {x:,.0f}"
        said = wording.duration(x) if axis == "time" else f"{figure(x, 5)} tokens"
        steps = self._steps.get("")
        return f"step {steps.converted(x, axis, 'step'):,.0f}, {said}" if steps else said

    def read_all(self) -> None:
        self._is_close = self._is_stale = True
        if not self._is_reading and self.runs:
            self._is_reading = True
            self.run_worker(self._read_on, group="history")  # type: ignore[arg-type]

    async def _read_on(self) -> None:
        history = await in_background(importlib.import_module, "profiles.core.history")
        await in_background(importlib.import_module, "tui_app.widgets.plot")
        while self._is_stale:
            self._is_stale, before = False, dict(self._steps)
            for label, job in self.runs.items():
                reader = self._readers.setdefault(label, history.HistoryReader(job))
                while (steps := await in_background(reader.read, _READ_S)) is None:
                    self._progress = f"reading every step: {reader.share:.0%}"
                    await asyncio.shield(self._arrange())
                self._steps[label], self._progress = steps, ""
            if self._steps != before:
                if not any(self.view.axis in steps.axes for steps in self._steps.values()):
                    self.view = replace(self.view, axis="step", window=None, cursor=None)
                await asyncio.shield(self._redraw(anew=True))
        self._is_reading = False
