"""What counting the experts' tokens costs a step of tiny-moe."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.result import Result
from engines.jobs import store
from profiles.actions import gate
from profiles.core import profile

_TRAINER = Path(__file__).parents[1] / "tests/rigs/routing/timed_trainer.py"


def counting_cost() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        times = Path(folder, "times.json")
        sets = [f"script={_TRAINER}", f"launch.python={sys.executable}", f"env.TIMES={times}"]
        sets += ["guard.probe=true", "megatron.train-iters=40"]
        request = gate.prepare(profile.load("tiny-moe").overridden(sets, []))
        store.wait(gate.launch(request, force=True))
        spent = json.loads(times.read_text())
    step_s = spent["step"] - spent["trainer"] - spent["probe"]
    yield Result("counting, built-in trainer", 100 * spent["trainer"] / step_s, "%", 1)
    yield Result("counting, probe", 100 * spent["probe"] / step_s, "%", 1)
