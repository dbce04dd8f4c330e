"""A trainer's steps as curves, progress and timing. A format only turns a line into rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.io import text
from engines.logs.io.keywords import Keywords, line_at, line_end
from engines.logs.metrics.alerts import KEPT, Losses
from engines.logs.metrics.charts import Chart, ExpertLoad, Progress
from engines.logs.metrics.curve import Curve
from engines.logs.metrics.timing import MARKS, RECENT, StepTiming
from engines.logs.parser import Headings, Row

if TYPE_CHECKING:
    from engines.logs.formats.step_table import Alike, Flags, Floats, StepTable

_LONGEST_LINE = 256 << 10
_MAX_CURVES = 8  # on one chart
_MAX_COLUMNS = 16_000  # about as many as a spreadsheet has
_STRETCHES = 512  # of a long run, each of which keeps its extremes
_TITLES = {
    "Loss": "Loss",
    "Step": "Step time",
    "Throughput": "Throughput",
    "TFLOP/s": "Compute per GPU",
    "Grad": "Gradient",
    "Memory": "Memory (MB)",
    "Aux": "Auxiliary losses",
}
LOSS, STEP, THROUGHPUT, TFLOPS, GRADIENT, MEMORY, AUXILIARY = _TITLES
_SHORT = {"learning_rate": "LR"}
_MOST_CHARTS = len(_TITLES) + 12  # any further field is only in the rows
# verl prints some 70 fields, so these get their charts first.
_TELLING = re.compile(
    r"^(?:learning_rate|reward|mfu|response_length_mean)$|_loss$|_(?:kl|mfu|entropy)$|vio|expert"
)
_ON_THOSE = {
    "iteration",
    "total_iterations",
    "loss",
    "step_s",
    "grad_norm",
    "tflops_per_gpu",
    "tokens_per_s",
    "memory_gib",
    "global_batch_size",
    "nan_iterations",
    "skipped_iterations",
    "epoch",
}


@dataclass(kw_only=True)
class StepParser(ABC):
    keywords: ClassVar[Keywords]
    headings: ClassVar[Headings] = {}
    unplotted: ClassVar[frozenset[str]] = frozenset()  # any other field gets a chart of its own
    keep_rows: bool
    all_charts: dict[str, Chart] = field(
        default_factory=lambda: {name: Chart(name, title) for name, title in _TITLES.items()}
    )
    expert_load: ExpertLoad | None = None
    timing: StepTiming = field(default_factory=StepTiming)
    losses: Losses = field(default_factory=Losses)
    seq_length: int | None = None
    steps_seen: int = 0
    columns: list[str] = field(default_factory=list)  # of all rows, whether or not they are kept

    def __post_init__(self) -> None:
        self._rows: dict[str, list[dict[str, Any]]] = {"iterations": []}
        self.on_steps: Callable[[int, StepTable], None] | None = None  # gets each block's offset

    @property
    def charts(self) -> list[Chart]:
        return [chart for chart in self.all_charts.values() if chart.curves]

    @property
    def progress(self) -> Progress | None:
        timing = self.timing
        return Progress(timing.done, timing.total, timing.step_s) if self.steps_seen else None

    @abstractmethod
    def rows(self, line: str) -> Iterable[Row]:
        """Each has `iteration`. It may have `total_iterations`, `loss`, `step_s` and more."""

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return self._rows

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        lines = ((start, self._line(block, start)) for start in self.keywords.lines(block))
        singles = [(start, row) for start, line in lines for row in self.rows(line)]
        return self._take_lines(offset, block, singles) if singles else StepOffsets()

    def _take_lines(self, offset: int, block: bytes, singles: list[tuple[int, Row]]) -> StepOffsets:
        last, timing = singles[-1][0], self.timing
        timing.offset, timing.end = offset + last, offset + line_end(block, last) + 1
        timing.is_training = True
        return self._take(offset, [], singles)[0]

    def _line(self, block: bytes, start: int) -> str:
        line = text.with_plain_spaces(text.decode(line_at(block, start, _LONGEST_LINE)))
        return text.plain(line) if "\x1b" in line else line

    def _take(
        self, offset: int, alike: list["Alike"], singles: list[tuple[int, Row]]
    ) -> tuple[StepOffsets, "StepTable"]:
        from engines.logs.formats.step_table import StepTable  # numpy would delay the first frame

        table = StepTable(alike, singles)
        self.columns = [*dict.fromkeys(self.columns + table.names)][:_MAX_COLUMNS]
        self._take_timing(table)
        self._plot_steps(table)
        if self.on_steps:
            self.on_steps(offset, table)
        self._rows["iterations"] += table.rows() if self.keep_rows else []
        return self._take_losses(offset, table), table

    def _take_timing(self, table: "StepTable") -> None:
        timing = self.timing
        before = [timing.done] if self.steps_seen else []
        timing.restarts = [*timing.restarts, *table.turns(before)][-MARKS:]
        *before, timing.done = *before, *map(int, table.iterations[-2:])
        if before and before[-1] < timing.done:
            timing.stride = timing.done - before[-1]
        timing.total = int(table.column("total_iterations")[0][-1])
        times, is_timed = table.step_times()
        timing.step_times = [*timing.step_times, *times[is_timed][-RECENT:].tolist()][-RECENT:]
        self.steps_seen += len(times)

    def _take_losses(self, offset: int, table: "StepTable") -> StepOffsets:
        losses, is_there = table.losses()
        columns = (table.iterations.astype(int), losses, table.starts + offset)
        self.losses.extend(*(column[is_there][-KEPT:].tolist() for column in columns))
        return table.health(losses, is_there)

    def _plot_steps(self, table: "StepTable") -> None:
        def plot(chart: str, label: str, values: "Floats", is_there: "Flags") -> None:
            if is_there.any() and (curve := self._curve(chart, label)):
                table.plotted[self.all_charts[chart].name_of(label)] = values, is_there
                for run in table.outline(values, is_there, self.steps_seen // _STRETCHES):
                    curve.extend(run)

        plot(LOSS, "train", *table.losses())
        plot(GRADIENT, "norm", *table.column("grad_norm"))
        tflops, _ = table.column("tflops_per_gpu")
        plot(TFLOPS, "TFLOP/s", tflops, tflops != 0)
        memory, is_measured = table.column("memory_gib")
        plot(MEMORY, "used", memory * 1024, is_measured)
        for name in sorted(table.names, key=lambda name: not _TELLING.search(name)):
            if name.endswith("_loss"):
                plot(AUXILIARY, name.removesuffix("_loss").replace("_", " "), *table.column(name))
            elif name not in _ON_THOSE and name not in self.unplotted and self._has_chart(name):
                plot(name, "value", *table.column(name))
        times, is_timed = table.step_times()
        plot(STEP, "seconds", times, is_timed)
        if "tokens_per_s" in self.columns:
            plot(THROUGHPUT, "tokens/s", *table.column("tokens_per_s"))
            return
        batch, _ = table.column("global_batch_size")
        unit = "tokens/s" if self.seq_length else "samples/s"
        plot(THROUGHPUT, unit, batch * (self.seq_length or 1) / times, is_timed & (batch != 0))

    def _has_chart(self, name: str) -> bool:
        """Adds one while there is room."""
        if name not in self.all_charts and len(self.all_charts) < _MOST_CHARTS:
            self.all_charts[name] = Chart(
                _SHORT.get(name, name), name.replace("_", " ").capitalize()
            )
        return name in self.all_charts

    def _plot(self, chart: str, label: str, row: Row, value: float | None) -> None:
        if value is not None and (curve := self._curve(chart, label)):
            curve.add(row["iteration"] or 0, value)

    def _keep(self, table: str, row: Row) -> None:
        if self.keep_rows:
            self._rows.setdefault(table, []).append(row)

    def _curve(self, chart: str, label: str) -> Curve | None:
        curves = self.all_charts[chart].curves
        has_room = label in curves or len(curves) < _MAX_CURVES
        return curves.setdefault(label, Curve()) if has_room else None
