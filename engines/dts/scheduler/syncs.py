"""The finished tasks that this rank has yet to sync, in the one order that all ranks follow."""

from collections.abc import Iterable
from dataclasses import dataclass

from engines.dts.scheduler.parcels import Parcel


@dataclass(frozen=True)
class Finished:
    """An executor's note in the journal."""

    index: int
    executor: int
    exec_s: float
    chain_s: float  # the longest chain of tasks in its stage that ends with this one
    parcel: Parcel


@dataclass(frozen=True)
class Done:
    """A rank's last note, with its times by task."""

    rank: int
    syncs: dict[int, tuple[float, float, float]]  # start, end, and the overlap with execution
    local_exec_s: dict[int, float]
    strays: dict[tuple[int, str], int]  # checksums of what no task named, by stage and name


class SyncQueue:
    """In the journal's order, or in the given order of task indices."""

    def __init__(self, fixed_order: list[int] | None) -> None:
        self.is_busy = False  # a thread is working on the head
        self._turn_of = fixed_order and {index: turn for turn, index in enumerate(fixed_order)}
        self._waiting: dict[int, Finished] = {}
        self._added = self._turn = 0

    def add(self, note: Finished) -> None:
        self._waiting[self._turn_of[note.index] if self._turn_of else self._added] = note
        self._added += 1

    def head(self, stage: range) -> Finished | None:
        """Another rank may be a stage ahead, but its changes must not arrive early."""
        note = self._waiting.get(self._turn)
        return note if note and note.index in stage else None

    def advance(self) -> None:
        del self._waiting[self._turn]
        self._turn += 1


def exposed_sync_s(reports: Iterable[Done]) -> float:
    """What no task hid, on the rank that lost the least to it."""
    return min(
        sum(max(0, end - start - overlap_s) for start, end, overlap_s in done.syncs.values())
        for done in reports
    )


def sync_times(reports: list[Done]) -> dict[int, float]:
    """From when the last rank joined in: until then the others only waited for it."""
    return {
        index: max(done.syncs[index][1] for done in reports)
        - max(done.syncs[index][0] for done in reports)
        for index in reports[0].syncs
    }
