"""Traces in Chrome's trace event format, which Perfetto opens."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from engines.prefetch import trace_file
from engines.prefetch.analysis import READS, Analysis
from engines.prefetch.events import MAX_LAYER, Event, Firing, Step

_Record = dict[str, Any]
_GROUPS = ("steps", "layer", "reads", "wasted")  # of tracks, from the top
_MOST_AT_ONCE = 1024


def text(traces: Sequence[tuple[str, Path]]) -> Iterator[str]:
    """One JSON object, in pieces. Each named trace is a process in it."""
    yield '{"displayTimeUnit": "ms", "traceEvents": ['
    separator = "\n"
    for process, (name, path) in enumerate(traces, 1):
        for record in _Process(name).records(path):
            yield separator + json.dumps({**record, "pid": process})
            separator = ",\n"
    yield "\n]}\n"


class _Process:
    def __init__(self, name: str) -> None:
        self._name = name
        self._named: set[int] = set()
        self._free_from = defaultdict[str, list[float]](list)  # for each track of a group

    def records(self, path: Path) -> Iterator[_Record]:
        yield {"ph": "M", "name": "process_name", "args": {"name": self._name}}
        analysis = Analysis()  # which finds the steps of an hprof file
        for entry in trace_file.entries(path):
            if step := analysis.add(entry):
                yield from self._step(step)
            event = entry.event if isinstance(entry, Firing) else entry
            if isinstance(event, Event):
                yield from self._event(event)

    def _step(self, step: Step) -> Iterator[_Record]:
        record = {"name": step.mode, "cat": "step", "args": {"gen": step.gen}}
        return self._on("steps", 0, record | _times(step.start, step.end))

    def _event(self, event: Event) -> Iterator[_Record]:
        facts = {name: getattr(event, name) for name in ("gen", "layer", "expert")}
        args = {name: value for name, value in facts.items() if value >= 0}
        args |= {"bytes": event.bytes} if event.bytes else {}
        record = {"name": event.kind, "cat": event.kind, "args": args}
        record |= _times(event.start, event.end)
        if event.kind not in (*READS, "wasted"):
            return self._on("layer", max(event.layer, 0), record)
        group = "wasted" if event.kind == "wasted" else "reads"
        return self._on(group, self._free_track(group, event), record)

    def _free_track(self, group: str, event: Event) -> int:
        """Spans on one track must not overlap, and reads do."""
        ends = self._free_from[group]
        number = next((n for n, end in enumerate(ends) if end <= event.start), len(ends))
        number = min(number, _MOST_AT_ONCE)
        ends[number : number + 1] = [event.end]
        return number

    def _on(self, group: str, number: int, record: _Record) -> Iterator[_Record]:
        track = 1 + _GROUPS.index(group) * (MAX_LAYER + 1) + number
        if track not in self._named:
            self._named.add(track)
            name = group if group == "steps" else f"{group} {number}"
            yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": name}}
        yield record | {"tid": track}


def _times(start: float, end: float) -> _Record:
    """In microseconds, rounded before the subtraction so that neighbours still meet."""
    first, last = round(start * 1e6), round(end * 1e6)
    if start == end:
        return {"ph": "i", "s": "t", "ts": first}
    return {"ph": "X", "ts": first, "dur": last - first}
