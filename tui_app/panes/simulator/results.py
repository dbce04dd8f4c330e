"""The panel that shows an estimate, and the one that plots it over a field."""

import asyncio
import importlib

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Horizontal

from engines.logs.metrics.curve import Curve
from engines.simulator import bottleneck
from engines.simulator.estimate import GIB
from profiles.core.profile import Profile
from profiles.document.fields import Field
from profiles.estimating import varying
from profiles.estimating.cases import Forecast
from profiles.estimating.varying import Variant
from tui_app import wording
from tui_app.panes.simulator import bars
from tui_app.widgets.background import in_background
from tui_app.widgets.charts import SweepChart
from tui_app.widgets.keys import Scroller
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.text import literal, one_line

VIEWS = OVERVIEW, MEMORY, TIME, PLOT = "Estimate", "Memory", "Time", "Plot"
_SETTLE_S = 0.12  # so that a held key is not slowed by a plot for each row that it passes
_CHOOSE = "Move to a number, a switch or a choice, to see the estimate over its values."


class Results(Scroller):
    def __init__(self) -> None:
        super().__init__(classes="panel")
        self._content = Paragraph()
        self._view = OVERVIEW
        self._shown: Forecast | str = ""

    def compose(self) -> ComposeResult:
        yield self._content

    def present(self, shown: Forecast | str, view: str) -> None:
        """Text says why there is no estimate."""
        if view != self._view:
            self.scroll_home(animate=False)
        self._shown, self._view = shown, view
        self.on_resize()

    def on_resize(self) -> None:
        self.border_title, self.border_subtitle = self._view, "p next"
        width, height = self.content_size
        if isinstance(self._shown, str):
            self._content.update(literal(self._shown))
        elif width:
            self._content.update(Text("\n").join(self._lines(self._shown, width - 1, height)))

    def _lines(self, forecast: Forecast, width: int, height: int) -> list[Text]:
        estimate = forecast.estimate
        if self._view == TIME:
            notes = (one_line(f"! {note}", "yellow") for note in forecast.notes)
            return [*bars.time(estimate, width), Text(bottleneck.describe(estimate)), *notes]
        if self._view == MEMORY:
            lines = bars.memory_table(estimate, width)
        else:
            lines = bars.overview(forecast, width, height)
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return lines


class Plots(Horizontal):
    DEFAULT_CSS = "Plots > * { width: 1fr; } Plots > Static { padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__(classes="panel")
        self._instead = Paragraph(_CHOOSE)
        self.border_title, self.border_subtitle = PLOT, "p next"

    def compose(self) -> ComposeResult:
        yield self._instead

    def present(self, profile: Profile | None, field: Field | None) -> None:
        self._draw(profile, field)

    @work(group="plot", exclusive=True)
    async def _draw(self, profile: Profile | None, field: Field | None) -> None:
        await asyncio.sleep(_SETTLE_S)
        variants = await in_background(varying.over, profile, field) if profile and field else []
        plot = (await in_background(importlib.import_module, "tui_app.widgets.plot")).Plot
        if len(self.children) == 1:
            await asyncio.shield(self.mount(plot(), plot())())
        has_others = len(variants) > 1
        has_plot = has_others and field is not None and varying.is_number(field)
        self.border_title = one_line(f"Over {field.name}" if field and has_others else PLOT)
        self._instead.display = not has_plot
        if has_others:
            self._instead.update(bars.compared(variants, self.content_size.width - 2))
        else:
            self._instead.update("No other value of it can be estimated." if variants else _CHOOSE)
        for widget, chart in zip(self.query(plot), _charts(variants * has_plot), strict=True):
            widget.display = has_plot
            if has_plot:
                widget.show(chart)


def _charts(variants: list[Variant]) -> tuple[SweepChart, SweepChart]:
    labels = [_short(each.label) for each in variants]
    estimates = [*enumerate(each.estimate for each in variants)]
    timing = Curve([(x, each.tokens_per_s) for x, each in estimates])
    peak = Curve([(x, each.peak / GIB) for x, each in estimates])
    usable = Curve([(x, each.scenario.usable_bytes / GIB) for x, each in estimates])
    fitting = [(x, each.tokens_per_s) for x, each in estimates if each.fits]
    best = max(fitting, key=lambda point: point[1], default=None)
    note = f"best that fits: {labels[best[0]]}" if best else ""
    return (
        SweepChart("Pace", "", {"tokens/s": timing}, labels, best, note),
        SweepChart("Memory", "GiB", {"peak": peak, "usable": usable}, labels),
    )


def _short(label: str) -> str:
    return wording.number(float(label)) if len(label) > 5 else label
