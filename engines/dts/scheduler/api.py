"""What users call. docs/dts.md is its manual."""

import itertools
import math
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch.distributed as dist

from engines.dts import summary
from engines.dts.scheduler import agreement, conflicts, devices, log
from engines.dts.scheduler.caller import execute
from engines.dts.scheduler.peers import Peers
from engines.dts.scheduler.recorder import Recorder
from engines.dts.scheduler.shared_run import SharedRun
from engines.dts.scheduler.store_client import StoreClient
from engines.dts.scheduler.syncs import exposed_sync_s
from engines.dts.scheduler.tasks import Failure, SyncFn, Task, TaskExecutionRecord

MOST_TASKS = 200_000  # in one run: a rank's last note must fit in the store
_LONGEST_S = 366 * 86_400
_run_numbers = itertools.count()
_trace_names: dict[tuple[int, int], str] = {}
_announced: set[Path] = set()


class DistributedTaskScheduler:
    """Spreads tasks on a model's modules over the ranks of the default process group.

    Every rank makes the same `submit` calls and then calls `run`. Afterwards each rank's model
    is as if that rank had run all of the tasks in order.

    Args:
        model: The module that the tasks' dependencies are paths in.
        disable_parallel: Every rank runs every task, and nothing is communicated.
        policy: "queue" gives a free rank the most urgent ready task. "static" gives task i to
            rank i % world_size, and keeps the order of submission.
        timeout_s: How long a rank may show no sign of life. A task may take longer.
    """

    def __init__(
        self,
        model: Any,
        disable_parallel: bool = False,
        *,
        policy: str = "queue",
        timeout_s: float = 120.0,
    ) -> None:
        if policy not in summary.QUEUES:
            raise ValueError(f"policy is {policy!r}: it must be 'queue' or 'static'")
        if not 0 < timeout_s <= _LONGEST_S:
            raise ValueError(f"timeout_s is {timeout_s!r}: it must be above 0, and at most a year")
        self.model, self.disable_parallel = model, disable_parallel
        self._policy, self._timeout_s = policy, timeout_s
        self._tasks: list[Task] = []
        self._ids = itertools.count()
        self._is_closed = False

    def __enter__(self) -> "DistributedTaskScheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True

    def submit(
        self,
        fn: Callable[..., object],
        args: Iterable[object] = (),
        kwargs: Mapping[str, object] | None = None,
        dependencies: Iterable[str] | None = None,
        sync_fn: SyncFn | None = None,
        parallel: bool = True,
        *,
        cost: float | None = None,
        overlap_sync: bool = False,
    ) -> None:
        """Add `fn(*args, **kwargs)` to the next `run`.

        Args:
            dependencies: Paths of all modules that it reads or changes. A change to any other
                fails the run.
            sync_fn: Called as `sync_fn(record, context)` on every rank, in place of copying
                those modules from the executor.
            parallel: If false, every rank runs it, after all earlier tasks and before all later.
            cost: How long it takes, in any one unit. By default, the bytes in its modules.
            overlap_sync: Lets `sync_fn` run on another thread, while unrelated tasks execute.
        """
        if self._is_closed:
            raise RuntimeError("the scheduler is closed: submit inside its `with` block")
        if not callable(fn) or not (sync_fn is None or callable(sync_fn)):
            raise TypeError("fn and sync_fn must be functions, not what calling them returns")
        if cost is not None and not 0 <= float(cost) < math.inf:
            raise ValueError(f"cost is {cost!r}: it must be a finite number, 0 or more")
        if len(self._tasks) >= MOST_TASKS:
            raise ValueError(f"a run takes at most {MOST_TASKS:,} tasks: call run() sooner")
        paths = [dependencies] if isinstance(dependencies, str) else dependencies or ()
        task = Task(
            index=len(self._tasks),
            paths=tuple(dict.fromkeys(map(self._checked, paths))),
            id=f"t{next(self._ids)}",
            fn=fn,
            args=tuple(args),
            kwargs=dict(kwargs or {}),
            sync_fn=sync_fn,
            parallel=bool(parallel),
            cost=None if cost is None else float(cost),
            overlap_sync=overlap_sync,
        )
        self._tasks.append(task)

    def run(self) -> list[TaskExecutionRecord]:
        """Run what was submitted since the last run. Returns a record for each, in that order.

        Raises SchedulerError on every rank if a task raises or changes a module that it did not
        name, if a rank dies, or if ranks disagree.
        """
        start, tasks, self._tasks = time.perf_counter(), self._tasks, []
        is_distributed = dist.is_available() and dist.is_initialized()
        rank, world_size = (dist.get_rank(), dist.get_world_size()) if is_distributed else (0, 1)
        mode = "single-rank" if world_size == 1 else "no-parallel"
        if world_size == 1 or self.disable_parallel:
            records = self._run_alone(tasks, rank, world_size, mode) if tasks else []
        else:
            mode = self._policy if any(task.parallel for task in tasks) else mode
            with devices.of_model(self.model):
                records = self._run_shared(tasks, mode, start)
        if records:
            _report(records, rank, world_size, time.perf_counter() - start, mode)
        return records

    def _checked(self, dependency: object) -> str:
        path = dependency.strip().strip(".") if isinstance(dependency, str) else ""
        if not path:
            raise ValueError(f"the dependency {dependency!r} is not a path, such as 'layers.0.mlp'")
        try:
            self.model.get_submodule(path)
        except AttributeError as error:
            raise ValueError(f"the dependency {path!r} is not a module: {error}") from None
        return path

    def _run_alone(
        self, tasks: list[Task], rank: int, world_size: int, mode: str
    ) -> list[TaskExecutionRecord]:
        folder = _events_folder(_trace_name(world_size), rank) if rank == 0 else None
        recorder, records, chain_s = Recorder(folder, rank), [], 0.0
        with recorder.recording(
            run=next(_run_numbers), world_size=world_size, tasks=len(tasks), mode=mode
        ):
            for task in tasks:
                recorder.begin("local", task)
                try:
                    result, exec_s = execute(task)
                except Exception as error:
                    raise Failure.of("", task, rank, error).error(rank) from error
                chain_s += exec_s
                recorder.end("local", chain=round(chain_s, 6))
                records.append(task.record(0, exec_s, result))
        return records

    def _run_shared(self, tasks: list[Task], mode: str, start: float) -> list[TaskExecutionRecord]:
        peers, is_static = Peers(), self._policy == "static"
        graph = conflicts.build(self.model, tasks, reorder=not is_static)
        offer = f"{_trace_name(peers.world_size)}/{next(_run_numbers):012}"
        name = agreement.meet(peers, tasks, graph, self._policy, offer.encode()).decode()
        if not tasks:
            return []
        trace, _, number = name.partition("/")
        recorder = Recorder(_events_folder(trace, peers.rank), peers.rank)
        waited_s = round(time.perf_counter() - start, 6)
        with recorder.recording(
            run=int(number),
            world_size=peers.world_size,
            tasks=len(tasks),
            mode=mode,
            waited=waited_s,
        ):
            run = SharedRun(
                self.model,
                tasks,
                graph,
                peers=peers,
                store=StoreClient(name, peers.rank, peers.world_size),
                recorder=recorder,
                is_static=is_static,
                timeout_s=self._timeout_s,
            )
            records = run.run()
        if peers.rank == 0 and mode in summary.QUEUES:
            _report_bounds(tasks, records, run)
        return records


def _trace_name(world_size: int) -> str:
    """The runs of one launch share a trace."""
    fresh = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
    return _trace_names.setdefault((os.getpid(), world_size), fresh)


def _events_folder(trace: str, rank: int) -> Path | None:
    if root := os.environ.get("MOETUI_DTS_EVENTS"):
        folder = Path(root, trace).absolute()
    elif job := os.environ.get("MOETUI_JOB_FOLDER"):
        folder = Path(job, "dts", trace)
    else:
        return None
    if rank == 0 and folder not in _announced:
        _announced.add(folder)
        log.info(f"{summary.EVENTS}{folder}")
    return folder


def _report_bounds(tasks: list[Task], records: list[TaskExecutionRecord], run: SharedRun) -> None:
    busy_s, on_all_s, longest_s = defaultdict[int, float](float), 0.0, 0.0
    for task, record in zip(tasks, records, strict=True):
        if task.parallel:
            busy_s[record.executor_rank] += record.exec_time_s
            longest_s = max(longest_s, record.exec_time_s)
        else:
            on_all_s += record.exec_time_s
    busiest_s = max(busy_s.values()) + on_all_s
    log.info(
        summary.bounds_line(
            longest_s=longest_s,
            chain_s=run.chain_s,
            busiest_s=busiest_s,
            exposed_s=exposed_sync_s(run.reports.values()),
        )
    )


def _report(
    records: list[TaskExecutionRecord], rank: int, world_size: int, wall_s: float, mode: str
) -> None:
    timings = [(r.executor_rank, r.exec_time_s, r.sync_time_s) for r in records]
    if comparison := summary.comparison(timings, rank=rank, world_size=world_size):
        log.debug(comparison)
    if rank == 0:
        if advice := summary.advice(timings):
            log.warning(advice)
        for line in summary.executor_lines(timings):
            log.info(line)
        log.info(summary.line(timings, rank=0, world_size=world_size, wall_s=wall_s, mode=mode))
