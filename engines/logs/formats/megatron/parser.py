"""Megatron's steps, validation, memory and expert load."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engines.logs.diagnosis.failure import Steps
from engines.logs.formats.megatron import line_parser, pauses
from engines.logs.formats.steps import LOSS, MEMORY, StepParser
from engines.logs.io.keywords import Keywords
from engines.logs.parser import Row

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


@dataclass(kw_only=True)
class MegatronParser(StepParser):
    keywords = Keywords(*line_parser.KEYWORDS, *pauses.KEYWORDS)

    def rows(self, line: str) -> Iterable[Row]:
        return line_parser.iterations(line)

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
        return self.feed_and_find(offset, block, self.keywords)[0]

    def feed_and_find(
        self, offset: int, block: bytes, keywords: Keywords
    ) -> tuple[Steps, list[int]]:
        """`keywords` include our own. Also returns where the lines that hold one start."""
        from engines.logs.formats.megatron import shapes  # numpy would delay the first frame

        alike, gaps, line_ends = shapes.read(block, self._is_wanted)
        singles: list[tuple[int, Row]] = []
        others: list[tuple[int, str]] = []
        for start in keywords.lines_within(block, gaps):
            line = self._line(block, start)
            singles += [(start, row) for row in self.rows(line)]
            others.append((start, line))
            self.seq_length = line_parser.seq_length(line) or self.seq_length
        steps = Steps()
        starts: Sequence[int] = ()
        if alike or singles:
            steps, table = self._take(offset, alike, singles)
            starts = table.starts.data
        for _, line in others:
            self._read_other(line)
        pauses.follow(self.timing, offset, block, starts, others)
        return replace(steps, line_ends=line_ends), [start for start, _ in others]

    def _is_wanted(self, name: str) -> bool:
        return self.keep_rows or name in _PLOTTED or name.endswith("_loss")

    def _read_other(self, line: str) -> None:
        for row in line_parser.validations(line):
            self._keep("validation", row)
            self._plot(LOSS, f"validation {row.get('set', '')}".strip(), row, row["loss"])
        for row in line_parser.memories(line):
            self._memory(row)
        self.expert_load = line_parser.expert_load(line) or self.expert_load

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

    def _keep(self, table: str, row: Row) -> None:
        if self.keep_rows:
            self._rows.setdefault(table, []).append(row)


PARSER = MegatronParser
