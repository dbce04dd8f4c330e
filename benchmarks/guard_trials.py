"""`python -m benchmarks.guard_trials [FIRST LAST]`: whom `inspect` blames, in seeded trials.

Seeds 0 to 39 have a fault each, and those from 40 to 47 have none.
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from engines.guard import journal
from engines.jobs import store
from engines.jobs.job import Job
from profiles.actions import gate, inspection
from profiles.core.profile import Profile

FAULTS = ("sleep", "gil", "stop", "other", "slow")
_WITH_A_FAULT, _HEALTHY = 40, 8
_RANKS = Path(__file__).with_name("guard_ranks.py")


@contextmanager
def running(ranks: int, words: Sequence[object], *sets: str) -> Iterator[Job]:
    values = {("script",): str(_RANKS), ("extra_args",): [*map(str, words)]}
    usual = [
        f"launch.procs_per_node={ranks}",
        f"launch.python={sys.executable}",
        "guard.probe=true",
    ]
    chosen = Profile("ranks", values, {}).overridden([*usual, *sets], [])  # type: ignore[arg-type]
    job = gate.launch(gate.prepare(chosen), force=True)
    try:
        yield job
    finally:
        store.stop(job, grace_s=0)


def reach(job: Job, step: int) -> None:
    while f"iteration {step}/" not in job.log.read_text():
        if job.folder.read_exit():
            raise RuntimeError(job.log.read_text())
        time.sleep(0.05)


def trial(seed: int) -> str:
    chance = random.Random(seed)
    ranks, at = chance.choice([4, 4, 6, 8]), chance.randrange(2, 25)
    fault = FAULTS[seed % len(FAULTS)] if seed % 100 < _WITH_A_FAULT else "none"
    fault += chance.choice(["-call", "-group"]) * (fault == "other")
    culprit, style = chance.randrange(ranks), chance.choice(["sync", "async", "async", "pipeline"])
    with running(ranks, [fault, culprit, at, style, 0.04], "guard.stall_s=100") as job:
        reach(job, 40 if fault == "none" else at - (fault != "slow"))
        time.sleep(0.5)
        found = inspection.of(store.find(job.id) or job)
        raised = [event.event for event in journal.read(job.folder)] * (fault == "none")
    right = [culprit] * (fault != "none")
    outcome = (
        "right" if found.blame.culprits == right else "wrong" if found.blame.culprits else "none"
    )
    outcome = "wrong" if raised else outcome
    print(
        f"{seed:3} {outcome:5} {fault} of {culprit}/{ranks} at {at}, {style}: {found.message}",
        *raised,
        flush=True,
    )
    return outcome if right else f"healthy {outcome}"


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:] or (0, _WITH_A_FAULT + _HEALTHY - 1))
    with tempfile.TemporaryDirectory() as home:
        os.environ["MOETUI_HOME"] = home
        outcomes = Counter(map(trial, range(first, last + 1)))
    print(dict(outcomes))
    sys.exit(any("wrong" in name for name in outcomes) or outcomes["none"] > 2)
