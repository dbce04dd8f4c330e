"""Times one scheduler on one workload. Each line of input asks, and a line of output answers.

It runs in the msmodelslim rig, and forks its ranks so that torch is imported only once.
"""

import gc
import json
import logging
import multiprocessing
import os
import socket
import sys
import time
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from msmodelslim import set_logger_level
from msmodelslim.utils import distributed as theirs

from engines.dts import DistributedTaskScheduler
from engines.dts.workloads import stand_ins

_FORK = multiprocessing.get_context("fork")
_SMALL_LAYERS = 100  # of two tensors each


def nothing() -> None:
    pass


def _submit(scheduler: Any, tables: list[dict[str, Any]], way: str) -> None:
    """The same calls for both schedulers, but for the hints that only ours takes."""
    for table in tables:
        exec_s, hints = table["exec_s"], dict[str, object]()
        hints |= {"cost": exec_s} if "costs" in way else {}
        hints |= {"overlap_sync": True} if "overlap" in way else {}
        pause = partial(stand_ins.pause, table.get("sync_s", 0))
        for _ in range(table.get("repeat", 1)):
            scheduler.submit(
                partial(time.sleep, exec_s) if exec_s else nothing,
                dependencies=table.get("dependencies"),
                sync_fn=pause if exec_s else None,
                **hints,
            )


def _rank(rank: int, asked: dict[str, Any], server: socket.socket, queue: Any, walls: Any) -> None:
    ranks, way, tables = asked["ranks"], asked["way"], asked["tables"]
    torch.set_num_threads(1)
    address, listener = server.getsockname(), None if rank else server.detach()
    store = dist.TCPStore(*address, ranks, rank == 0, master_listen_fd=listener)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    model = stand_ins.model_for(tables)
    if hasattr(model, "small"):
        model.small = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(_SMALL_LAYERS))
    theirs.set_distributed_task_work_queue(queue if way == "their queue" else None)
    make = theirs.DistributedTaskScheduler if way.startswith("their") else DistributedTaskScheduler
    _submit(scheduler := make(model), tables, way)
    dist.barrier()
    start = time.perf_counter()
    scheduler.run()
    walls.put(time.perf_counter() - start)
    dist.barrier()


def _measure(asked: dict[str, Any]) -> float:
    """The time inside run(), on the slowest rank."""
    gc.collect()  # or whichever rank is due for a full collection would copy the whole heap
    queue, walls = _FORK.Queue(), _FORK.Queue()
    with socket.create_server(("127.0.0.1", 0)) as server:
        processes = [
            _FORK.Process(target=_rank, args=(rank, asked, server, queue, walls), daemon=True)
            for rank in range(asked["ranks"])
        ]
        for process in processes:
            process.start()
    wall_s: float = max(walls.get(timeout=120) for _ in processes)
    for process in processes:
        process.join()
    return wall_s


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    set_logger_level("error")
    logging.getLogger("engines.dts").setLevel(logging.ERROR)
    for line in sys.stdin:
        print(_measure(json.loads(line)), flush=True)
