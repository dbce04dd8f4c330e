"""How long a 1F1B pipeline takes, without playing every pass of it."""

from collections.abc import Sequence

from engines.megatron import schedule
from engines.megatron.schedule import Plan

FORWARD_SHARE = 1 / 3
_STALL = 0.7  # of the gap between unequal virtual stages; fitted to played schedules
_ROUNDS_PLAYED = 3

Costs = Sequence[Sequence[float]]  # of one microbatch, by rank and virtual stage


def makespan(plan: Plan, costs: Costs) -> tuple[float, int]:
    """With the rank that decides it.

    Each rank gives a path through the schedule: to it, through all its work, and back.
    """
    busy, count = [*map(sum, costs)], plan.microbatches
    before, after, paths = 0.0, sum(busy), []
    for rank, own in enumerate(busy):
        after -= own
        ahead = plan.pp - 1 - rank
        if plan.vpp > 1:
            idle = min(after, ahead * own)
        elif count > ahead:
            # It waits twice for the later ranks: with forward passes to do, and with backward ones.
            forwards = ahead * own * FORWARD_SHARE
            idle = max(after - forwards, 0) + max(after - (ahead * own - forwards), 0)
        else:
            idle = max(after - (count - 1) * own * FORWARD_SHARE, 0)
        paths.append(count * own + (before + idle) / plan.vpp)
        before += own
    longest = max(paths)
    slowest = max(range(plan.pp), key=lambda r: (paths[r] > longest * (1 - 1e-9), busy[r]))
    return (_interleaved(plan, costs, longest, max(busy)) if plan.vpp > 1 else longest), slowest


def _interleaved(plan: Plan, costs: Costs, longest: float, busiest: float) -> float:
    """Unequal virtual stages make ranks wait even if each has as much to do in all."""
    pp, _, count, group = plan
    means = [sum(column) / pp for column in zip(*costs, strict=True)]
    # The first round of microbatches queues at the longest stage.
    queued = pp * sum(means) + (pp - 1) * max(map(max, costs)) + (count - pp) * busiest
    # In later rounds, a group of more than PP microbatches takes up some of the waiting.
    stall = _STALL * (max(means) - min(means)) * max(1 - (group - pp + 2) / pp, 0)
    return max(longest, queued) + max(sum(means) + stall - busiest, 0) * (count - group)


def shortcut_error(plan: Plan, costs: Costs) -> float:
    """How much longer the first few rounds take, when they are played, than `makespan` says."""
    plan = plan._replace(microbatches=min(plan.microbatches, _ROUNDS_PLAYED * plan.group))
    by_stage = [cost for column in zip(*costs, strict=True) for cost in column]
    return max(end for *_, end in schedule.play(plan, by_stage)) / makespan(plan, costs)[0] - 1
