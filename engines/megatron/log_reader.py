"""Builds a training run's curves and progress from its log."""

import math
import statistics
from collections import deque
from typing import Any

from engines.logs import text
from engines.logs.curve import Curve
from engines.logs.file import lines_holding
from engines.logs.reading import Chart, ExpertLoad, Progress
from engines.megatron import log_lines
from engines.megatron.log_lines import Row

_PACE_STEPS = 20
_MAX_CURVES = 8  # on one chart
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


class TrainingReader:
    def __init__(self, *, keep_rows: bool) -> None:
        self.expert_load: ExpertLoad | None = None
        self._keep_rows = keep_rows
        self._rows: dict[str, list[dict[str, Any]]] = {"iterations": []}
        self._charts = {name: Chart(name, title) for name, title in _TITLES.items()}
        self._latest: Row | None = None
        self._pace: deque[float] = deque(maxlen=_PACE_STEPS)
        self._seq_length: int | None = None

    @property
    def charts(self) -> list[Chart]:
        return [chart for chart in self._charts.values() if chart.curves]

    @property
    def progress(self) -> Progress | None:
        if self._latest is None:
            return None
        # The median, since first steps and checkpoints are far slower than the rest.
        pace = statistics.median(self._pace) if self._pace else None
        done, total = self._latest["iteration"], self._latest["total_iterations"]
        return Progress(int(done or 0), int(total or 0), pace)

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        if self.expert_load is None:
            return self._rows
        load = self.expert_load
        rows = [
            {"iteration": load.iteration, "layer": layer, "tokens": tokens}
            for layer, tokens in load.tokens.items()
        ]
        return {**self._rows, "expert_load": rows}

    def feed(self, block: bytes) -> list[int]:
        good_steps = []
        for start, raw in lines_holding(block, *log_lines.NEEDLES):
            line = text.decode(raw)
            line = text.plain(line) if "\x1b" in line else line
            for row in log_lines.iterations(line):
                self._iteration(row)
                if row["loss"] is not None and math.isfinite(row["loss"]):
                    good_steps.append(start)
            for row in log_lines.validations(line):
                self._keep("validation", row)
                self._plot(LOSS, f"validation {row.get('set', '')}".strip(), row, row["loss"])
            for row in log_lines.memories(line):
                self._memory(row)
            self.expert_load = log_lines.expert_load(line) or self.expert_load
            self._seq_length = log_lines.seq_length(line) or self._seq_length
        return good_steps

    def _iteration(self, row: Row) -> None:
        self._latest = row
        self._keep("iterations", row)
        loss, step_s = row["loss"], row["step_s"]
        # Megatron leaves the loss out of a step that gave NaN.
        self._plot(
            LOSS, "train", row, math.nan if loss is None and row.get("nan_iterations") else loss
        )
        self._plot(GRADIENT, "norm", row, row.get("grad_norm"))
        self._plot(TFLOPS, "TFLOP/s", row, row.get("tflops_per_gpu") or None)
        for name, value in row.items():
            if name.endswith("_loss"):
                self._plot(AUXILIARY, name.removesuffix("_loss").replace("_", " "), row, value)
        if step_s and 0 < step_s < math.inf:
            self._pace.append(step_s)
            self._plot(STEP, "seconds", row, step_s)
            if batch := row.get("global_batch_size"):
                unit = "tokens/s" if self._seq_length else "samples/s"
                self._plot(THROUGHPUT, unit, row, batch * (self._seq_length or 1) / step_s)

    def _memory(self, row: Row) -> None:
        """Plots the fullest rank."""
        self._keep("memory", row)
        for name in ("max_allocated_mb", "max_reserved_mb", "max_resident_mb"):
            if (size := row.get(name)) is not None:
                label = name.removesuffix("_mb").replace("_", " ")
                curve = self._charts[MEMORY].curves.get(label)
                if curve and curve.points[-1][0] == row["iteration"]:
                    size = max(size, curve.points[-1][1])
                self._plot(MEMORY, label, row, size)

    def _plot(self, chart: str, label: str, row: Row, value: float | None) -> None:
        curves = self._charts[chart].curves
        if value is not None and (label in curves or len(curves) < _MAX_CURVES):
            curves.setdefault(label, Curve()).add(row["iteration"] or 0, value)

    def _keep(self, table: str, row: Row) -> None:
        if self._keep_rows:
            self._rows.setdefault(table, []).append(row)
