"""One rank's view of a stage: what it could start now, and what only lacks a sync."""

import heapq
import math
from collections import deque

from engines.dts.scheduler.conflicts import Graph


class Agenda:
    """Under the queue policy. A task is ready once all before it are synced on this rank.

    The tasks that wait for nothing are handed out by a shared counter, in an order that every
    rank knows. Ranks learn of the others at different times, so those are claimed one by one.
    """

    def __init__(self, graph: Graph, stage: range) -> None:
        self.stage, self.unsynced, self._graph = stage, len(stage), graph
        self.tickets = sorted(
            (i for i in stage if not graph.before[i]), key=graph.place.__getitem__
        )
        self.drawn = 0  # at least
        self._unfinished_before = {index: len(graph.before[index]) for index in stage}
        self._unsynced_before = dict(self._unfinished_before)
        self._finished: set[int] = set()
        self._unfinished_cost = sum(graph.cost[index] for index in stage)
        self._ready: list[tuple[int, int]] = []
        self._held_back: list[tuple[int, int]] = []

    def finished(self, index: int) -> None:
        """On any rank."""
        self._finished.add(index)
        self._unfinished_cost -= self._graph.cost[index]
        self._count_down(self._unfinished_before, index, self._held_back)

    def synced(self, index: int) -> None:
        self.unsynced -= 1
        self._count_down(self._unsynced_before, index, self._ready)

    def best_ready(self) -> float:
        """Its place, or infinity."""
        return min(self._best_ticket(), self._best_to_claim())

    def best_held_back(self) -> float:
        """Of the tasks that this rank could start if it caught up with its syncs."""
        while self._held_back and not self._unsynced_before[self._held_back[0][1]]:
            heapq.heappop(self._held_back)
        return self._held_back[0][0] if self._held_back else math.inf

    def is_worth_waiting_after(self, own: int | None, world_size: int) -> bool:
        """Whether a chain that this rank has just worked on will decide when the stage ends."""
        if self.best_held_back() >= self.best_ready():
            return False
        index = self._held_back[0][1]
        is_critical = self._graph.ahead[index] * world_size >= self._unfinished_cost
        return is_critical and own in self._graph.before[index]

    def take(self) -> int | None:
        """The best ready task, or None if that is the next ticket's."""
        return (
            None if self._best_ticket() < self._best_to_claim() else heapq.heappop(self._ready)[1]
        )

    def _best_ticket(self) -> float:
        is_left = self.drawn < len(self.tickets)
        return self._graph.place[self.tickets[self.drawn]] if is_left else math.inf

    def _best_to_claim(self) -> float:
        while self._ready and self._ready[0][1] in self._finished:
            heapq.heappop(self._ready)
        return self._ready[0][0] if self._ready else math.inf

    def _count_down(self, counts: dict[int, int], index: int, heap: list[tuple[int, int]]) -> None:
        for later in self._graph.after[index]:
            counts[later] -= 1
            if not counts[later]:
                heapq.heappush(heap, (self._graph.place[later], later))


class StaticAgenda(Agenda):
    """Task i belongs to rank i % world_size, which takes its own strictly in order."""

    def __init__(self, graph: Graph, stage: range, rank: int, world_size: int) -> None:
        super().__init__(graph, stage)
        self._own = deque(index for index in stage if index % world_size == rank)

    def best_ready(self) -> float:
        return self._own[0] if self._own and not self._unsynced_before[self._own[0]] else math.inf

    def is_worth_waiting_after(self, own: int | None, world_size: int) -> bool:
        return False

    def take(self) -> int:
        return self._own.popleft()
