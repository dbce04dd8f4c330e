"""Megatron's 1F1B pipeline schedule, interleaved or not, with stages of equal cost."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache

FORWARD_TICKS, BACKWARD_TICKS = 1, 2


@dataclass(frozen=True)
class Pass:
    """One microbatch going one way through one virtual stage."""

    microbatch: int
    chunk: int
    backward: bool
    start: int

    @property
    def end(self) -> int:
        return self.start + (BACKWARD_TICKS if self.backward else FORWARD_TICKS)


def bubble(pp: int, vpp: int, microbatches: int) -> float:
    """The share of a step that a rank spends waiting for the pipeline to fill and drain."""
    return (pp - 1) / (microbatches * vpp + pp - 1)


def order(
    rank: int, pp: int, vpp: int, microbatches: int, group: int
) -> list[tuple[int, int, bool]]:
    """A rank's passes, as (microbatch, chunk, backward): warm-up, one of each in turn, drain."""
    table = [
        (microbatch, chunk)
        for first in range(0, microbatches, group)
        for chunk in range(vpp)
        for microbatch in range(first, min(first + group, microbatches))
    ]
    forwards = [(microbatch, chunk, False) for microbatch, chunk in table]
    backwards = [(microbatch, vpp - 1 - chunk, True) for microbatch, chunk in table]
    later_ranks = pp - 1 - rank
    ahead = min(later_ranks if vpp == 1 else 2 * later_ranks + (vpp - 1) * group, len(table))
    steady = [each for pair in zip(forwards[ahead:], backwards, strict=False) for each in pair]
    return forwards[:ahead] + steady + backwards[len(table) - ahead :]


@lru_cache(maxsize=4)
def timeline(pp: int, vpp: int, microbatches: int, group: int) -> list[list[Pass]]:
    """Each rank's passes, every one started as soon as its input and the rank are free."""
    waiting = [deque(order(rank, pp, vpp, microbatches, group)) for rank in range(pp)]
    done: list[list[Pass]] = [[] for _ in range(pp)]
    ends: dict[tuple[int, int, bool], int] = {}  # by microbatch, stage and direction
    last_stage, ready = pp * vpp - 1, [0]
    while ready:
        rank = ready.pop()
        while waiting[rank]:
            microbatch, chunk, backward = waiting[rank][0]
            stage = chunk * pp + rank
            if backward:
                source = (microbatch, min(stage + 1, last_stage), stage < last_stage)
            else:
                source = (microbatch, stage - 1, False)
            arrives = 0 if source[1] < 0 else ends.get(source)
            if arrives is None:
                break
            waiting[rank].popleft()
            start = max(arrives, done[rank][-1].end if done[rank] else 0)
            done[rank].append(Pass(microbatch, chunk, backward, start))
            ends[microbatch, stage, backward] = done[rank][-1].end
            ready.append((rank - 1 if backward else rank + 1) % pp)
    return done
