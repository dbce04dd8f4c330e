"""The distributed task scheduler. The names in `__all__` are public: see docs/dts.md.

They load on first use, since they need torch and the readers in this package must not.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engines.dts.scheduler.api import DistributedTaskScheduler
    from engines.dts.scheduler.tasks import SchedulerError, TaskExecutionRecord, TaskSyncContext

__all__ = ["DistributedTaskScheduler", "SchedulerError", "TaskExecutionRecord", "TaskSyncContext"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "api" if name == "DistributedTaskScheduler" else "tasks"
    return getattr(importlib.import_module(f"{__name__}.scheduler.{module}"), name)
