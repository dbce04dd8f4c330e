"""Finds a run's results, and where its traces are, in its log."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.formats import sweep_marks
from engines.logs.io import text
from engines.logs.io.keywords import Keywords, line_at
from engines.logs.metrics.charts import Chart, Progress
from engines.prefetch import log_lines
from engines.prefetch.analysis import MAX_MODES, MOST_TEXT

_LONGEST_LINE = (8 << 10) + 12 * MOST_TEXT  # JSON may take that many for a character
_MOST_RUNS = 4000


@dataclass
class LoggedRun:
    """One trace, such as that of one point of a sweep."""

    label: str
    trace: str | None
    results: list[str] = field(default_factory=list)  # JSON objects, one for each mode

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [*map(json.loads, self.results)]


@dataclass(kw_only=True)
class PrefetchParser(sweep_marks.SweepParser):
    keywords = Keywords(*log_lines.KEYWORDS, *sweep_marks.KEYWORDS)
    headings = {
        "prefetch": {
            **{name: name.title() for name in ("mode", "width", "cap", "cache", "readers")},
            "tokens_per_s": "Tokens/s",
            "peak_gib": "Peak GiB",
            "step_s": "Step s",
            "stall_s": "Stall s",
            "hit_rate": "Hit rate",
            "recall": "Recall",
            "verdict": "Callbacks",
        },
    }

    runs: list[LoggedRun] = field(default_factory=list)
    done: int = 0
    total: int = 0
    charts: list[Chart] = field(default_factory=list)

    @property
    def progress(self) -> Progress | None:
        own = Progress(self.done, self.total, None) if self.total else None
        return self.sweep.progress or own

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {"iterations": [], "prefetch": [row for run in self.runs for row in run.rows]}

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        good = []
        for start in self.keywords.lines(block):
            if self._read(offset + start, text.plain_line(line_at(block, start, _LONGEST_LINE))):
                good.append(start)
        del self.runs[:-_MOST_RUNS]
        return StepOffsets(good)

    def _read(self, offset: int, line: str) -> bool:
        """Returns whether the line shows the workload at work."""
        if self.sweep.read(offset, line):
            if not self.sweep.steps:  # a requeued sweep starts over, and repeats what it keeps
                self.runs.clear()
        elif trace := log_lines.TRACE.search(line):
            step = self.sweep.current
            self.runs.append(LoggedRun(step.label if step else "", trace[1].rstrip()))
        elif progress := log_lines.PROGRESS.search(line):
            self.done, self.total = int(progress[1]), int(progress[2])
            return True
        elif (result := log_lines.RESULT.search(line)) and (row := _row(result[1])):
            if not self.runs or len(self.runs[-1].results) == MAX_MODES:
                self.runs.append(LoggedRun("", None))
            self.runs[-1].results.append(json.dumps(row))
            return True
        return False


def _row(written: str) -> dict[str, Any] | None:
    """None for a line that was damaged, as when two processes write at once."""
    with suppress(ValueError, RecursionError, KeyError, TypeError, OverflowError):
        row: dict[str, Any] = json.loads(written)
        names = {key for key, value in row.items() if isinstance(value, str)}
        numbers = [value for key, value in row.items() if key not in names and value is not None]
        is_sound = all(
            map(math.isfinite, [*numbers, row["step_s"], row["stall_s"], row["hit_rate"]])
        )
        if is_sound and "mode" in names and names <= log_lines.WORDS:
            return row
    return None


PARSER = PrefetchParser
