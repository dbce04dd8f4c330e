"""Megatron's steps, validation, memory and expert load."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.formats.megatron import line_parser, pauses
from engines.logs.formats.steps import LOSS, MEMORY, TFLOPS, StepParser
from engines.logs.io.keywords import Gaps, Keywords, line_end
from engines.logs.parser import Row


@dataclass(kw_only=True)
class MegatronParser(StepParser):
    keywords = Keywords(*line_parser.KEYWORDS, *pauses.KEYWORDS)
    unplotted = frozenset(
        "consumed_samples consumed_tokens skipped_samples decoupled_learning_rate"
        " loss_scale num_zeros actual_seqlen samples_per_second global_step".split()
    )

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

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        return self.feed_and_find(offset, block, self.keywords)[0]

    def feed_and_find(
        self, offset: int, block: bytes, keywords: Keywords
    ) -> tuple[StepOffsets, list[int]]:
        """`keywords` include our own. Also returns where the lines that hold one start."""
        from engines.logs.formats.megatron import shapes  # numpy would delay the first frame

        alike, gaps, line_ends = shapes.read(block, self._is_wanted)
        singles: list[tuple[int, Row]] = []
        others: list[tuple[int, str]] = []
        found = [*keywords.lines_within(block, gaps)]
        ends = [line_end(block, start) + 1 for start in found]
        for start in self.keywords.lines_within(block, Gaps(found, ends)):
            line = self._line(block, start)
            singles += [(start, row) for row in self.rows(line)]
            others.append((start, line))
            self.seq_length = line_parser.seq_length(line) or self.seq_length
        steps = StepOffsets()
        starts: Sequence[int] = ()
        iterations: Sequence[float] = ()
        if alike or singles:
            steps, table = self._take(offset, alike, singles)
            starts, iterations = table.starts.data, table.iterations.data
        for start, line in others:
            self._read_other(line)
            if loaded := line_parser.loaded_step(line):  # a restart that went back over no step
                restarts, stride = self.timing.restarts, self.timing.stride or 1
                if not any(loaded < step <= loaded + stride for step in restarts[-100:]):
                    restarts.append(loaded + 1)
            if tflops := line_parser.model_tflops(line):  # of the step on the next line
                at, due = bisect(starts, start), self.timing.done + (self.timing.stride or 1)
                step = iterations[at] if at < len(starts) else due
                self._plot(TFLOPS, "model TFLOP/s", {"iteration": step}, tflops)
        pauses.follow(self.timing, offset, block, starts, others)
        return replace(steps, line_ends=line_ends), found

    def _is_wanted(self, name: str) -> bool:
        return self.keep_rows or self.on_steps is not None or name not in self.unplotted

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


PARSER = MegatronParser
