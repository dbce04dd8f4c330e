"""Follows the event files of one launch, and lays its runs end to end on one time axis."""

import json
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.dts.verdict import Bounds, Figures
from engines.errors import UserError, explained
from engines.logs.io.file import open_log
from engines.logs.metrics.curve import Curve
from engines.spans import Lane, Span, Track

FORMAT = 1
MOST_SPANS = 500_000
_READ_PER_POLL = 2 << 20
_FILE = re.compile(r"rank-(0|[1-9]\d{0,5})\.jsonl")
_MOST_POINTS = 240
_LONGEST_S = 1e9
_SPANS = ("exec", "local", "sync")


@dataclass
class _Run:
    entered: float  # when rank 0 called run()
    start: float  # when the ranks met, from which their times count
    world_size: int
    tasks: int
    mode: str
    end: float | None = None  # once rank 0 has ended it
    done: int = 0
    exec_s: float = 0
    longest_s: float = 0
    chain_s: float = 0
    sync_s: float = 0
    busy_s: dict[int, float] = field(default_factory=dict)
    exposed_s: dict[int, float] = field(default_factory=dict)
    syncs: dict[int, tuple[float, float]] = field(default_factory=dict)


@dataclass
class _Rank:
    number: int
    offset: int = 0
    run: _Run | None = None
    time: float = 0
    every: list[Span] = field(default_factory=list)
    tasks: list[Span] = field(default_factory=list)
    syncs: list[Span] = field(default_factory=list)
    unfinished: list[Span] = field(default_factory=list)

    def counts(self, span: Span) -> bool:
        """Work that every rank repeats is useful only once."""
        return span.kind == "exec" or (span.kind == "local" and self.number == 0)


class Trace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problem: str | None = None
        self._ranks: dict[int, _Rank] = {}
        self._runs: dict[int, _Run] = {}
        self._work, self._new_work = Track(), list[Span]()
        self._count, self._overlapped_s = 0, 0.0

    def advance(self) -> bool:
        """Read on for a while. Returns whether there is more."""
        is_behind = False
        try:
            with explained(f"read {self.folder}"):
                names = os.listdir(self.folder) if self.folder.exists() else []  # noqa: PTH208
            numbers = sorted(int(found[1]) for found in map(_FILE.fullmatch, names) if found)
            for number in numbers:
                rank = self._ranks.setdefault(number, _Rank(number))
                is_behind |= self._read(rank, max(64 << 10, _READ_PER_POLL // len(numbers)))
        except UserError as error:
            self.problem, is_behind = str(error), False
        self._work.extend(self._new_work)
        self._new_work.clear()
        return is_behind

    def break_off(self) -> None:
        """The job is over, so whatever was still going on was cut short."""
        for rank in self._ranks.values():
            cuts = [_cut(span) for span in rank.unfinished if span.kind != "cut"]
            rank.unfinished = [span for span in rank.unfinished if span.kind != "cut"] + cuts

    @property
    def latest(self) -> _Run | None:
        return next(reversed(self._runs.values()), None)

    @property
    def tasks(self) -> int:
        return sum(run.tasks for run in self._runs.values())

    @property
    def end(self) -> float:
        return max((rank.time for rank in self._ranks.values()), default=0)

    @property
    def boundaries(self) -> list[float]:
        return [run.entered for run in self._runs.values()][1:]

    def lanes(self, *, with_room: bool) -> list[Lane]:
        """`with_room`, syncs that hide behind tasks get lanes of their own."""
        is_split = with_room and self._overlapped_s > self.end / 50
        lanes = []
        for number, rank in sorted(self._ranks.items()):
            if is_split:
                tasks = [span for span in rank.unfinished if span.kind != "sync"]
                syncs = [span for span in rank.unfinished if span.kind == "sync"]
                lanes += [Lane(f"rank {number}", rank.tasks, tasks)]
                lanes += [Lane("  sync", rank.syncs, syncs)]
            else:
                lanes.append(Lane(f"rank {number}", rank.every, rank.unfinished))
        return lanes

    def speedup(self) -> Curve:
        """Task time so far over time so far, as far as every rank has reported."""
        horizon, running = self._horizon, self._running()
        if horizon < 1e-6:
            return Curve()
        step = 0.025 * 2 ** max(0, math.ceil(math.log2(horizon / 0.025 / _MOST_POINTS)))
        times = [*(step * n for n in range(1, math.ceil(horizon / step - 1e-6))), horizon]
        return Curve([(t, (self._work.covered(t) + running.covered(t)) / t) for t in times])

    def figures(self) -> list[Figures]:
        """With the tasks that are still running."""
        found = []
        for run in self._runs.values():
            exec_s, longest_s, busy_s = run.exec_s, run.longest_s, dict(run.busy_s)
            until = self._horizon if run.end is None else run.end
            for rank in self._ranks.values() if run is self.latest else ():
                for span in (s for s in rank.unfinished if s.kind in ("exec", "local")):
                    so_far_s = max(0, min(span.end, until) - span.start)
                    exec_s += so_far_s * rank.counts(span)
                    longest_s = max(longest_s, so_far_s * (span.kind == "exec"))
                    busy_s[rank.number] = busy_s.get(rank.number, 0) + so_far_s
            bounds = Bounds(
                longest_s,
                max(run.chain_s, longest_s),
                max(busy_s.values(), default=0),
                min(run.exposed_s.values(), default=0),
            )
            times, is_shared = (
                (exec_s, run.sync_s, max(0, until - run.entered)),
                run.mode != "no-parallel",
            )
            found.append(Figures(run.world_size, run.done, *times, is_shared, bounds, run.mode))
        return found

    @property
    def _horizon(self) -> float:
        """A rank that has died, or sat a run out, must not hold the others back for long."""
        return min((r.time for r in self._ranks.values() if r.time > self.end - 2), default=0)

    def _running(self) -> Track:
        track = Track()
        track.extend(
            [s for rank in self._ranks.values() for s in rank.unfinished if rank.counts(s)]
        )
        return track

    def _read(self, rank: _Rank, most: int) -> bool:
        path = self.folder / f"rank-{rank.number}.jsonl"
        with open_log(path) as file:
            block = file.whole_lines(rank.offset, most)
            is_behind = file.size - rank.offset > most
        if is_behind and not block:
            raise UserError(f"{path} is damaged: it has a line of over {most >> 10} KiB")
        for line in block.splitlines(keepends=True):
            if self._count >= MOST_SPANS:
                raise UserError(f"only the first {MOST_SPANS:,} spans are drawn")
            try:
                if line.strip() and not self._take(rank, json.loads(line), path):
                    return False
            except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
                self.problem = f"{path} is damaged at byte {rank.offset}, so spans may be missing"
            rank.offset += len(line)
        return is_behind

    def _take(self, rank: _Rank, event: Any, path: Path) -> bool:
        """False if it must wait: rank 0's file says where each run starts."""
        kind, run = event["event"], rank.run
        if kind == "run":
            if event["format"] != FORMAT:
                raise UserError(f"{path} has format {event['format']}, from a newer moetui")
            if rank.number == 0 and event["run"] not in self._runs:
                sizes = max(1, int(event["world_size"])), int(event["tasks"])
                met = rank.time + _seconds(event.get("waited", 0))
                self._runs[event["run"]] = _Run(rank.time, met, *sizes, str(event["mode"]))
            rank.run = self._runs.get(event["run"])
            return rank.run is not None
        if run is None:
            raise ValueError("no run has begun")
        if kind in ("tick", "end"):
            time = _seconds(event["time"])
            rank.unfinished = [_span(run, each, time) for each in event.get("open", ())]
            rank.time = max(rank.time, run.start + time)
            if kind == "end" and rank.number == 0:
                run.end = run.start + time
        elif kind in _SPANS:
            self._add(rank, run, _span(run, event, _seconds(event["end"])), event)
        return True

    def _add(self, rank: _Rank, run: _Run, span: Span, event: Any) -> None:
        length_s = span.end - span.start
        if span.kind == "sync":
            # It counts from when the last rank joined in.
            start, end = run.syncs.get(event["task"], (0, 0))
            run.syncs[event["task"]] = now = max(start, span.start), max(end, span.end)
            run.sync_s += (now[1] - now[0]) - (end - start)
            overlap_s = min(length_s, _seconds(event.get("overlap", 0)))
            run.exposed_s[rank.number] = run.exposed_s.get(rank.number, 0) + length_s - overlap_s
            self._overlapped_s += overlap_s
        else:
            run.chain_s = max(run.chain_s, _seconds(event.get("chain", 0)))
            run.busy_s[rank.number] = run.busy_s.get(rank.number, 0) + length_s
            run.longest_s = max(run.longest_s, length_s * (span.kind == "exec"))
        if rank.counts(span):
            run.done += not event.get("unfinished")
            run.exec_s += length_s
            self._new_work.append(span)
        spans = [span, *([_cut(span)] * ("unfinished" in event))]
        (rank.syncs if span.kind == "sync" else rank.tasks).extend(spans)
        rank.every += spans
        rank.unfinished = [each for each in rank.unfinished if each.kind != span.kind]
        rank.time = max(rank.time, span.end)
        self._count += 1


def _span(run: _Run, event: Any, end: float) -> Span:
    start, kind = _seconds(event["start"]), str(event["event"])
    if kind not in _SPANS:
        raise ValueError("not a span")
    return Span(run.start + start, run.start + max(start, end), kind, str(event["name"]))


def _cut(span: Span) -> Span:
    return Span(span.end, span.end, "cut", span.label)


def _seconds(value: Any) -> float:
    if not 0 <= value < _LONGEST_S:
        raise ValueError("not a time")
    return float(value)
