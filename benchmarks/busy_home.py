"""The dashboard with a crowded home on a slow file system."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import slow_files
from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from benchmarks.terminal import Terminal
from profiles.document import store

_DELAY_S = 0.005
_PROFILES, _JOBS, _FEW = 1000, 2000, 10
_STARTS, _KEYS = 3, 20
_SIZE = (160, 48)
_VERDICT, _LAST_LINE = "no errors", "4711"
_DOWN, _UP, _BACK_TAB = "\x1b[B", "\x1b[A", "\x1b[Z"
# What is measured, the keys that lead there, and the key itself.
_PLACES = (
    ("fields", "", _DOWN),
    ("profiles", _BACK_TAB, _UP),
    ("jobs", "2", _DOWN),
    ("log", "\r", _UP),
)


def busy_home() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as many, tempfile.TemporaryDirectory() as few:
        _fill(Path(many), _PROFILES, _JOBS)
        _fill(Path(few), _FEW, _FEW)
        pairs = [(_start(many), _start(few)) for _ in range(_STARTS)]
        for number, name in enumerate(("first verdict", "newest job")):
            ours, bare = (median(pair[side][number] for pair in pairs) for side in (0, 1))
            yield Result(f"{name}, busy home", ours, "ms", limit=2, baseline=bare)
        yield from _keys(many)


def _fill(home: Path, profiles: int, jobs: int) -> None:
    (home / "profiles").mkdir()
    for number in range(profiles):
        shutil.copy(store.BUNDLED / "tiny-moe.toml", home / f"profiles/mine-{number:04}.toml")
    run = ["env", f"MOETUI_HOME={home}", MOETUI, "run", "--wait", "--json", "--", "seq"]
    job = json.loads(subprocess.check_output([*run, _LAST_LINE]))
    for number in range(jobs - 1):
        shutil.copytree(job["folder"], home / f"jobs/20200101-000000-{number:06x}")


def _dashboard(home: str, delay_s: float, *words: str) -> Terminal:
    command = [sys.executable, "-P", slow_files.__file__, str(delay_s), *words]
    return Terminal(command, _SIZE, MOETUI_HOME=home)


def _start(home: str) -> tuple[float, float]:
    """From the start of the process to the verdict, and to the end of the newest job's log."""
    with _dashboard(home, _DELAY_S) as terminal:
        verdict = terminal.wait_for(_VERDICT)
        terminal.type("2")
        job = terminal.wait_for(_LAST_LINE)
        return 1000 * (verdict - terminal.started), 1000 * (job - terminal.started)


def _keys(home: str) -> Iterator[Result]:
    def press(terminal: Terminal, key: str) -> float:
        terminal.run_for(0.25)
        pressed = time.perf_counter()
        terminal.type(key)
        return 1000 * (terminal.first_output() - pressed)

    last = f"mine-{_PROFILES - 1:04}"
    with _dashboard(home, _DELAY_S, last) as slow, _dashboard(home, 0, last) as local:
        for terminal in (slow, local):
            terminal.wait_for(_VERDICT)
        for place, way_there, key in _PLACES:
            for terminal in (slow, local):
                terminal.type(way_there)
                terminal.run_for(1.5)
            waits = [(press(slow, key), press(local, key)) for _ in range(_KEYS)]
            ours, bare = map(median, zip(*waits, strict=True))
            yield Result(f"key in the {place}, busy home", ours, "ms", limit=2, baseline=bare)
