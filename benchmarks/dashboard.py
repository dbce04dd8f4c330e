"""How fast the dashboard starts and answers, and what it costs when left alone."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import baselines
from benchmarks.result import Result
from benchmarks.terminal import Terminal

MOETUI = str(Path(sys.executable).with_name("moetui"))
_SIZES = ((80, 24), (160, 48))
_STARTS = 15
_KEYS = 120
_IDLE_S = 20
_PAST_JOBS = 2000
_DRAWN = "procs_per_node"  # a row of the field table: the first frame counts only with its data
_DOWN, _UP = "\x1b[B", "\x1b[A"


def _baseline(name: str) -> list[str]:
    return [sys.executable, "-P", baselines.__file__, name]


def first_frame() -> Iterator[Result]:
    def start(command: list[str], text: str, size: tuple[int, int]) -> float:
        with Terminal(command, size) as terminal:
            return 1000 * (terminal.wait_for(text) - terminal.started)

    for size in _SIZES:
        pairs = [
            (start([MOETUI], _DRAWN, size), start(_baseline("app"), baselines.READY, size))
            for _ in range(_STARTS + 1)
        ][1:]  # the first pair writes the bytecode
        ours, bare = map(median, zip(*pairs, strict=True))
        yield Result(f"first frame, {size[0]}x{size[1]}", ours, "ms", limit=1.4, baseline=bare)


def past_jobs() -> Iterator[Result]:
    def start(home: str, text: str, *words: str) -> float:
        with Terminal(["env", f"MOETUI_HOME={home}", MOETUI, *words], _SIZES[-1]) as terminal:
            return 1000 * (terminal.wait_for(text) - terminal.started)

    with tempfile.TemporaryDirectory() as many, tempfile.TemporaryDirectory() as few:
        run = ["env", f"MOETUI_HOME={few}", MOETUI, "run", "--wait", "--json", "--", "echo"]
        job = json.loads(subprocess.check_output([*run, "the only line"]))
        for number in range(_PAST_JOBS):
            copy = job["id"] if number == 0 else f"20260101-000000-{number:06x}"
            shutil.copytree(job["folder"], Path(many, "jobs", copy))
        for name, text, words, base in (
            ("first frame", _DRAWN, (), f"{few}/empty"),
            ("a job's log", "the only line", ("watch", job["id"]), few),
        ):
            pairs = [(start(many, text, *words), start(base, text, *words)) for _ in range(_STARTS)]
            ours, bare = map(median, zip(*pairs, strict=True))
            yield Result(f"{name}, 2,000 past jobs", ours, "ms", limit=1.3, baseline=bare)


def key_response() -> Iterator[Result]:
    def press(terminal: Terminal, key: str) -> float:
        pressed = time.perf_counter()
        terminal.type(key)
        drawn = terminal.settle(0.1)
        return 1000 * ((drawn or terminal.settle(1) or time.perf_counter()) - pressed)

    # Down far enough to scroll at either size, and back up.
    keys = [_DOWN] * (_KEYS // 2) + [_UP] * (_KEYS // 2)
    for size in _SIZES:
        with Terminal([MOETUI], size) as ours, Terminal(_baseline("table"), size) as bare:
            ours.wait_for(_DRAWN)
            bare.wait_for(baselines.READY)
            ours.type("v")  # every flag, so that both tables have about 200 rows
            ours.settle(1)
            bare.settle(1)
            before = ours.cpu_s, bare.cpu_s
            waits = [(press(ours, key), press(bare, key)) for key in keys]
            cpu = [
                1000 * (t.cpu_s - was) / _KEYS for t, was in zip((ours, bare), before, strict=True)
            ]
        wait, bare_wait = map(median, zip(*waits, strict=True))
        where = f"{size[0]}x{size[1]}"
        yield Result(f"key to last byte drawn, {where}", wait, "ms", limit=1.5, baseline=bare_wait)
        yield Result(f"CPU for a key, {where}", cpu[0], "ms", limit=1.5, baseline=cpu[1])


def tiny_moe() -> Iterator[Result]:
    def moetui(*words: str) -> str:
        return subprocess.check_output([MOETUI, *words, "--json"], text=True)

    started = time.perf_counter()
    job = json.loads(moetui("run", "tiny-moe", "--wait"))
    yield Result("tiny-moe, launch to exit", time.perf_counter() - started, "s", limit=60)
    first, *_, last = json.loads(moetui("report", job["id"]))["iterations"]
    yield Result(
        "tiny-moe, last loss to first", last["loss"], "", limit=0.5, baseline=first["loss"]
    )


def idle() -> Iterator[Result]:
    """After `tiny_moe`, so that the Jobs pane has plots on show."""
    with Terminal([MOETUI], _SIZES[-1]) as terminal:
        for pane, key, text in (("Configure", "", _DRAWN), ("Jobs", "2", "validation")):
            terminal.type(key)
            terminal.wait_for(text)
            terminal.settle(2)
            started, cpu_s = time.perf_counter(), terminal.cpu_s
            terminal.settle(_IDLE_S)
            share = (terminal.cpu_s - cpu_s) / (time.perf_counter() - started)
            yield Result(f"idle CPU, {pane}", 100 * share, "% of a core", limit=1)
            yield Result(f"idle memory, {pane}", terminal.memory_mb, "MB", limit=100)
