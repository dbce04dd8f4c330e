"""Reads the summaries of our scheduler and of msmodelslim's, and the steps of a scaling run."""

import re
from dataclasses import dataclass, field
from typing import Any

from engines.dts import scaling, summary
from engines.dts.log_runs import Launch, Summary
from engines.dts.quantizing import report
from engines.dts.verdict import Bounds
from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.formats import sweep_marks
from engines.logs.io.keywords import Keywords
from engines.logs.metrics.charts import Chart

# Without the prefix, whose brackets do not survive every locale and editor.
OWN_LINES = (b"Summary: tasks=", b"Executors: from=", b"Bounds: longest_s=", b" Events: /")
REPEATED = "|".join(keyword.decode() for keyword in OWN_LINES)
_MOST_KEPT = 20_000  # summaries, unless all rows are wanted

_N, _S = r"(\d{1,9})", r"(\d{1,12}(?:\.\d{1,12})?)"
_SUMMARY = re.compile(
    rf"{summary.SUMMARY}tasks={_N} +world_size=([1-9]\d{{0,8}}) +rank={_N} +my_tasks=\d+"
    rf" +exec_s={_S} +my_exec_s=\S+ +sync_s={_S} +my_sync_s=\S+ +t_run_wall_s={_S}"
    rf" +(?:speedup={_S} +queue=(shared|static_rr|\w+)|mode=([a-z-]{{1,40}}))"
)
_EXECUTORS = re.compile(rf"{summary.EXECUTORS}from={_N} ranks=(\d{{1,9}}(?:,\d{{1,9}})*)")
_BOUNDS = re.compile(
    rf"{summary.BOUNDS}longest_s={_S} chain_s={_S} busiest_s={_S} exposed_sync_s={_S}"
)
_EVENTS = re.compile(rf"DTS\S{{1,3}} {summary.EVENTS}(/.*/\d{{8}}-\d{{6}}-[0-9a-f]{{8}})")
_POLICIES = {queue: policy for policy, queue in summary.QUEUES.items()}


@dataclass(kw_only=True)
class DtsParser(sweep_marks.SweepParser):
    keywords = Keywords(*OWN_LINES, *report.KEYWORDS, *sweep_marks.KEYWORDS)
    headings = {
        "quantize": {
            "bits": "Bits",
            "experts": "Experts",
            "error_percent": "Error %",
            "source_gib": "From GiB",
            "size_gib": "To GiB",
            "path": "Path",
        },
        "quantize_layers": {"layer": "Layer", "error_percent": "Error %"},
        "scaling": {
            "ranks": "Ranks",
            "policy": "Policy",
            "wall_s": "Wall s",
            "speedup": "Measured speedup",
            "efficiency": "Efficiency",
            "limit": "Limit",
        },
        "dts": {
            "tasks": "Tasks",
            "world_size": "Ranks",
            "mode": "Mode",
            "exec_s": "Exec s",
            "sync_s": "Sync s",
            "wall_s": "Wall s",
            "speedup": "Speedup",
            "limit": "Limit",
        },
    }

    launches: list[Launch] = field(default_factory=list)
    executors: list[int] = field(default_factory=list)  # these two are for the next summary
    bounds: Bounds | None = None
    quantized: dict[str, Any] = field(default_factory=dict)  # the latest result
    layer_errors: dict[int, float] = field(default_factory=dict)

    @property
    def charts(self) -> list[Chart]:
        if not self.launches or not (curve := scaling.by_run(self.launches[-1])).points:
            return []
        return [Chart("Speedup", "Speedup", {f"{self.launches[-1].world_size} ranks": curve})]

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        rows = [row for launch in self.launches for row in launch.rows]
        points = [point.row for point in scaling.measured(self.launches, self.sweep)]
        layers = [{"layer": n, "error_percent": e} for n, e in sorted(self.layer_errors.items())]
        tables = {"iterations": [], "dts": rows} | ({"scaling": points} if points else {})
        if self.quantized:
            tables |= {"quantize": [self.quantized], "quantize_layers": layers}
        return tables

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        """A summary counts as a step: the program got over the errors before it."""
        steps = self._read_drawings(offset, block)
        if not self.keep_rows:
            del self.launches[:-_MOST_KEPT]
            for launch in self.launches[-1:]:
                del launch.runs[:-_MOST_KEPT]
        return steps

    def _read(self, offset: int, line: str) -> bool:
        if self.sweep.read(offset, line):
            return False
        if said := report.read(line):
            self._note(*said)
            return said[0] == "result"
        if events := _EVENTS.search(line):
            self.launches.append(Launch(self._step, events=events[1]))
        if bounds := _BOUNDS.search(line):
            self.bounds = Bounds(*map(float, bounds.groups()))
        if self.keep_rows and (executors := _EXECUTORS.search(line)):
            self.executors[int(executors[1]) :] = map(int, executors[2].split(","))
        found = list(_SUMMARY.finditer(line))  # the lines of two ranks can run together
        for match in found:
            self._add(match)
        return bool(found)

    def _note(self, what: str, row: dict[str, Any]) -> None:
        if what == "result":
            self.quantized = row
        elif what == "layer":
            self.layer_errors[int(row["layer"])] = row["error_percent"]
        elif self.launches:
            self.launches[-1].task_s += row["seconds"]
            self.launches[-1].cpu_s += row["cpu_s"]

    @property
    def _step(self) -> int | None:
        return self.sweep.current.start if self.sweep.current else None

    def _add(self, match: re.Match[str]) -> None:
        tasks, world_size, rank = map(int, match.groups()[:3])
        exec_s, sync_s, wall_s = map(float, match.groups()[3:6])
        run = Summary(
            rank,
            tasks,
            world_size,
            exec_s,
            sync_s,
            wall_s,
            speedup=float(match[7]) if match[7] else None,
            mode=_POLICIES.get(match[8], match[8] or match[9]),
            bounds=self.bounds,
            executors=self.executors if tasks and len(self.executors) == tasks else None,
        )
        self.executors, self.bounds = [], None
        last = self.launches[-1] if self.launches else None
        if not (last and last.step == self._step and last.world_size in (None, world_size)):
            self.launches.append(Launch(self._step))
        self.launches[-1].runs.append(run)


PARSER = DtsParser
