"""What the guard and the probe cost a step, and how soon and how quickly they name a rank."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from statistics import median

import psutil

from benchmarks.guard_trials import reach, running
from benchmarks.result import Result
from engines.guard import answers, journal
from engines.guard.answers import Answer, Call
from engines.jobs.job import Job
from profiles.actions import inspection

_STEP_S, _STEPS, _STALL_S = 0.05, 200, 3
_NO_LIMIT = float("inf")


def stalled_job(world: int, culprit: int) -> list[Answer]:
    """Each step has a collective in each node, one across the nodes, and one of all ranks."""
    found = []
    for rank in range(world):
        ranges = {
            f"ep{rank // 8}": [rank // 8 * 8, rank // 8 * 8 + 8, 1],
            f"dp{rank % 8}": [rank % 8, world, 8],
            "all": [0, world, 1],
        }
        begun = 0 if rank == culprit else 1 if rank // 8 == culprit // 8 else 2
        calls: list[Call] = [
            (name, n, "all_reduce", "[[4096]]") for n in range(1, 8) for name in ranges
        ]
        calls = calls[: len(calls) - 3 + begun][-16:]
        last = {name: number for name, number, _, _ in calls}
        place = "shard.read()" if rank == culprit else "work.wait()"
        stack = [
            (f"/opt/megatron/core/part_{n}.py", 100 + begun, "forward", place) for n in range(20)
        ]
        found.append(
            Answer(
                rank,
                f"node{rank // 8:04d}",
                is_probed=True,
                has_answered=True,
                world=world,
                stack=stack,
                busy=[0, 0],
                groups={
                    n: {"ranks": [r], "purpose": n[:2], "last": last[n]} for n, r in ranges.items()
                },
                recent=calls,
                pending=calls[-1:] * bool(begun),
                waited_s=60,
                is_habitual=True,
            )
        )
    return found


def guard_analysis() -> Iterator[Result]:
    """From what 2,048 nodes print to the evidence's text."""
    world, culprit = 16_384, 9001
    ranks = [*map(asdict, stalled_job(world, culprit))]
    for rank in ranks:
        del rank["host"]
    texts = {
        f"node{n:04d}": json.dumps({"ranks": ranks[8 * n : 8 * n + 8]}) for n in range(world // 8)
    }
    lines = [
        f"{host} {text[at : at + 800]}"
        for host, text in texts.items()
        for at in range(0, len(text), 800)
    ]
    del ranks, texts
    started = time.process_time()
    found = inspection.analysed(
        answers.parsed(lines), lambda r: {"EP": r % 8, "DP": r // 8}, str, is_stalled=True
    )
    evidence = json.dumps(found.described())
    seconds = time.process_time() - started
    assert found.blame.culprits == [culprit], found.message
    yield Result("analysis of 16,384 ranks", seconds, "s", limit=5)
    yield Result("evidence of 16,384 ranks", len(evidence) / 1e6, "MB", limit=_NO_LIMIT)


def guard_cost() -> Iterator[Result]:
    """Two ranks whose steps take 50 ms, in turns with and without."""
    paces: dict[bool, list[float]] = {False: [], True: []}
    shares = []
    for is_guarded in [False, True] * 2:
        sets = ["guard.stall_s=5"] if is_guarded else ["guard.probe=false"]
        with running(2, ["none", 0, 0, "sync", _STEP_S], *sets) as job:
            reach(job, 50)
            before, began = _guards_cpu_s(job), time.monotonic()
            reach(job, _STEPS)
            shares += [(_guards_cpu_s(job) - before) / (time.monotonic() - began)] * is_guarded
            paces[is_guarded] += map(
                float, re.findall(r"\(ms\): ([\d.]+)", job.log.read_text())[50:]
            )
    yield Result("step with guard and probe", median(paces[True]), "ms", 1.01, median(paces[False]))
    yield Result("guard's share of one core", 100 * max(shares), "%", limit=_NO_LIMIT)


def _guards_cpu_s(job: Job) -> float:
    heartbeat = job.folder.guard / "heartbeat"
    return (
        sum(psutil.Process(int(heartbeat.read_text())).cpu_times()[:2]) if heartbeat.exists() else 0
    )


def guard_delay() -> Iterator[Result]:
    """The rank holds the GIL, which takes the longest to tell."""
    with running(4, ["gil", 2, 20, "async", _STEP_S], f"guard.stall_s={_STALL_S}") as job:
        reach(job, 19)
        limit = time.time() + _STALL_S
        while not (event := journal.stall(job.folder)):
            time.sleep(0.05)
    assert (event.failure or {})["rank"] == 2, event.message
    yield Result("hang named after the limit", event.time - limit, "s", limit=10)
