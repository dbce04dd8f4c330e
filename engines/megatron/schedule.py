"""Megatron's 1F1B pipeline schedule, interleaved or not."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from engines.megatron.config import MegatronConfig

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


class Plan(NamedTuple):
    """What follows from `order`, at a cost that does not grow with the microbatches."""

    pp: int
    vpp: int
    microbatches: int
    group: int

    @classmethod
    def of(cls, run: MegatronConfig) -> "Plan":
        return cls(run.pp, run.vpp, run.microbatches, run.microbatch_group)

    def ahead(self, rank: int) -> int:
        """The forward passes of a rank's warm-up, if there are that many."""
        later_ranks = self.pp - 1 - rank
        return later_ranks if self.vpp == 1 else 2 * later_ranks + (self.vpp - 1) * self.group

    def most_held(self, sizes: Sequence[float], ahead: int) -> float:
        """The peak on a rank whose chunks each hold so much from forward pass to backward pass."""
        passes = self.microbatches * self.vpp
        lead = min(ahead + 1, passes)
        if min(sizes) == max(sizes):
            return lead * sizes[0]
        taken, freed = [*accumulate(sizes, initial=0.0)], [*accumulate(sizes[::-1], initial=0.0)]
        return max(
            self._sum(taken, done + lead) - self._sum(freed, done)
            for done in self._turns(lead) | {passes - lead}
            if 0 <= done <= passes - lead
        )

    def _turns(self, lead: int) -> set[int]:
        """Counts of backward passes at which either direction moves on to another chunk."""
        period = self.group * self.vpp
        ends = {*range(0, period, self.group)}
        turns = ends | {(end - lead) % period for end in ends}
        whole, short = divmod(self.microbatches, self.group)
        if short:  # rounds repeat, but for this last one
            ends = {*range(whole * period, whole * period + short * self.vpp, short)}
            turns |= {turn + (whole - back) * period for turn in turns for back in (1, 2, 3)}
            turns |= ends | {end - lead for end in ends}
        return turns

    def _sum(self, running: list[float], passes: int) -> float:
        """Over the first passes of one direction, from the running sum of its chunks' sizes."""
        rounds, rest = divmod(passes, self.group * self.vpp)
        whole = rounds * self.group * running[-1]
        if not rest:
            return whole
        width = min(self.group, self.microbatches - rounds * self.group)
        chunk, part = divmod(rest - 1, width)
        return whole + running[chunk] * width + (part + 1) * (running[chunk + 1] - running[chunk])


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
    ahead = min(Plan(pp, vpp, microbatches, group).ahead(rank), len(table))
    steady = [each for pair in zip(forwards[ahead:], backwards, strict=False) for each in pair]
    return forwards[:ahead] + steady + backwards[len(table) - ahead :]


@lru_cache(maxsize=4)
def timeline(pp: int, vpp: int, microbatches: int, group: int) -> list[list[Pass]]:
    """Each rank's passes, with stages of equal cost."""
    done: list[list[Pass]] = [[] for _ in range(pp)]
    ticks = [FORWARD_TICKS + BACKWARD_TICKS] * (pp * vpp)
    for rank, each, start, _ in play(Plan(pp, vpp, microbatches, group), ticks):
        done[rank].append(Pass(*each, round(start)))
    return done


def play(
    plan: Plan, costs: Sequence[float]
) -> Iterator[tuple[int, tuple[int, int, bool], float, float]]:
    """Every pass with its rank, start and end: it starts once its input and the rank are free.

    A cost is of a stage's forward and backward pass together.
    """
    pp, ticks = plan.pp, FORWARD_TICKS + BACKWARD_TICKS
    waiting, free = [deque(order(rank, *plan)) for rank in range(pp)], [0.0] * pp
    ends: dict[tuple[int, int, bool], float] = {}  # by microbatch, stage and direction
    last_stage, ready = pp * plan.vpp - 1, [0]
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
            start = max(arrives, free[rank])
            took = costs[stage] * (BACKWARD_TICKS if backward else FORWARD_TICKS) / ticks
            free[rank] = ends[microbatch, stage, backward] = start + took
            yield rank, waiting[rank].popleft(), start, free[rank]
            ready.append((rank - 1 if backward else rank + 1) % pp)
