"""The scheduler beside msmodelslim's, and against the best that any schedule could do."""

import asyncio
import json
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.result import Result

_ROOT = Path(__file__).parents[1]
_RIG = _ROOT / ".rigs/msmodelslim/python"

Tables = list[dict[str, Any]]
Measure = Callable[[Tables, int, str], float]

WORKLOADS: dict[str, Tables] = {
    "even": [{"exec_s": 0.25, "repeat": 16}],
    "alternating": [{"exec_s": 1.0}, {"exec_s": 0.1}] * 6,
    "straggler": [{"exec_s": 0.25, "repeat": 12}, {"exec_s": 3.0}],
    "chains": [{"exec_s": 0.4, "repeat": 2, "dependencies": [f"layers.{n}"]} for n in range(4)],
    "sync-heavy": [{"exec_s": 0.02, "sync_s": 0.07, "repeat": 3}],
    "overlap": [{"exec_s": 0.3, "sync_s": 0.1, "repeat": 12}],
}
# The work divided by the ranks, but for 4 ranks on alternating, where one must take two long
# tasks, and on straggler, whose longest task decides.
BEST_S = {
    "even": {2: 2.0, 4: 1.0},
    "alternating": {2: 3.3, 4: 2.0},
    "straggler": {2: 3.0, 4: 3.0},
    "chains": {2: 1.6, 4: 0.8},
}
_NO_TARGET = math.inf


@contextmanager
def _measuring() -> Iterator[Measure]:
    command = [str(_RIG), "-m", "benchmarks.dts_ranks"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=_ROOT) as ranks:

        def measure(tables: Tables, count: int, way: str) -> float:
            assert ranks.stdin
            assert ranks.stdout
            asked = {"tables": tables, "ranks": count, "way": way}
            print(json.dumps(asked), file=ranks.stdin, flush=True)
            return float(ranks.stdout.readline())

        yield measure


def _median_of(count: int, measure: Measure, tables: Tables, ranks: int, way: str) -> float:
    return median(measure(tables, ranks, way) for _ in range(count))


def _schedules(ranks: int) -> Iterator[Result]:
    with _measuring() as measure:
        for name, tables in WORKLOADS.items():
            repeats = 5 if name == "sync-heavy" else 1  # 3% of it is only 8 ms
            ways = ("their static", "their queue", "ours", "ours, costs")
            static, queue, plain, hinted = (
                _median_of(repeats, measure, tables, ranks, way) for way in ways
            )
            label, theirs = f"{name} x{ranks}", min(static, queue)
            yield Result(f"{label} / theirs", plain, "s", 1.03, theirs)
            yield Result(f"{label}, costs / theirs", hinted, "s", 1.03, theirs)
            if name in BEST_S:
                yield Result(f"{label}, costs / best", hinted, "s", 1.07, BEST_S[name][ranks])
                yield Result(f"{label} / best", plain, "s", _NO_TARGET, BEST_S[name][ranks])
            elif name == "overlap":
                overlapped = measure(tables, ranks, "ours, overlap")
                yield Result(f"{label}, allowed / theirs", overlapped, "s", 1.03, theirs)


def dts_two_ranks() -> Iterator[Result]:
    return _schedules(2)


def dts_four_ranks() -> Iterator[Result]:
    return _schedules(4)


def dts_sync() -> Iterator[Result]:
    """200 tensors of up to 4 KiB, changed by one task or by a hundred."""
    splits: dict[str, Tables] = {
        "1 task": [{"exec_s": 0, "dependencies": ["small"]}],
        "100 tasks": [{"exec_s": 0, "dependencies": [f"small.{n}"]} for n in range(100)],
    }
    with _measuring() as measure:
        for ranks in (2, 4):
            for name, tables in splits.items():
                ours = _median_of(5, measure, tables, ranks, "ours")
                theirs = _median_of(3, measure, tables, ranks, "their static")
                yield Result(f"200 tensors, {name} x{ranks}", ours, "s", 0.1, theirs)


def dts_overhead() -> Iterator[Result]:
    """All of run(), over the number of tasks, which do nothing."""
    with _measuring() as measure:
        for count in (200, 2000):
            tables = [{"exec_s": 0, "repeat": count}]
            ours, theirs = (
                _median_of(5, measure, tables, 2, way) / count * 1e3
                for way in ("ours", "their queue")
            )
            yield Result(f"each of {count} empty tasks x2", ours, "ms", 0.4)
            yield Result(f"{count} empty tasks x2 / their queue", ours, "ms", _NO_TARGET, theirs)


def timeline_frame() -> Iterator[Result]:
    """Drawing 8 lanes, once they are indexed."""
    from textual.app import App

    from engines.spans import Lane, Span
    from tui_app.panes.dts.runs import LOOKS
    from tui_app.widgets.timeline import Timeline

    async def frame_ms(count: int) -> float:
        each, timeline, times = count // 8, Timeline(LOOKS), []
        spans = [Span(n, n + 0.8, "exec" if n % 3 else "sync", f"t{n}") for n in range(each)]
        async with (app := App[None]()).run_test(size=(160, 12)) as pilot:
            await app.mount(timeline)
            timeline.show([Lane(f"rank {n}", spans) for n in range(8)], each)
            await pilot.pause()
            for _ in range(30):
                start = time.perf_counter()
                timeline.render()
                times.append(time.perf_counter() - start)
                await asyncio.sleep(0)
        return median(times) * 1e3

    many, few = (asyncio.run(frame_ms(count)) for count in (100_000, 1000))
    yield Result("timeline of 100,000 spans / 1,000", many, "ms", 2, few)
