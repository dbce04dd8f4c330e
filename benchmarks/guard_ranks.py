"""A light rank for the probe's trials: `guard_ranks.py FAULT RANK STEP STYLE STEP_SECONDS`.

Each step has an all-to-all between two neighbours, an all-reduce across the pairs, and one of all.
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def misbehave(fault: str) -> None:
    if fault == "sleep":
        time.sleep(1000)
    elif fault == "gil":
        sum(range(10**15))
    elif fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)


def main(fault: str, culprit: int, at: int, style: str, work_s: float) -> None:
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    pairs = [dist.new_group([first, first + 1]) for first in range(0, world, 2)]
    across = [dist.new_group([*range(first, world, 2)]) for first in (0, 1)]
    pair, column, is_late = pairs[rank // 2], across[rank % 2], style == "async"
    values = [torch.ones(64) for _ in range(4)]
    for step in range(1, int(os.environ.get("STEPS", 10**6)) + 1):
        started, own = time.perf_counter(), fault if rank == culprit and step >= at else ""
        time.sleep(work_s * (3 if own == "slow" else 1))
        misbehave(own)
        if style == "pipeline":  # which gloo does not record
            dist.recv(values[0], rank - 2) if rank >= 2 else None
            dist.send(values[0], rank + 2) if rank + 2 < world else None
        works = [
            dist.all_reduce(values[0], group=pair, async_op=is_late)
            if own == "other-call"
            else dist.barrier(async_op=is_late)
            if own == "other-group"
            else dist.all_to_all_single(values[1], values[0], group=pair, async_op=is_late),
            dist.all_reduce(values[2], dist.ReduceOp.MAX, group=column, async_op=is_late),
            dist.all_reduce(values[3], dist.ReduceOp.MAX, async_op=is_late),
        ]
        for work in filter(None, works):
            work.wait()
        if rank == world - 1:
            ms = (time.perf_counter() - started) * 1000
            said = f"elapsed time per iteration (ms): {ms:.3f} | lm loss: 1.0 |"
            print(f" iteration {step}/ 1000000 | {said}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], float(sys.argv[5]))
