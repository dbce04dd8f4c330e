"""Finds the fastest layouts that fit, by branch and bound.

A layer's cost does not depend on the pipeline, so one costing bounds the time and memory of every
pipeline over it. Layouts are estimated in full in the order of their bounds, until no bound is
below the times already found.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron.config import MAX_RANKS, MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.rule import Change
from engines.megatron.schedule import Plan
from engines.simulator import admission, balancing, layouts, pipeline
from engines.simulator.activations import Activations
from engines.simulator.estimate import Estimate, estimate
from engines.simulator.layer_time import LayerTimes
from engines.simulator.layouts import Grid
from engines.simulator.scenario import Scenario
from engines.simulator.share import Share
from engines.simulator.state import Chunk, State

RESULTS = 10
HEADROOM = 0.04  # of usable memory, beyond the reserve: the memory model's median error target
MAX_LAYERS = 1000
_MOST_ESTIMATES = 5000  # only for a space far larger than any real model's
_MOST_GPUS_TRIED = 1 << 17
_MOST_STALL = 0.02
_CLOSEST_TRIED = 60

Progress = Callable[[float], None]  # is told the share done, and may raise to cancel


class Layout(NamedTuple):
    fix: Fix  # what makes it of the launch that was searched
    estimate: Estimate


@dataclass(frozen=True)
class Outcome:
    gpus: int
    best: list[Layout]  # fastest first
    closest: Layout | None = None  # if nothing fits: the one that needs least memory
    enough_gpus: int | None = None  # if nothing fits

    @property
    def shortfall(self) -> float | None:
        """Bytes."""
        if self.closest is None:
            return None
        found = self.closest.estimate
        return found.peak - found.scenario.usable_bytes * (1 - HEADROOM)


def search(
    run: MegatronConfig,
    scenario: Scenario,
    gpus: int,
    progress: Progress = lambda _: None,
    excused: frozenset[str] = frozenset(),
) -> Outcome:
    """Raises as `admission.admit` does, for faults that no layout mends.

    `excused` names rules of the checker that do not bind this launch's script.
    """
    if not 1 <= gpus <= MAX_RANKS:
        raise UserError(f"the number of GPUs must be from 1 to {MAX_RANKS:,}, not {gpus}")
    space = _Space(run, scenario, gpus, excused)
    if best := space.fastest(progress):
        return Outcome(gpus, best)
    closest = space.smallest(lambda _: progress(1))
    if closest and closest.estimate.peak <= space.room:  # the search gave up before it came to it
        return Outcome(gpus, [closest])
    larger = {n << shift for n in (1, gpus) for shift in range(18)}
    for count in sorted(n for n in larger if gpus < n <= _MOST_GPUS_TRIED):
        found = _Space(run, scenario, count, excused).smallest(lambda _: progress(1), space.room)
        if found and found.estimate.peak <= space.room:
            return Outcome(gpus, [], closest, count)
    return Outcome(gpus, [], closest)


class _Costing:
    """One grid with one way of recomputing."""

    def __init__(self, space: "_Space", grid: Grid, rung: int) -> None:
        self.grid, self.rung = grid, rung
        self.changes = [space.fixed, layouts.of_grid(space.run, grid), space.rungs[rung]]
        self.run = run = space.run.changed(layouts.as_fix(space.run, *self.changes))
        self._share = share = Share(run, space.scenario)
        moe = sum(run.moe_layers)
        whole = Chunk(run.layers - moe, moe, 0, embedding=True, loss=True)
        state = State(run, space.scenario)
        held = state.held([whole])
        weights, gradients, optimizer = state.resident(held)
        # A deeper pipeline has fewer replicas to shard over, so what is sharded stays the same.
        sharded = [optimizer, gradients, weights][: state.zero_stage]
        self._steady = sum(sharded)
        self._divided = weights + gradients + optimizer - self._steady
        self._kept = Activations(share, 1).of(whole)[0]
        self._work: balancing.Work | None = None
        self._busiest: dict[int, float] = {}  # by PP

    @property
    def work(self) -> balancing.Work:
        if self._work is None:
            self._work = balancing.work_of(self.run, LayerTimes(self._share))
        return self._work

    def least_state(self, pp: int) -> float:
        return self._steady + self._divided / pp

    def least_peak(self, pp: int, vpp: int, microbatches: int) -> float:
        """The mean over the ranks, which the fullest cannot be under."""
        in_flight = min(pp, microbatches) if vpp > 1 else (min(pp, microbatches) + 1) / 2
        return self.least_state(pp) + in_flight * self._kept / pp

    def least_of_family(self) -> float:
        """If the work were spread evenly, and no rank ever waited."""
        run, grid = self.run, self.grid
        return self.work.total * run.global_batch / grid.micro_batch / run.dp

    def least_time(self, pp: int, vpp: int, microbatches: int) -> float:
        if pp not in self._busiest:
            self._busiest[pp] = self.work.busiest(pp)
        return microbatches * self._busiest[pp] + (self.work.total - self._busiest[pp]) / vpp


class _Branch(NamedTuple):
    bound: float
    order: int  # so that ties never compare further
    costing: _Costing
    pp: int
    vpps: list[int]  # those not yet tried, the most interleaved last
    microbatches: int


class _Space:
    def __init__(
        self, run: MegatronConfig, scenario: Scenario, gpus: int, excused: frozenset[str]
    ) -> None:
        self.scenario, self._excused = scenario, excused
        self.room = scenario.usable_bytes * (1 - HEADROOM)
        self.fixed = _fixed(run)
        self.run = run.changed({})
        self.run.world_size = 1
        plain = layouts.of_grid(self.run, Grid())
        bare = layouts.as_fix(
            run, self.fixed, plain, layouts.of_pipeline(1, 1, 1), layouts.NO_RECOMPUTE
        )
        sized, errors = admission.admit(self.run.changed(bare), scenario)
        if errors := [error for error in errors if error.rule not in excused]:
            raise admission.Rejected(errors)
        if sized.run.layers > MAX_LAYERS:
            raise UserError(f"a search takes up to {MAX_LAYERS:,} layers, not {sized.run.layers:,}")
        self._plain = sized.run.changed({})
        self._plain.world_size = self.run.world_size = gpus
        self.rungs = layouts.recomputes(self._plain)
        self._grids = [*layouts.grids(self._plain, scenario.gpu.scale_up_domain)]
        self._costings: dict[tuple[Grid, int], _Costing] = {}
        self._stalls: dict[tuple[str | None, int, int], bool] = {}
        self._best: dict[tuple[Grid, int], Layout] = {}
        self._limit, self._tried = math.inf, 0  # the time to beat for a place in the list
        self._order = itertools.count()

    def _costing(self, grid: Grid, rung: int) -> _Costing:
        if (grid, rung) not in self._costings:
            self._costings[grid, rung] = _Costing(self, grid, rung)
        return self._costings[grid, rung]

    def _branch(self, costing: _Costing, pp: int, vpps: list[int], microbatches: int) -> _Branch:
        bound = costing.least_time(pp, vpps[-1], microbatches)
        return _Branch(bound, next(self._order), costing, pp, vpps, microbatches)

    def _families(self, progress: Progress) -> Iterator[tuple[float, list[Grid]]]:
        """Grids that differ only in micro-batch. The largest takes least for a sequence."""
        families: dict[Grid, list[Grid]] = {}
        for grid in self._grids:
            families.setdefault(grid._replace(micro_batch=1), []).append(grid)
        for number, grids in enumerate(families.values()):
            progress(0.3 * number / len(families))
            yield self._costing(grids[-1], 0).least_of_family(), grids

    def _roots(self, grids: list[Grid]) -> Iterator[_Branch]:
        for grid in grids:
            for pp, microbatches in layouts.pipelines(self._plain, grid):
                if self._costing(grids[-1], 0).least_state(pp) <= self.room:
                    vpps = layouts.virtual_stages(self._plain, pp, microbatches)
                    yield self._branch(self._costing(grid, 0), pp, vpps, microbatches)

    def fastest(self, progress: Progress) -> list[Layout]:
        """The best of each grid and PP, so that the list is not ten shades of one layout."""
        families = sorted(self._families(progress), reverse=True)
        branches: list[_Branch] = []
        self._start_with_the_launch_itself()
        while (branches or families) and self._tried < _MOST_ESTIMATES:
            progress(1 - 0.7 * 150 / (150 + self._tried))
            is_family = not branches or (families and families[-1][0] < branches[0].bound)
            if (families[-1][0] if is_family else branches[0].bound) >= self._limit:
                break
            found = (
                self._roots(families.pop()[1]) if is_family else self._try(heapq.heappop(branches))
            )
            for branch in found:
                heapq.heappush(branches, branch)
        return sorted(self._best.values(), key=_step_s)[:RESULTS]

    def _try(self, branch: _Branch) -> Iterator[_Branch]:
        """Yields the same with more recompute, if something fast did not fit."""
        *_, costing, pp, vpps, microbatches = branch
        key, unfit = (costing.grid, pp), []
        for vpp in reversed(vpps):
            to_beat = (
                min(self._limit, _step_s(self._best[key])) if key in self._best else self._limit
            )
            if costing.least_time(pp, vpp, microbatches) >= to_beat:
                break
            if costing.least_peak(pp, vpp, microbatches) > self.room:
                unfit.append(vpp)
                continue
            self._tried += 1
            for each in sorted(self._layouts(costing, pp, vpp, microbatches), key=_step_s):
                if _step_s(each) >= to_beat:
                    break
                if each.estimate.peak > self.room:
                    unfit.append(vpp)
                elif self._is_sound(each):
                    self._keep(key, each)
                    break
        if unfit and costing.rung + 1 < len(self.rungs):
            heavier = self._costing(costing.grid, costing.rung + 1)
            yield self._branch(heavier, pp, sorted({*unfit}), microbatches)

    def _keep(self, key: tuple[Grid, int], layout: Layout) -> None:
        self._best[key] = layout
        if len(self._best) >= RESULTS:
            self._limit = sorted(map(_step_s, self._best.values()))[RESULTS - 1]

    def _start_with_the_launch_itself(self) -> None:
        """It may be one that the search would not think of."""
        fix = layouts.as_fix(self.run, self.fixed)
        with suppress(UserError):
            own = Layout(fix, admission.admit(self.run.changed(fix), self.scenario)[0])
            if own.estimate.peak <= self.room and self._is_accepted(own):
                run = own.estimate.run
                self._keep((Grid(run.tp, run.cp, run.ep, run.etp, run.micro_batch), run.pp), own)

    def smallest(self, progress: Progress, enough: float = 0) -> Layout | None:
        """The layout with the lowest peak, or the first that is found with one low enough."""
        bounds = []
        for grid in (grid for grid in self._grids if grid.micro_batch == 1):
            progress(0)
            for pp, microbatches in layouts.pipelines(self._plain, grid):
                costing = self._costing(grid, len(self.rungs) - 1)
                bounds.append((costing.least_peak(pp, 1, microbatches), pp, costing))
        least = None
        for bound, pp, costing in heapq.nsmallest(_CLOSEST_TRIED, bounds, key=lambda b: b[:2]):
            if (enough and bound > enough) or (least and least.estimate.peak <= max(bound, enough)):
                break
            for each in self._layouts(costing, pp, 1, 1):
                is_lower = not least or each.estimate.peak < least.estimate.peak
                least = each if is_lower and self._is_accepted(each) else least
        return least

    def _layouts(self, costing: _Costing, pp: int, vpp: int, microbatches: int) -> Iterator[Layout]:
        staged = layouts.of_pipeline(pp, vpp, microbatches)
        for split in balancing.splits(costing.run, costing.work, pp, vpp):
            fix = layouts.as_fix(self.run, *costing.changes, staged, split)
            yield Layout(fix, estimate(self.run.changed(fix), self.scenario))

    def _is_sound(self, layout: Layout) -> bool:
        """A search would home in on the few uneven splits that stall more than is estimated."""
        run = layout.estimate.run
        split = run.pipeline_model_parallel_layout, run.pp, run.microbatch_group
        if run.vpp > 1 and split[0] and split not in self._stalls:
            error = pipeline.shortcut_error(Plan.of(run), layout.estimate.stage_s)
            self._stalls[split] = error > _MOST_STALL
        return not self._stalls.get(split) and self._is_accepted(layout)

    def _is_accepted(self, layout: Layout) -> bool:
        return all(
            error.rule in self._excused for error in admission.errors_of(layout.estimate.run)
        )


def _step_s(layout: Layout) -> float:
    return layout.estimate.step_s


def _fixed(run: MegatronConfig) -> Change:
    """What must be stated if it is to stay the same under another layout."""
    fixed: dict[str, str | float | None] = {}
    with suppress(Undecided):
        fixed["max-position-embeddings"] = admission.completed(run).max_position_embeddings
    if "step-batch-size-schedule" in run.given:
        raise UserError("a search needs one --global-batch-size, not --step-batch-size-schedule")
    try:
        fixed["global-batch-size"] = run.global_batch
    except Undecided:
        if "global-batch-size" not in run.given:
            raise UserError("a search keeps the global batch: set --global-batch-size") from None
    return fixed
