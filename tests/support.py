"""What many tests need: the real command, real jobs, and waiting."""

import importlib.util
import io
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from engines import home
from engines.jobs import store
from engines.logs.formats.megatron.parser import MegatronParser
from engines.logs.scan import LogScan
from profiles.actions import gate
from tui_app.cli.dispatch import dispatch

DATA = Path(__file__).with_name("data")
MOETUI = str(Path(sys.executable).with_name("moetui"))
AWKWARD = [
    "two words",
    "it's",
    'say "hi"',
    "$(touch pwned)",
    "`touch pwned`",
    "${HOME} $HOME",
    "line one\nline two\n",
    "back\\slash\\",
    "; touch pwned #",
    "* ~ !! {a,b}",
    "[bold red]markup[/]",
    "专家 é 🏖",
    " padded\t",
    "",
]

needs_trainer = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "megatron"])),
    reason="needs the train extra",
)


def in_process(words):
    """Starting Python takes longer than most commands do."""
    out, errors = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with patch.multiple(sys, stdin=io.StringIO(), stdout=out, stderr=errors):
        try:
            status = dispatch(words)
        except SystemExit as leaving:
            status = leaving.code
    out.seek(0)
    return subprocess.CompletedProcess(words, status, out.read(), errors.getvalue())


def moetui(*words, status=0, **options):
    """With any option of `subprocess.run`, or from another thread, it is a process of its own."""
    is_apart = options or threading.current_thread() is not threading.main_thread()
    words = [*map(str, words)]
    usual = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 400}
    done = subprocess.run([MOETUI, *words], **usual | options) if is_apart else in_process(words)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def moetui_json(command, *words, **options):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(moetui(command, "--json", *words, **options).stdout, parse_constant=refuse)


def start(*words, sets=()):
    return gate.launch(gate.prepare(gate.command_profile(words).overridden(sets, [])), force=True)


def shell(script, sets=()):
    return start("bash", "-c", script, sets=sets)


def finished(script, sets=()):
    return store.wait(shell(script, sets))


def save_profile(name, text):
    path = home.profiles_folder() / f"{name}.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def read_log(path):
    scan = LogScan(Path(path), MegatronParser, keep_rows=True)
    scan.advance(finished=True)
    return scan


def read_text(text):
    Path("some.log").write_text(text)
    return read_log("some.log")


def iteration_line(number, loss=2.5, total=100, step_ms=500.0):
    loss_field = "" if loss is None else f" lm loss: {loss:.6E} |"
    return (
        f" [2026-01-01 10:00:00] iteration {number:8d}/{total:8d} |"
        f" consumed samples: {number * 8} |"
        f" elapsed time per iteration (ms): {step_ms} | global batch size:     8 |{loss_field}"
        f" grad norm: 1.250 | number of nan iterations: {int(loss is None):3d} |\n"
    )
