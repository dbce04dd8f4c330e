"""Builds a training run's curves and progress from its log."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from engines.logs import text
from engines.logs.alerts import KEPT, Losses
from engines.logs.curve import Curve
from engines.logs.failure import Steps
from engines.logs.needles import Needles, line_at
from engines.logs.pace import RECENT, Pace
from engines.logs.reading import Chart, ExpertLoad, Progress
from engines.megatron import log_lines, log_pace
from engines.megatron.log_lines import Row

if TYPE_CHECKING:
    from engines.megatron.log_steps import Flags, Floats, StepTable

NEEDLES = Needles(*log_lines.NEEDLES, *log_pace.NEEDLES)
_LONGEST_LINE = 256 << 10
_MAX_CURVES = 8  # on one chart
_STRETCHES = 512  # of a long run, each of which keeps its extremes
_PLOTTED = {
    "iteration",
    "total_iterations",
    "loss",
    "step_s",
    "grad_norm",
    "tflops_per_gpu",
    "global_batch_size",
    "nan_iterations",
}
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


@dataclass(kw_only=True)
class TrainingReader:
    keep_rows: bool
    all_charts: dict[str, Chart] = field(
        default_factory=lambda: {name: Chart(name, title) for name, title in _TITLES.items()}
    )
    expert_load: ExpertLoad | None = None
    pace: Pace = field(default_factory=Pace)
    losses: Losses = field(default_factory=Losses)
    seq_length: int | None = None
    steps_seen: int = 0

    def __post_init__(self) -> None:
        self._rows: dict[str, list[dict[str, Any]]] = {"iterations": []}

    @property
    def charts(self) -> list[Chart]:
        return [chart for chart in self.all_charts.values() if chart.curves]

    @property
    def progress(self) -> Progress | None:
        pace = self.pace
        return Progress(pace.done, pace.total, pace.step_s) if self.steps_seen else None

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        if self.expert_load is None:
            return self._rows
        load = self.expert_load
        rows = [
            {"iteration": load.iteration, "layer": layer, "tokens": tokens}
            for layer, tokens in load.tokens.items()
        ]
        return {**self._rows, "expert_load": rows}

    def feed(self, offset: int, block: bytes) -> Steps:
        return self.feed_and_find(offset, block, NEEDLES)[0]

    def feed_and_find(self, offset: int, block: bytes, needles: Needles) -> tuple[Steps, list[int]]:
        """`needles` include our own. Also returns where the lines that hold one start."""
        from engines.megatron import log_shapes, log_steps  # numpy would delay the first frame

        alike, gaps, line_ends = log_shapes.read(block, self._is_wanted)
        singles: list[tuple[int, Row]] = []
        others: list[tuple[int, str]] = []
        for start in needles.lines_within(block, gaps):
            line = text.decode(line_at(block, start, _LONGEST_LINE))
            line = text.plain(line) if "\x1b" in line else line
            singles += [(start, row) for row in log_lines.iterations(line)]
            others.append((start, line))
            self.seq_length = log_lines.seq_length(line) or self.seq_length
        steps = Steps()
        starts: Sequence[int] = ()
        if alike or singles:
            table = log_steps.StepTable(alike, singles)
            self._take_pace(table)
            self._plot_steps(table)
            steps, starts = self._take_losses(offset, table), table.starts.data
            self._rows["iterations"] += table.rows() if self.keep_rows else []
        for _, line in others:
            self._read_other(line)
        log_pace.follow(self.pace, offset, block, starts, others)
        return replace(steps, line_ends=line_ends), [start for start, _ in others]

    def _is_wanted(self, name: str) -> bool:
        return self.keep_rows or name in _PLOTTED or name.endswith("_loss")

    def _read_other(self, line: str) -> None:
        for row in log_lines.validations(line):
            self._keep("validation", row)
            self._plot(LOSS, f"validation {row.get('set', '')}".strip(), row, row["loss"])
        for row in log_lines.memories(line):
            self._memory(row)
        self.expert_load = log_lines.expert_load(line) or self.expert_load

    def _take_pace(self, table: "StepTable") -> None:
        pace = self.pace
        before = [pace.done] if self.steps_seen else []
        *before, pace.done = *before, *map(int, table.iterations[-2:])
        if before and before[-1] < pace.done:
            pace.stride = pace.done - before[-1]
        pace.total = int(table.column("total_iterations")[0][-1])
        times, is_timed = table.step_times()
        pace.step_times = [*pace.step_times, *times[is_timed][-RECENT:].tolist()][-RECENT:]
        self.steps_seen += len(times)

    def _take_losses(self, offset: int, table: "StepTable") -> Steps:
        losses, is_there = table.losses()
        columns = (table.iterations.astype(int), losses, table.starts + offset)
        self.losses.extend(*(column[is_there][-KEPT:].tolist() for column in columns))
        return table.health(losses, is_there)

    def _plot_steps(self, table: "StepTable") -> None:
        def plot(chart: str, label: str, values: "Floats", is_there: "Flags") -> None:
            if is_there.any() and (curve := self._curve(chart, label)):
                for x, y in table.outline(values, is_there, self.steps_seen // _STRETCHES):
                    curve.add(x, y)

        plot(LOSS, "train", *table.losses())
        plot(GRADIENT, "norm", *table.column("grad_norm"))
        tflops, _ = table.column("tflops_per_gpu")
        plot(TFLOPS, "TFLOP/s", tflops, tflops != 0)
        for name in table.names:
            if name.endswith("_loss"):
                plot(AUXILIARY, name.removesuffix("_loss").replace("_", " "), *table.column(name))
        times, is_timed = table.step_times()
        plot(STEP, "seconds", times, is_timed)
        batch, _ = table.column("global_batch_size")
        unit = "tokens/s" if self.seq_length else "samples/s"
        plot(THROUGHPUT, unit, batch * (self.seq_length or 1) / times, is_timed & (batch != 0))

    def _memory(self, row: Row) -> None:
        """Plots the fullest rank."""
        self._keep("memory", row)
        for name in ("max_allocated_mb", "max_reserved_mb", "max_resident_mb"):
            if (size := row.get(name)) is not None:
                label = name.removesuffix("_mb").replace("_", " ")
                curve = self.all_charts[MEMORY].curves.get(label)
                if curve and curve.points[-1][0] == row["iteration"]:
                    size = max(size, curve.points[-1][1])
                self._plot(MEMORY, label, row, size)

    def _plot(self, chart: str, label: str, row: Row, value: float | None) -> None:
        if value is not None and (curve := self._curve(chart, label)):
            curve.add(row["iteration"] or 0, value)

    def _curve(self, chart: str, label: str) -> Curve | None:
        curves = self.all_charts[chart].curves
        has_room = label in curves or len(curves) < _MAX_CURVES
        return curves.setdefault(label, Curve()) if has_room else None

    def _keep(self, table: str, row: Row) -> None:
        if self.keep_rows:
            self._rows.setdefault(table, []).append(row)
