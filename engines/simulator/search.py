"""Finds the fastest layouts that fit, or says what it would take."""

import itertools
from dataclasses import dataclass
from functools import partial

from engines.errors import UserError
from engines.megatron.config import MAX_RANKS, MegatronConfig
from engines.simulator.features import Constraints
from engines.simulator.scenario import Scenario
from engines.simulator.space import HEADROOM, SLOWEST, Layout, Progress, Space, sizes_of

UNCONSTRAINED = Constraints()
_MOST_GPUS_TRIED = 1 << 17


@dataclass(frozen=True)
class Outcome:
    gpus: int
    best: list[Layout]  # fastest first
    closest: Layout | None = None  # if nothing fits: the one that needs least memory
    enough_gpus: int | None = None  # if nothing fits
    is_pinned: bool = False

    @property
    def shortfall(self) -> float | None:
        """Bytes."""
        if self.closest is None:
            return None
        found = self.closest.estimate
        return found.needed - found.scenario.usable_bytes * (1 - HEADROOM)


def search(
    run: MegatronConfig,
    scenario: Scenario,
    gpus: int,
    progress: Progress = lambda _: None,
    excused: frozenset[str] = frozenset(),
    constraints: Constraints = UNCONSTRAINED,
) -> Outcome:
    """Raises as `admission.admit` does, for faults that no layout mends.

    `excused` names rules of the checker that do not bind this launch's script.
    """
    if not 1 <= gpus <= MAX_RANKS:
        raise UserError(f"the number of GPUs must be from 1 to {MAX_RANKS:,}, not {gpus}")
    counts = _up_to(gpus, scenario.gpu.per_node) if constraints.is_upper_bound else [gpus]
    formats = [False, True] if constraints.allows_fp8 else [False]
    tries = [*itertools.product(counts, formats)]
    best: list[Layout] = []
    for number, (count, is_fp8) in enumerate(tries):
        space = Space(run, scenario, count, excused, constraints, is_fp8)
        best += space.fastest(partial(_part_of, progress, number, len(tries)))
    if best:
        return Outcome(gpus, _ranked(best)[: constraints.rows])
    space = Space(run, scenario, counts[0], excused, constraints)
    closest = space.smallest(lambda _: progress(1))
    if closest and closest.estimate.needed <= space.room:  # the search gave up before it came to it
        return Outcome(gpus, [closest])
    larger = {n << shift for n in (1, gpus) for shift in range(18)}
    for count in sorted(n for n in larger if gpus < n <= _MOST_GPUS_TRIED):
        found = Space(run, scenario, count, excused, constraints).smallest(
            lambda _: progress(1), space.room
        )
        if found and found.estimate.needed <= space.room:
            return Outcome(gpus, [], closest, count, bool(constraints.sizes))
    return Outcome(gpus, [], closest, None, bool(constraints.sizes))


def _part_of(progress: Progress, before: int, count: int, done: float) -> None:
    progress((before + done) / count)


def _up_to(gpus: int, per_node: int) -> list[int]:
    """The largest counts of whole nodes that are ever rounder, and so divide in more ways."""
    units = (per_node << shift for shift in range(gpus.bit_length()))
    counts = {gpus // unit * unit for unit in units if unit <= gpus}
    return sorted(counts or {gpus, 1 << gpus.bit_length() - 1}, reverse=True)


def _ranked(layouts: list[Layout]) -> list[Layout]:
    ranked = sorted(layouts, key=lambda layout: -layout.estimate.tokens_per_s)
    slowest = ranked[0].estimate.tokens_per_s / SLOWEST
    distinct = {
        (*sizes_of(each.estimate.run), each.estimate.run.ranks): each for each in ranked[::-1]
    }
    kept = (each for each in ranked if each.estimate.tokens_per_s >= slowest)
    return [each for each in kept if any(each is other for other in distinct.values())]
