"""Keeps this rank in touch with the others, from a thread that no task or sync can hold up."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from engines.dts.scheduler import log
from engines.dts.scheduler.peers import Peers
from engines.dts.scheduler.store_client import StoreClient, StoreLost
from engines.dts.scheduler.syncs import Done, Finished
from engines.dts.scheduler.tasks import Failure, Task
from engines.dts.scheduler.timeouts import SyncTimeout

_BUSY_POLL_S = 0.01
_IDLE_POLL_S = (0.0001, 0.002)  # it slows down from the one to the other while nothing happens
_RANKS_AT_FULL_TIMING = 16  # more of them poll less often, to spare the store
_PULSE_EVERY_S = 1
_TIMEOUT_NEWS_S = 0.1
_ENTRY_BYTES = 1 << 20  # a TCPStore refuses values over 8 MiB
_NOTE_BYTES = 200


class Exchange:
    """`changed` guards `failure`, and is held while `deliver` is given each note."""

    def __init__(
        self,
        store: StoreClient,
        peers: Peers,
        tasks: Sequence[Task],
        *,
        deliver: Callable[[Finished | Done], None],
        suspects: Callable[[], list[Task]],
        is_executing: Callable[[], bool],
        timeout_s: float,
    ) -> None:
        self.sync_timeout, self._is_executing = SyncTimeout(store, peers.rank), is_executing
        self.changed = threading.Condition()
        self.failure: Failure | None = None
        self.is_awaited = False  # the caller has nothing to do
        self._store, self._peers, self._tasks = store, peers, tasks
        self._deliver, self._suspects, self._timeout_s = deliver, suspects, timeout_s
        self._outbox: deque[Finished | Done | Failure] = deque()
        self._journal_lock = threading.Lock()
        self._wake = threading.Event()
        self._is_closed = False
        self._news_at = self._pulse_at = self._heard_at = time.monotonic()
        self._heard = ""

    def post(self, note: Finished | Done | Failure, *, at_once: bool) -> None:
        """Notes that can wait go out together, so that short tasks cost little."""
        self._outbox.append(note)
        if at_once:
            self._trade()

    def hurry(self) -> None:
        self._news_at = time.monotonic()
        self._wake.set()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()

    def run(self) -> None:
        """Until it is closed, or the run has failed."""
        while not (self._is_closed or self.failure):
            self._wake.wait(self._pause_s())
            self._wake.clear()
            self._trade()
            with suppress(StoreLost):  # the next trade reports it
                self._check_pulse()

    def report_closed(self, rank: int) -> None:
        """Its connection. A collective that times out in a task for all ranks closes it too."""
        if not all(task.parallel for task in self._tasks):
            time.sleep(_TIMEOUT_NEWS_S)  # for that rank to say so first
        self.report_death(rank)

    def report_death(self, rank: int, how: str = "died") -> None:
        if self._is_closed:
            return
        try:
            running = self._store.published("running", rank)
        except StoreLost as error:
            self._lose_store(error)
            return
        if running and (task := self._tasks[int(running)]) in self._suspects():
            failure = Failure(f"rank {rank} {how} in {task}", rank, task.id)
        else:
            failure = Failure(f"rank {rank} {how} between tasks, or in a sync", rank)
        self.post(failure, at_once=True)

    def _pause_s(self) -> float:
        quickest, slowest = _IDLE_POLL_S
        quiet_s = time.monotonic() - self._news_at
        pause = min(max(quiet_s / 8, quickest), slowest) if self.is_awaited else _BUSY_POLL_S
        return pause * max(1, self._peers.world_size / _RANKS_AT_FULL_TIMING)

    def _trade(self) -> None:
        with self._journal_lock:
            try:
                while batch := self._batch():
                    self._take(self._store.append(batch))
                self._take(self._store.read())
            except StoreLost as error:
                self._lose_store(error)

    def _batch(self) -> list[Any]:
        batch, size = [], 0
        while self._outbox and size < _ENTRY_BYTES:
            batch.append(note := self._outbox.popleft())
            size += _NOTE_BYTES + (note.parcel.size if isinstance(note, Finished) else 0)
        return batch

    def _take(self, notes: list[Any]) -> None:
        if not notes:
            return
        self._news_at = time.monotonic()
        with self.changed:
            for note in notes:
                if self.failure:
                    break
                if isinstance(note, Failure):
                    self.failure = note
                    # Now, since a launcher may end this process before it can raise.
                    log.warning(f"rank {self._peers.rank} is stopping, as {note.message}")
                    self._wake.set()
                else:
                    self._deliver(note)
            self.changed.notify_all()

    def _check_pulse(self) -> None:
        """A frozen process or an unreachable node closes no connection."""
        now = time.monotonic()
        if now - self._pulse_at < min(_PULSE_EVERY_S, self._timeout_s / 4):
            return
        was_held_up, self._pulse_at = now - self._pulse_at > self._timeout_s / 2, now
        self._store.publish("pulse", now)
        heard = self._store.published("pulse", self._peers.watched)
        if heard != self._heard or was_held_up:  # as when the whole job was suspended
            self._heard, self._heard_at = heard, now
        elif now - self._heard_at > self._timeout_s:
            self.report_death(self._peers.watched, f"has been silent for {self._timeout_s:g} s")
        stuck = self.sync_timeout.check(is_executing=self._is_executing(), was_held_up=was_held_up)
        if stuck:
            self.post(stuck, at_once=True)

    def _lose_store(self, error: StoreLost) -> None:
        """With it goes the record of who took what, so the task can only be inferred."""
        suspects = self._suspects()[: min(3, self._peers.world_size - 1)]
        where = f", probably in {' or '.join(map(str, suspects))}" if suspects else ""
        if self._peers.rank == 0:
            failure = Failure(f"the launcher that hosts the store died ({error})", None)
        else:
            failure = Failure(f"rank 0 or its launcher died{where}, and the store with it", 0)
        self._take([failure])
