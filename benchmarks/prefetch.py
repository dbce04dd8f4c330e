"""The prefetch extension and its demo. MLX is imported only by the benchmarks that need it."""

import mmap
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile
from typing import Any, Literal

from benchmarks.result import Result
from engines import home
from engines.prefetch import trace_file
from engines.prefetch.analysis import HITS, MISSES
from engines.prefetch.events import Event, Step
from engines.prefetch.settings import Settings, Shape
from profiles.core import outputs

_EXPERTS, _ROUNDS = 64, 41
_STRIDE, _READERS = Shape().expert_bytes, Settings().readers


def staging_reads() -> Iterator[Result]:
    import mlx.core as mx
    import moetui_prefetch as prefetch

    aligned, plain = (
        prefetch.staging_array(_EXPERTS, _STRIDE),
        mx.zeros((_EXPERTS, _STRIDE), mx.uint8),
    )
    with _blob() as path:
        yield _against_pread("staging, page cache bypassed", path, aligned, "bypass")
        yield _against_pread("staging, page cache cold", path, plain, "keep", is_cold=True)
        yield _against_pread("staging, page cache warm", path, plain, "keep")


def probe_cost() -> Iterator[Result]:
    """With both the probe and the trace on, and for long enough that both overflow."""
    from moetui_prefetch import _native

    events = 1_000_000
    for switch in (_native.staging_hprof_enable, _native.trace_enable):
        switch(True)
    seconds = _timed(lambda: _native.fire_probe(events))
    for switch in (_native.staging_hprof_enable, _native.trace_enable):
        switch(False)
    yield Result("probe, for each event", seconds / events * 1e6, "us", 1)


def prefetch_demo() -> Iterator[Result]:
    began = time.monotonic()
    (demand, ahead), _ = _run_demo()
    yield Result("prefetch-demo, whole", time.monotonic() - began, "s", 30)
    for name, key, limit in (("stall", "stall_s", 0.65), ("step", "step_s", 1)):
        yield Result(f"prefetch-demo, {name}", ahead[key] * 1e3, "ms", limit, demand[key] * 1e3)


def perfect_prediction() -> Iterator[Result]:
    (demand, ahead), trace = _run_demo("--set", "prefetch.predictor=perfect")
    hideable = _hideable_s(trace) / demand["steps"]
    left = max(0, hideable - (demand["stall_s"] - ahead["stall_s"]))
    yield Result("hideable stall that is left", left * 1e3, "ms", 0.2, hideable * 1e3)


def _hideable_s(trace: Path) -> float:
    """Of each stall on demand, as much as the compute since the previous layer got its experts."""
    entries = [*trace_file.entries(trace)]
    steps = {e.gen: e for e in entries if isinstance(e, Step) and e.mode == "demand"}
    waits = defaultdict[int, dict[int, tuple[float, float]]](dict)
    for event in entries:
        if isinstance(event, Event) and event.gen in steps:
            if event.kind == "stall":
                waits[event.gen][event.layer] = event.start, event.end
            elif event.kind in (*HITS, *MISSES):
                waits[event.gen].setdefault(event.layer, (event.start, event.start))
    total = 0.0
    for gen, step in steps.items():
        since = step.start
        for start, end in sorted(waits[gen].values()):
            total, since = total + min(end - start, start - since), end
    return total


def _run_demo(*words: str) -> tuple[list[dict[str, Any]], Path]:
    command = Path(sys.executable).with_name("moetui")
    subprocess.run(
        [command, "run", "prefetch-demo", "--wait", *words], check=True, capture_output=True
    )
    trace = max(home.jobs_folder().glob("*/trace-*.jsonl"), key=os.path.getmtime)
    source = outputs.find(trace.parent.name)
    reading = source.scan()
    reading.advance(finished=True)
    return reading.parser.tables()["prefetch"], trace


@contextmanager
def _blob() -> Iterator[str]:
    with NamedTemporaryFile(dir=os.environ["MOETUI_HOME"]) as file:
        for _ in range(_EXPERTS):
            file.write(os.urandom(_STRIDE))
        file.flush()
        os.fsync(file.fileno())
        yield file.name


def _against_pread(
    name: str, path: str, staging: Any, mode: Literal["bypass", "keep"], *, is_cold: bool = False
) -> Result:
    """The baseline reads whole experts on as many threads, straight into aligned memory."""
    import mlx.core as mx
    import moetui_prefetch as prefetch

    prefetch.staging_configure(readers=_READERS, page_cache=mode)
    experts = [*range(_EXPERTS)]
    memory = mmap.mmap(-1, _EXPERTS * _STRIDE, mmap.MAP_PRIVATE)
    if mode == "bypass":
        memory.madvise(mmap.MADV_HUGEPAGE)  # as staging_array does
    descriptor = os.open(path, os.O_RDONLY | (os.O_DIRECT if mode == "bypass" else 0))

    def read_share(first: int) -> None:
        for start in range(first * _STRIDE, len(memory), _READERS * _STRIDE):
            os.preadv(descriptor, [memoryview(memory)[start : start + _STRIDE]], start)

    def stage() -> None:
        place = (0, 0, path, _STRIDE, ())
        mx.eval(prefetch.prefetch_into_staging(staging, mx.array(experts), *place, _EXPERTS, True))
        prefetch.prefetch_staging_fetch(staging, experts, *place)

    def timed(read: Callable[[], object]) -> float:
        if is_cold:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        return _timed(read)

    with ThreadPoolExecutor(_READERS) as pool:
        rounds = [
            (timed(stage), timed(lambda: [*pool.map(read_share, range(_READERS))]))
            for _ in range(_ROUNDS)
        ]
    os.close(descriptor)
    assert memoryview(staging).tobytes() == memory[:]
    ours, baseline = (median(times) * 1e3 for times in zip(*rounds, strict=True))
    return Result(name, ours, "ms", 1 / 0.9, baseline)


def _timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
