"""Takes what a shared task did to the other ranks, and keeps each task's record."""

from typing import Any

from engines.dts.scheduler import devices, parcels
from engines.dts.scheduler.changes import Before
from engines.dts.scheduler.peers import Peers
from engines.dts.scheduler.recorder import Recorder
from engines.dts.scheduler.syncs import Done, Finished, sync_times
from engines.dts.scheduler.tasks import Task, TaskExecutionRecord, TaskSyncContext


class Courier:
    def __init__(self, model: Any, peers: Peers, recorder: Recorder) -> None:
        self.report = Done(peers.rank, {}, {}, {})
        self._model, self._peers, self._recorder = model, peers, recorder
        self._unsent: dict[int, parcels.Packed] = {}
        self._records: dict[int, TaskExecutionRecord] = {}

    def before(self, task: Task) -> Before | None:
        return Before(self._model, task.paths) if task.paths and not task.sync_fn else None

    def pack(
        self, task: Task, before: Before | None, result: object, exec_s: float
    ) -> parcels.Parcel:
        changes, tensors = before.changes() if before else (None, [])
        self._unsent[task.index] = packed = parcels.pack(result, changes, tensors, self._peers)
        self._records[task.index] = task.record(self._peers.rank, exec_s, result)
        return packed.parcel

    def keep(self, task: Task, result: object, exec_s: float) -> None:
        """Of a task that every rank runs."""
        self._records[task.index] = task.record(0, exec_s, result)
        self.report.local_exec_s[task.index] = exec_s

    def transfer(self, task: Task, note: Finished) -> None:
        peers, is_timed = self._peers, task.sync_fn or task.paths or not note.parcel.is_complete
        start = self._recorder.begin("sync", task) if is_timed else 0
        executed_s = self._recorder.executed_s()
        if note.executor == peers.rank:
            self._unsent.pop(task.index).send(peers)
        else:
            result = parcels.receive(note.parcel, self._model, peers, note.executor)
            self._records[task.index] = task.record(note.executor, note.exec_s, result)
        if task.sync_fn:
            context = TaskSyncContext(self._model, peers.rank, peers.world_size)
            task.sync_fn(self._records[task.index], context)
            devices.finish_work()
        if is_timed:
            overlap_s = self._recorder.executed_s() - executed_s
            end = self._recorder.end("sync", overlap=round(overlap_s, 6))
            self.report.syncs[task.index] = start, end, overlap_s

    def records(self, reports: dict[int, Done]) -> list[TaskExecutionRecord]:
        """With the times that all ranks agree on."""
        for index, exec_s in reports[0].local_exec_s.items():
            self._records[index].exec_time_s = exec_s
        for index, sync_s in sync_times(list(reports.values())).items():
            self._records[index].sync_time_s = sync_s
        return [self._records[index] for index in sorted(self._records)]
