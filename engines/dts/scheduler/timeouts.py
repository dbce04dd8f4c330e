"""A rank that waits in a sync for a busy one must outlast the process group's timeout."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch.distributed as dist

from engines.dts.scheduler.peers import FOREVER
from engines.dts.scheduler.store_client import StoreClient
from engines.dts.scheduler.tasks import Failure, Task

_LATE_S = 1.5  # a busy rank says so only with each pulse


class SyncTimeout:
    """Takes the place of the groups' timeouts, and counts only while no rank executes a task."""

    def __init__(self, store: StoreClient, rank: int) -> None:
        self.syncing: Task | None = None
        self._store, self._rank, self._limit_s = store, rank, math.inf
        self._seen: tuple[Task | None, int] = None, 0
        self._seen_at = time.monotonic()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with ExitStack() as undo:
            limits = []
            for backend in _backends():
                with suppress(AttributeError, RuntimeError):  # one that cannot change its timeout
                    timeout = backend.options._timeout
                    backend._set_default_timeout(FOREVER)
                    undo.callback(backend._set_default_timeout, timeout)
                    limits.append(timeout.total_seconds())
            self._limit_s = max(limits, default=math.inf)
            yield

    def check(self, *, is_executing: bool, was_held_up: bool) -> Failure | None:
        """Called with each pulse."""
        task, now = self.syncing, time.monotonic()
        if not (task or is_executing):
            return None
        seen = task, self._store.count("executing", int(is_executing))
        if task is not self._seen[0] or seen[1] != self._seen[1] or was_held_up:
            self._seen, self._seen_at = seen, now
        elif task and now - self._seen_at > self._limit_s + _LATE_S:
            message = (
                f"the sync of {task} outlasted the process group's timeout of {self._limit_s:g} s"
                f" on rank {self._rank}, while no rank ran a task: do all join its collectives?"
            )
            return Failure(message, self._rank, task.id)
        return None


def _backends() -> Iterator[Any]:
    """Of every group, since a sync_fn may use any."""
    seen = []
    for group in list(dist.distributed_c10d._world.pg_map):
        for device in getattr(group, "_device_types", ()):
            if (backend := group._get_backend(device)) not in seen:
                seen.append(backend)
                yield backend


def is_timeout(error: BaseException) -> bool:
    """Gloo then closes its connections, which to other ranks looks like a death."""
    return "Timed out waiting" in str(error)
