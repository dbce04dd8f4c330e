"""How a job's routers spread their tokens: a card for the board, and a view of each layer."""

import asyncio
import importlib
import math
import re
from collections.abc import Callable
from statistics import median
from textwrap import shorten

from rich.text import Text
from textual.app import ComposeResult
from textual.screen import ModalScreen
from textual.widget import Widget

from engines.logs.formats.steps import STEP
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from engines.routing.history import max_violation
from profiles.core.monitoring import JobSnapshot
from profiles.core.routing import Routing
from tui_app.panes.jobs import marks
from tui_app.panes.jobs.curves import CurveBoard
from tui_app.widgets import heat_map
from tui_app.widgets.background import in_background
from tui_app.widgets.charts import CYAN, PURPLE
from tui_app.widgets.heat_map import HeatMap
from tui_app.widgets.keys import Hints, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.text import one_line

_POLL_S = 0.5
_BARS = "▁▂▃▄▅▆▇█"
_LOSS_CELL, _MOST_RANKS = 18, 32
_ROOM_FOR_PLOTS = 9  # rows
_OF_ROUTING = re.compile(r"^Aux$|vio|expert|overload|rout")  # of the log's own charts


def card(routing: Routing, width: int, height: int) -> Text:
    head = Text.assemble(_headline(routing), ("  H for more", "dim"))
    return Text("\n").join([head, *_layers(routing, None, width - 2, max(1, height - 1))])


def _headline(routing: Routing) -> Text:
    if routing.tokens:
        worst = max(routing.tokens, key=lambda layer: max_violation(routing.tokens[layer]))
        dead = sum(counts.count(0) for counts in routing.tokens.values())
        figure = heat_map.figure(max_violation(routing.tokens[worst]))
        said = f"Max violation {figure} in layer {worst}"
        return Text.assemble((said, "bold"), (f"  {dead} dead in all" * bool(dead), PURPLE))
    if losses := {layer: routing.aux_loss.latest(layer) or 0 for layer in routing.layers}:
        worst = max(losses, key=losses.__getitem__)
        return Text(f"Highest aux loss {losses[worst]:.3g} in layer {worst}", "bold")
    return Text("Nothing records this job's routing layer by layer.", "bold")


def _layers(routing: Routing, chosen: int | None, width: int, height: int) -> list[Text]:
    alerted = [alert.layer for alert in routing.alerts if alert.layer]
    if routing.tokens:
        return HeatMap(routing.tokens, alerted, chosen).lines(width, height)
    losses = {layer: routing.aux_loss.latest(layer) or 0 for layer in routing.layers}
    by_need = sorted(losses, key=lambda layer: (layer == chosen, losses[layer]), reverse=True)
    columns = max(1, min(width // _LOSS_CELL, math.ceil(len(losses) / height)))
    shown, room = sorted(by_need[: columns * height]), min(40, width // columns - 12)

    def cell(layer: int) -> Text:
        style = "reverse" if layer == chosen else "bold red" if layer in alerted else "dim"
        label = f"{'>' * (layer == chosen)}{layer}".rjust(3) + ("!" if layer in alerted else " ")
        bar = "━" * max(1, round(room * losses[layer] / (max(losses.values()) or 1)))
        return Text.assemble((label, style), (bar.ljust(room), CYAN), f" {losses[layer]:<7.3g}")

    rows = math.ceil(len(shown) / columns)
    return [Text().join(map(cell, shown[at::rows])) for at in range(rows)]


def _ranks(routing: Routing, step_s: float | None) -> list[Text]:
    if (load := routing.ranks) is None:
        return []
    shares, together = load.shares, math.ceil(len(load.shares) / _MOST_RANKS)
    tops = (max(shares[at : at + together]) for at in range(0, len(shares), together))
    bars = "".join(_BARS[min(int(top * len(_BARS) / 2), len(_BARS) - 1)] for top in tops)
    busiest = f" rank {shares.index(max(shares))} has {max(shares):.2f}x an even share"
    waits = f"Waiting for each layer's busiest rank ({load.overload:.2f}x)"
    if routing.experts_share is None:
        waits += " slows the experts by as much"
    else:
        cost = load.cost(routing.experts_share)
        waits += f": about {cost:.0%} of the step"
        waits += f", {cost * step_s:.2g} s" if step_s else ""
    return [Text.assemble(("EP ranks ", "dim"), (bars, CYAN), busiest), Text(waits)]


def _step_s(snapshot: JobSnapshot) -> float | None:
    curves = (
        own for chart in snapshot.charts if chart.name == STEP for own in chart.curves.values()
    )
    return next((median(y for _, y in curve.points[-20:]) for curve in curves), None)


def _charts(routing: Routing, layer: int) -> dict[str, Chart]:
    """Of the layer, beside the median of all."""
    measures = (
        ("Violation", "max violation", routing.max_violation),
        ("Dead", "dead experts", routing.dead_experts),
        ("Aux", "aux loss", routing.aux_loss),
    )
    charts = {}
    for name, title, measure in measures:
        if layer in measure.layers:
            curves = {"value": Curve([*measure.layers[layer]])}
            curves |= {"median": Curve([*measure.medians])} if len(measure.layers) > 2 else {}
            charts[name] = Chart(name, f"Layer {layer} {title}", curves)
    return charts


class _Map(Widget, can_focus=True):
    DEFAULT_CSS = "_Map { height: 1fr; padding: 0 1; text-wrap: nowrap; }"
    BINDINGS = [
        key("j,down", "screen.choose(1)", "layer", "Choose the next layer; k goes back"),
        key("k,up", "screen.choose(-1)", "layer", hint=False),
        key("l,right,pagedown", "screen.choose(10)", "ten on", hint=False),
        key("h,left,pageup", "screen.choose(-10)", "ten back", hint=False),
    ]
    routing, layer_number = Routing(), 0

    def render(self) -> Text:
        width, height = self.size
        lines, counts = [], self.routing.tokens.get(self.layer_number, ())
        if len(counts) > width // 6 and height > 8:  # the map has no cell for each of its experts
            each = math.ceil(len(counts) / math.ceil(len(counts) / max(1, width)))
            whole = heat_map.cells(counts, len(counts))
            lines = [whole[at : at + each] for at in range(0, len(counts), each)]
            lines = lines if len(lines) <= height // 5 else [heat_map.cells(counts, width)]
        rest = _layers(
            self.routing, self.layer_number, width, max(1, height - len(lines) - bool(counts))
        )
        return Text("\n").join([*rest, self._about(width), *lines] if counts else rest)

    def _about(self, width: int) -> Text:
        counts = self.routing.tokens[self.layer_number]
        dead = [str(expert) for expert, count in enumerate(counts) if not count]
        said = f"expert {counts.index(max(counts))} of 0-{len(counts) - 1} has {max(counts):,}"
        said += f" of {sum(counts):,} tokens"
        said += f"; {len(dead)} dead: {', '.join(dead)}" * bool(dead)
        name = f"Layer {self.layer_number}: "
        return Text.assemble(
            (name, "bold"), shorten(said, max(9, width - len(name)), placeholder=" …")
        )


class RoutingView(ModalScreen[None]):
    DEFAULT_CSS = """
    RoutingView { background: $background; }
    RoutingView > Static { padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    RoutingView Board {
        height: 1fr; border: round $foreground 30%;
        border-title-color: $text-muted; border-subtitle-color: $text-muted;
    }
    RoutingView Board:focus { border: heavy $primary; }
    """
    BINDINGS = [
        key("enter", "over_time", "over time", "Show the layer's plots in place of the map"),
        key("w", "worst", "worst", "Choose the layer that is least even"),
        key("right_square_bracket", "turn(1)", "plots"),
        key("left_square_bracket", "turn(-1)", "plots", hint=False),
        key("question_mark", "app.help", "help"),
        key("escape,q,H", "back", "back"),
    ]

    def __init__(self, latest: Callable[[], JobSnapshot | None]) -> None:
        super().__init__()
        self._latest = latest
        self._snapshot: JobSnapshot | None = None
        self._head, self._foot, self.map, self.board = (
            Paragraph(),
            Paragraph(),
            _Map(),
            CurveBoard(),
        )
        self._is_over_time = False

    def compose(self) -> ComposeResult:
        yield from (self._head, self.map, self._foot, self.board, Hints())

    def on_mount(self) -> None:
        self.set_focus(self.map)
        self.run_worker(self._follow())

    async def on_resize(self) -> None:
        await self._draw()

    async def action_choose(self, step: int) -> None:
        if layers := self.map.routing.layers:
            at = layers.index(self.map.layer_number) + step
            self.map.layer_number = layers[min(max(at, 0), len(layers) - 1)]
            await self._draw()

    async def action_worst(self) -> None:
        self.map.layer_number = 0
        await self._draw()

    async def action_turn(self, direction: int) -> None:
        await self.board.action_turn(direction)

    async def action_over_time(self) -> None:
        self._is_over_time = not self._is_over_time
        await self._draw()
        self.set_focus(self.board if self._is_over_time else self.map)

    async def action_back(self) -> None:
        if self._is_over_time:
            await self.action_over_time()
        else:
            self.dismiss()

    async def _follow(self) -> None:
        await in_background(importlib.import_module, "tui_app.widgets.plot")
        while True:
            snapshot = self._latest()
            if snapshot and not (self._snapshot and snapshot.routing is self._snapshot.routing):
                self._snapshot = snapshot
                await asyncio.shield(self._draw())
            await asyncio.sleep(_POLL_S)

    async def _draw(self) -> None:
        if self._snapshot is None:
            return
        self.map.routing = routing = self._snapshot.routing
        if routing.layers and self.map.layer_number not in routing.layers:
            self.map.layer_number = _worst(routing)
        source = f"  step {routing.step:,}" * bool(routing.tokens)
        source += f"  from {' and '.join(routing.sources)}" * bool(routing.sources)
        alerts = [one_line(f"! {alert.message}", "bold yellow") for alert in routing.alerts[:1]]
        self._head.update(Text("\n").join([_headline(routing) + Text(source, "dim"), *alerts]))
        notes = [Text(f"For more: {note}", "dim") for note in routing.notes]
        notes = notes if routing.layers or routing.notes else [Text("It has logged no step yet.")]
        foot = [
            *[heat_map.key()] * bool(routing.tokens),
            *_ranks(routing, _step_s(self._snapshot)),
            *notes,
        ]
        self._foot.update(Text("\n").join(foot))
        wanted = len(routing.layers) + 6
        is_roomy = self.size.height - min(wanted, 30) - len(foot) >= _ROOM_FOR_PLOTS
        self.map.styles.max_height = min(wanted, 30) - 2 if is_roomy else None
        charts = _charts(routing, self.map.layer_number)
        if not routing.layers:  # the log may have figures for the model as a whole
            charts = {c.name: c for c in self._snapshot.charts if _OF_ROUTING.search(c.name)}
        self._foot.display = not self._is_over_time
        self.map.display = bool(routing.layers) and not self._is_over_time
        self.board.display = bool(charts) and (is_roomy or not self.map.display)
        self.map.refresh()
        if self.board.display:
            own = [alert for alert in routing.alerts if alert.layer == self.map.layer_number]
            self.board.marks = marks.of_alerts(own)
            await self.board.show(charts)


def _worst(routing: Routing) -> int:
    measure = routing.max_violation if routing.tokens else routing.aux_loss
    alerted = (alert.layer for alert in routing.alerts if alert.layer)
    return next(alerted, None) or max(routing.layers, key=lambda n: measure.latest(n) or 0)
