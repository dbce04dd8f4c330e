"""Tasks that only take time, to ask what a schedule would give."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from engines.dts.scheduler.api import DistributedTaskScheduler

Table = Mapping[str, Any]  # one [[dts.task]], without the keys that are not set
_RESERVED = frozenset(dir(nn.Module()))


def model_for(tables: Sequence[Table]) -> Any:
    """A tree of empty modules that has every path."""
    model = nn.Module()
    for path in (path for table in tables for path in paths_of(table)):
        node = model
        for name in path.split("."):
            node = node._modules.setdefault(name, nn.Module())
    return model


def paths_of(table: Table) -> list[str]:
    """A module cannot have a child named like one of its methods, such as `train` or `type`."""
    return [
        ".".join(f"{name}:" if name in _RESERVED else name for name in path.split("."))
        for path in table.get("dependencies", ())
    ]


def scheduled(tables: Sequence[Table], policy: str) -> DistributedTaskScheduler:
    scheduler = DistributedTaskScheduler(model_for(tables), policy=policy)
    for table in tables:
        paths, sync_s = paths_of(table), table.get("sync_s")
        for _ in range(table.get("repeat", 1)):
            scheduler.submit(
                time.sleep,
                (table["exec_s"],),
                dependencies=paths,
                sync_fn=partial(pause, sync_s) if sync_s else None,
                parallel=table.get("parallel", True),
                cost=table.get("cost"),
                overlap_sync=table.get("overlap_sync", True),  # as the sync of modules does
            )
    return scheduler


def pause(seconds: float, *_: object) -> None:
    time.sleep(seconds)
