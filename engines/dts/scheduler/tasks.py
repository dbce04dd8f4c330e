"""A submitted task, what is recorded of it, and how a run fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any


@dataclass
class TaskExecutionRecord:
    task_id: str
    executor_rank: int
    result: Any = None
    dependencies: list[str] = field(default_factory=list)
    exec_time_s: float = 0.0
    sync_time_s: float = 0.0


@dataclass(frozen=True)
class TaskSyncContext:
    model: Any
    rank: int
    world_size: int


SyncFn = Callable[[TaskExecutionRecord, TaskSyncContext], object]


class SchedulerError(RuntimeError):
    """Raised by `run()` on every rank. `rank` and `task_id` say whose fault it was, if known."""

    def __init__(self, message: str, rank: int | None = None, task_id: str | None = None) -> None:
        super().__init__(message)
        self.rank, self.task_id = rank, task_id


@dataclass(frozen=True)
class Task:
    index: int  # in its run
    id: str
    fn: Callable[..., object]
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    paths: tuple[str, ...]
    sync_fn: SyncFn | None
    parallel: bool
    cost: float | None
    overlap_sync: bool

    @property
    def name(self) -> str:
        return self.paths[0] if self.paths else self.id

    @property
    def needs_the_caller(self) -> bool:
        """Whether its sync must wait for the calling thread to be between tasks."""
        return self.sync_fn is not None and not self.overlap_sync

    def record(self, executor: int, exec_s: float, result: object = None) -> TaskExecutionRecord:
        return TaskExecutionRecord(self.id, executor, result, list(self.paths), exec_s)

    def __str__(self) -> str:
        where = f" on {self.paths[0]}{', ...' * (len(self.paths) > 1)}" if self.paths else ""
        return f"task {self.id} ({function_name(self.fn)}{where})"


def function_name(fn: object) -> str:
    while isinstance(fn, partial):
        fn = fn.func
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))


@dataclass(frozen=True)
class Failure:
    """What one rank tells the others. Only the first of a run counts."""

    message: str
    rank: int | None
    task_id: str | None = None
    syncs_can_finish: bool = False  # every rank is alive, and none has broken off a sync

    @classmethod
    def of(cls, doing: str, task: Task, rank: int, error: BaseException) -> "Failure":
        cause = f"{type(error).__name__}: {error}"[:2000]
        message = f"{doing}{task} failed on rank {rank}: {cause}"
        return cls(message, rank, task.id, syncs_can_finish=task.parallel and not doing)

    def error(self, rank: int) -> SchedulerError:
        """A bystander's wording lets whoever reads the log tell it from the cause."""
        preface = "" if rank == self.rank else "stopped by another rank: "
        return SchedulerError(preface + self.message, self.rank, self.task_id)
