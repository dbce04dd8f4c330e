"""One `run()` on one of several ranks.

A rank takes a task, executes it, and notes that in a journal which all ranks read in one order.
Each syncs the tasks in that order, and starts a task only when those that it conflicts with are
synced on this rank. Tasks, and syncs that may not overlap one, run on the calling thread.
"""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from engines.dts.scheduler import audit, timeouts
from engines.dts.scheduler.agenda import Agenda, StaticAgenda
from engines.dts.scheduler.caller import Caller, Stopped, execute
from engines.dts.scheduler.conflicts import Graph
from engines.dts.scheduler.courier import Courier
from engines.dts.scheduler.exchange import Exchange
from engines.dts.scheduler.peers import Peers
from engines.dts.scheduler.recorder import Recorder
from engines.dts.scheduler.store_client import StoreClient, StoreLost
from engines.dts.scheduler.syncs import Done, Finished, SyncQueue
from engines.dts.scheduler.tasks import Failure, SchedulerError, Task, TaskExecutionRecord

_GRACE_S = 1.0  # after a failure, for the syncs under way to end by themselves
_ECHO_S = 0.35  # for the death that broke a collective to be reported


class SharedRun:
    def __init__(
        self,
        model: Any,
        tasks: Sequence[Task],
        graph: Graph,
        *,
        peers: Peers,
        store: StoreClient,
        recorder: Recorder,
        is_static: bool,
        timeout_s: float,
    ) -> None:
        self._model, self._tasks, self._graph, self._is_static = model, tasks, graph, is_static
        self._peers, self._store, self._recorder, self._caller = peers, store, recorder, Caller()
        self._exchange = Exchange(
            store,
            peers,
            tasks,
            deliver=self._note,
            suspects=self._suspects,
            is_executing=lambda: bool(self._caller.task),
            timeout_s=timeout_s,
        )
        self._changed, self._timeout_s = self._exchange.changed, timeout_s
        self._syncs = SyncQueue([t.index for t in tasks if t.parallel] if is_static else None)
        self._agenda = Agenda(graph, range(0))
        self._finished: dict[int, Finished] = {}
        self._courier, self._audit = Courier(model, peers, recorder), audit.Audit(None, [])
        self._shared_so_far = 0  # tasks, with those of this stage
        self._taken: set[int] = set()
        self._last: int | None = None  # of those
        self.reports: dict[int, Done] = {}
        self.chain_s = 0.0  # the longest chain of tasks, through the stages so far
        self._cause: BaseException | None = None
        self._is_abandoned = False
        self._is_over = threading.Event()

    def run(self) -> list[TaskExecutionRecord]:
        threads = [
            threading.Thread(target=self._supervise, name="dts-exchange", daemon=True),
            threading.Thread(target=self._sync_meanwhile, name="dts-sync", daemon=True),
        ]
        lifeline = self._peers.lifeline(self._exchange.report_closed, patience_s=self._patience_s)
        with self._caller.attended(), lifeline:
            for thread in threads:
                thread.start()
            try:
                self._work()
            except Stopped:
                self._wind_down()
            except BaseException as error:  # such as Ctrl+C between tasks
                rank = self._peers.rank
                self._fail(Failure(f"rank {rank} was stopped by {error!r}", rank), error)
            finally:
                self._close(threads)
        return self._outcome()

    def _work(self) -> None:
        for stage in self._graph.stages:
            if self._tasks[stage.start].parallel:
                self._share(stage)
            else:
                for index in stage:
                    self._execute_alone(self._tasks[index])
        self._exchange.post(self._courier.report, at_once=True)
        self._peers.say_farewell()
        self._await(lambda: len(self.reports) == self._peers.world_size or None)

    def _share(self, stage: range) -> None:
        self._shared_so_far += len(stage)
        self._audit = audit.Audit(self._model, self._tasks[stage.start : stage.stop])
        with self._exchange.sync_timeout.in_force():
            self._open(stage)
            while step := self._await(self._next_step):
                step()
        self.chain_s += max(self._finished[index].chain_s for index in stage)
        strays = self._audit.at_the_end()
        self._courier.report.strays.update({(stage.start, k): v for k, v in strays.items()})
        if strays and self._audit.is_strict:
            self._refuse(next(iter(strays)))
            raise Stopped

    def _refuse(self, stray: str | None) -> None:
        if stray:
            executed = [self._tasks[i] for i in self._agenda.stage if i in self._taken]
            self._exchange.post(audit.blame(stray, self._peers.rank, executed), at_once=True)

    def _open(self, stage: range) -> None:
        if self._is_static:
            agenda: Agenda = StaticAgenda(
                self._graph, stage, self._peers.rank, self._peers.world_size
            )
        else:
            agenda = Agenda(self._graph, stage)
        with self._changed:
            self._agenda = agenda
            for index in filter(self._finished.__contains__, stage):
                agenda.finished(index)
            self._changed.notify_all()

    def _await(self, look: Callable[[], Any]) -> Any:
        """The first answer other than None."""
        with self._changed:
            while not self._exchange.failure:
                if (found := look()) is not None:
                    self._exchange.is_awaited = False
                    return found
                self._exchange.is_awaited = True
                self._exchange.hurry()
                self._changed.wait()
        raise Stopped

    def _next_step(self) -> Callable[[], None] | bool | None:
        """None to wait, False at the end of the stage."""
        agenda, head = self._agenda, self._syncs.head(self._agenda.stage)
        if not agenda.unsynced:
            return False
        ready = agenda.best_ready()
        is_mine = head and (self._tasks[head.index].needs_the_caller or self._is_instant(head))
        # A sync_fn may wait for every rank, so it is put off while there is more urgent work.
        if head and is_mine and (ready == math.inf or agenda.best_held_back() < ready):
            if self._syncs.is_busy:
                return None
            self._syncs.is_busy = True
            return partial(self._sync_here, head)
        if ready == math.inf or agenda.is_worth_waiting_after(self._last, self._peers.world_size):
            return None
        return partial(self._try_for, agenda.take())

    def _is_instant(self, note: Finished) -> bool:
        return note.parcel.is_complete and not self._tasks[note.index].sync_fn

    def _try_for(self, index: int | None) -> None:
        agenda = self._agenda
        try:
            if index is None:
                agenda.drawn = self._store.draw(agenda.stage.start) + 1
                if agenda.drawn > len(agenda.tickets):
                    return
                index = agenda.tickets[agenda.drawn - 1]
            elif not (self._is_static or self._store.claim(index)):
                return
            self._store.publish("running", index)
        except StoreLost:
            self._await(lambda: None)  # the exchange is about to say so
        else:
            self._execute_shared(self._tasks[index])

    def _execute_shared(self, task: Task) -> None:
        self._refuse(self._audit.before(task))
        self._taken.add(task.index)
        self._last, self._audit.has_executed = task.index, True
        rank, earlier = self._peers.rank, self._graph.before[task.index]
        try:
            before = self._courier.before(task)
            result, exec_s = self._execute(task, "exec")
            chain_s = exec_s + max((self._finished[i].chain_s for i in earlier), default=0)
            self._recorder.end("exec", chain=round(self.chain_s + chain_s, 6))
            if len(self._taken) == 1 and not task.paths:  # now, rather than hours later
                self._refuse(self._audit.so_far())
            parcel = self._courier.pack(task, before, result, exec_s)
        except Stopped:
            raise
        except BaseException as error:
            self._fail(Failure.of("", task, rank, error), error)
            raise Stopped from None
        note = Finished(task.index, rank, exec_s, chain_s, parcel)
        self._exchange.post(note, at_once=bool(self._graph.after[task.index]))

    def _execute_alone(self, task: Task) -> None:
        try:
            with suppress(StoreLost):
                self._store.publish("running", task.index)
            result, exec_s = self._execute(task, "local")
        except Stopped:
            raise
        except BaseException as error:
            self._fail(Failure.of("", task, self._peers.rank, error), error, may_be_echo=True)
            raise Stopped from None
        self.chain_s += exec_s
        self._recorder.end("local", chain=round(self.chain_s, 6))
        self._courier.keep(task, result, exec_s)

    def _execute(self, task: Task, kind: str) -> tuple[object, float]:
        self._recorder.begin(kind, task)
        try:
            self._caller.task = task
            if self._exchange.failure:  # its interruption came too early
                raise Stopped
            return execute(task)
        finally:
            self._caller.task = None

    def _note(self, note: Finished | Done) -> None:
        if isinstance(note, Done):
            self.reports[note.rank] = note
            return
        self._finished[note.index] = note
        self._syncs.add(note)
        if note.index in self._agenda.stage:
            self._agenda.finished(note.index)

    def _suspects(self) -> list[Task]:
        """The tasks that another rank may be executing, the likeliest first."""
        return sorted(
            (
                t
                for t in self._tasks
                if t.index not in self._finished and t.index not in self._taken
            ),
            key=lambda task: (task.index not in self._agenda.stage, self._graph.place[task.index]),
        )

    def _sync_meanwhile(self) -> None:
        with self._caller.imitated():
            while note := self._claim_sync(on_caller=False):
                self._sync(note)

    def _claim_sync(self, *, on_caller: bool) -> Finished | None:
        """Waits for one that this thread may do. None once there will be no more."""
        with self._changed:
            while not (self._is_abandoned or self._is_over.is_set()):
                failure, head = self._exchange.failure, self._syncs.head(self._agenda.stage)
                if failure and not (head and failure.syncs_can_finish):
                    break
                is_free = head and not self._syncs.is_busy
                if head and is_free and self._tasks[head.index].needs_the_caller == on_caller:
                    self._syncs.is_busy = True
                    return head
                self._changed.wait()
        return None

    def _sync_here(self, note: Finished) -> None:
        self._sync(note, on_caller=True)

    def _sync(self, note: Finished, *, on_caller: bool = False) -> None:
        task, is_synced = self._tasks[note.index], False
        try:
            self._caller.is_syncing |= on_caller
            try:
                self._transfer(task, note)
            finally:
                if on_caller:
                    self._caller.is_syncing = False
            is_synced = True
        except BaseException as error:
            if not isinstance(error, Stopped):
                failure = Failure.of("the sync of ", task, self._peers.rank, error)
                self._fail(failure, error, may_be_echo=True)
        with self._changed:
            if is_synced:
                self._syncs.advance()
                self._agenda.synced(note.index)
            self._syncs.is_busy = False
            self._is_abandoned |= not is_synced
            self._changed.notify_all()

    def _transfer(self, task: Task, note: Finished) -> None:
        if note.executor != self._peers.rank:
            self._refuse(self._audit.before(task))
        self._exchange.sync_timeout.syncing = task
        self._courier.transfer(task, note)
        self._exchange.sync_timeout.syncing = None
        self._audit.after(task, have_all_run=len(self._finished) >= self._shared_so_far)

    def _fail(self, failure: Failure, cause: BaseException, *, may_be_echo: bool = False) -> None:
        if may_be_echo and isinstance(cause, RuntimeError) and not timeouts.is_timeout(cause):
            with self._changed:
                self._changed.wait_for(lambda: self._exchange.failure, _ECHO_S)
        self._exchange.post(failure, at_once=True)
        if self._exchange.failure is failure or not isinstance(cause, Exception):
            self._cause = cause

    def _wind_down(self) -> None:
        """All ranks do the same syncs, which leaves the process group fit for further use."""
        while note := self._claim_sync(on_caller=True):
            self._sync_here(note)
        with self._changed:
            self._changed.wait_for(lambda: not self._syncs.is_busy, 2 * _GRACE_S)

    def _supervise(self) -> None:
        self._exchange.run()
        if not self._exchange.failure or self._is_over.is_set():
            return
        self._caller.interrupt(syncs_too=False)
        if not self._is_over.wait(_GRACE_S):
            with self._changed:
                self._is_abandoned = True
                self._changed.notify_all()
            self._caller.interrupt(syncs_too=True)
            self._peers.sever()

    def _close(self, threads: list[threading.Thread]) -> None:
        self._exchange.close()
        with self._changed:
            self._is_over.set()
            self._changed.notify_all()
        for thread in threads:
            thread.join(_GRACE_S)
        if self._syncs.is_busy:
            self._peers.sever()
        self._store.leave(linger_s=self._patience_s(), tidy=not self._exchange.failure)

    def _patience_s(self) -> float:
        """For the other ranks to take their leave."""
        return 1.5 * _GRACE_S if self._exchange.failure else self._timeout_s

    def _outcome(self) -> list[TaskExecutionRecord]:
        if self._cause and not isinstance(self._cause, Exception):
            raise self._cause
        if failure := self._exchange.failure:
            raise failure.error(self._peers.rank) from self._cause
        if message := audit.disagreement({k: done.strays for k, done in self.reports.items()}):
            raise SchedulerError(message)
        return self._courier.records(self.reports)
