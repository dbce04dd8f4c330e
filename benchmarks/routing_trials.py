"""Trains tiny-moe with ten seeds, and with one layer's balancing broken, and lists the alerts.

`python -m benchmarks.routing_trials [STEPS]` exits with 1 if a healthy run raises an alert at any
step, or if a broken one is missed.
"""

import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from engines.jobs import store
from engines.logs.formats import registry
from engines.logs.metrics import drift
from engines.logs.metrics.alerts import Alert
from engines.routing import collapse, sources
from engines.routing.history import Balance
from profiles.actions import gate
from profiles.core import profile

SEEDS = range(41, 51)
BROKEN = {"reversed:3:1": 4, "reversed:1:30": 16, "off:4:1": 4, "off:2:1": 16}  # BREAK, and experts
_TRAINER = Path(__file__).parents[1] / "tests/rigs/routing/watched_trainer.py"
_ALONE = ["expert-model-parallel-size=1", "micro-batch-size=16", "eval-iters=0"]


def train(steps: int, flags: list[str], sets: list[str]) -> Path:
    sets = [*sets, *(f"megatron.{flag}" for flag in (*_ALONE, f"train-iters={steps}", *flags))]
    chosen = profile.load("tiny-moe").overridden(["launch.procs_per_node=1", *sets], [])
    job = store.wait(gate.launch(gate.prepare(chosen), force=True))
    if job.state != "succeeded":
        sys.exit(job.log.read_text())
    return job.log


def alerts_of(log: Path, steps: int) -> Iterator[tuple[int, Alert]]:
    """As someone who watched would have seen them, line by line."""
    so_far = log.with_name("so-far.log")
    source, balance, parser = sources.Log(so_far), Balance(), registry.named(None)(keep_rows=False)
    with so_far.open("wb", buffering=0) as file:
        for line in log.read_bytes().splitlines(keepends=True):
            file.write(line)
            source.read(balance, math.inf)
            parser.feed(0, line)
            for alert in (*collapse.alerts(balance, 2, steps), *drift.alerts(parser.charts)):
                yield balance.step, alert


def main(steps: int = 150) -> int:
    faults = 0
    healthy = (("none:0:0", 16 if seed % 2 else 4, seed) for seed in SEEDS)
    broken = ((how, experts, SEEDS[0]) for how, experts in BROKEN.items())
    for how, experts, seed in (*broken, *healthy):
        sets = [f"script={_TRAINER}", f"launch.python={sys.executable}", f"env.BREAK={how}"]
        layer = int(how.split(":")[1])
        length = steps * (2 if layer and experts > 4 else 1)  # many experts collapse slowly
        found = [
            *alerts_of(train(length, [f"seed={seed}", f"num-experts={experts}"], sets), length)
        ]
        name = f"{how if layer else 'healthy'}, {experts} experts, seed {seed}"
        is_right = {alert.layer for _, alert in found} == ({layer} if layer else set())
        faults += not is_right
        said = f"from step {found[0][0]}: {found[0][1].message}" if found else "quiet"
        print(f"{name:<38}{'right' if is_right else 'WRONG'}  {said}", flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("MOETUI_HOME", home)
        sys.exit(main(*map(int, sys.argv[1:])))
