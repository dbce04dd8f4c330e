"""The layouts of one launch on one number of GPUs, searched by branch and bound.

A layer's cost does not depend on the pipeline, so one costing bounds the time and memory of every
pipeline over it. Layouts are estimated in full in the order of their bounds, until no bound is
below the times already found.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron import balancing
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Change
from engines.megatron.schedule import Plan
from engines.simulator import admission, batch, features, layouts, pipeline
from engines.simulator.costing import Costing
from engines.simulator.estimate import Estimate, estimate
from engines.simulator.features import Constraints
from engines.simulator.layer_time import LayerTimes
from engines.simulator.layouts import Grid
from engines.simulator.local_shapes import LocalShapes
from engines.simulator.scenario import Scenario

SLOWEST = 1.5  # times the best; a slower layout is of no interest
HEADROOM = 0.04  # of usable memory, beyond the reserve: the memory model's median error target
MAX_LAYERS = 1000
_MOST_ESTIMATES = 5000  # only for a space far larger than any real model's
_WORTH_A_LIBRARY = 1.02  # a dispatcher that has to be installed must be so much faster
_MOST_STALL = 0.02
_CLOSEST_TRIED = 60

Sizes = tuple[int, int, int, int]
Progress = Callable[[float], None]  # is told the share done, and may raise to cancel


class Layout(NamedTuple):
    fix: Fix  # what makes it of the launch that was searched
    estimate: Estimate


class _Branch(NamedTuple):
    bound: float
    order: int  # so that ties never compare further
    grid: Grid
    rung: int
    pp: int
    vpps: list[int]  # those not yet tried, the most interleaved last
    microbatches: int


class Space:
    def __init__(
        self,
        run: MegatronConfig,
        scenario: Scenario,
        gpus: int,
        excused: frozenset[str],
        constraints: Constraints,
        is_fp8: bool = False,
    ) -> None:
        self.scenario, self._excused, self._constraints = scenario, excused, constraints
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
        self._is_tuned = features.is_tunable(run)
        wanted = features.always_good(sized.run) * self._is_tuned
        wanted += [features.fp8(sized.run, scenario.gpu)] if is_fp8 else []
        for change in filter(self._is_welcome, wanted):
            self._fix(change)
        if "global-batch-size" not in run.given:
            self._fix({"global-batch-size": batch.global_batch(sized.run, scenario.tokens, gpus)})
        self._plain.world_size = self.run.world_size = gpus
        self.rungs = (
            [{}] if features.RECOMPUTE in constraints.flags else layouts.recomputes(self._plain)
        )
        self._exchanges: dict[tuple[int, int], tuple[Change, list[bool]]] = {}
        self._grids = [
            grid
            for grid in layouts.grids(self._plain, scenario.gpu.scale_up_domain)
            if constraints.allow(
                tp=grid.tp, cp=grid.cp, ep=grid.ep, etp=grid.etp, micro_batch=grid.micro_batch
            )
        ]
        self._overlaps_tp = self._is_tuned and features.TP_OVERLAP not in constraints.flags
        self._overlaps_tp &= not (run.multi_latent_attention or run.hybrid_stages or run.uses_fsdp)
        self._costings: dict[tuple[Grid, int, bool], Costing] = {}
        self._stalls: dict[tuple[str | None, int, int], bool] = {}
        self._best: dict[Sizes, Layout] = {}
        self._limit, self._tried = math.inf, 0  # the time to beat for a place in the list
        self._order = itertools.count()

    def _fix(self, change: Change) -> None:
        self.fixed = {**self.fixed, **change}
        self._plain = self._plain.changed(layouts.as_fix(self._plain, change))

    def _is_welcome(self, change: Change, base: MegatronConfig | None = None) -> bool:
        base = base or self._plain
        if not (fix := layouts.as_fix(base, change)):
            return True
        is_spared = self._constraints.spare(self.run, change)
        return is_spared and features.complaints(base.changed(fix)) <= features.complaints(base)

    def _of_grid(self, grid: Grid, *, at_best: bool = False) -> list[Change]:
        """TP's overlap wants one connection to the GPU and EP's many, so only a bound has both."""
        overlap = features.EP_OVERLAP if grid.overlaps else layouts.NO_EP_OVERLAP
        has_tps = at_best or not grid.overlaps
        with_tp = {features.TP_OVERLAP: has_tps or None} if self._overlaps_tp else {}
        return [with_tp, self._exchange(grid)[0], overlap, layouts.of_grid(self.run, grid)]

    def _exchange(self, grid: Grid) -> tuple[Change, list[bool]]:
        """The faster dispatcher for the grid's experts, and whether their traffic may overlap."""
        key = grid.ep, grid.etp
        if key not in self._exchanges:
            self._exchanges[key] = self._best_exchange(Grid(ep=grid.ep, etp=grid.etp))
        return self._exchanges[key]

    def _best_exchange(self, grid: Grid) -> tuple[Change, list[bool]]:
        is_given = OVERLAP in self.run.given
        if not (self._is_tuned and self._plain.has_moe_layers and grid.ep > 1):
            return {}, [False, *[True] * (is_given and grid.ep > 1)]
        base = self._plain.changed(layouts.as_fix(self._plain, layouts.of_grid(self.run, grid)))

        def seconds(change: Change) -> float:
            run = base.changed(layouts.as_fix(base, change))
            times = LayerTimes(LocalShapes(run, self.scenario))
            return sum(sum(cost) for kind, cost in times.once.items() if kind.block == "moe")

        ways = features.dispatchers(self.run, self.scenario.gpu)
        ways = [way for way in ways if self._constraints.spare(self.run, way)]
        ways.sort(
            key=lambda way: seconds(way) * (1 if way is features.ALL_TO_ALL else _WORTH_A_LIBRARY)
        )
        best = next((way for way in ways if self._is_welcome(way, base)), {})
        base = base.changed(layouts.as_fix(base, best))
        if OVERLAP in self._constraints.flags:
            return best, [is_given]
        may_overlap = not self._plain.hybrid_stages and self._is_welcome(features.EP_OVERLAP, base)
        return best, [False, *[True] * may_overlap]

    def _costing(self, grid: Grid, rung: int, *, at_best: bool = False) -> Costing:
        key = grid, rung, at_best and self._overlaps_tp and grid.overlaps and grid.tp > 1
        if key not in self._costings:
            changes = [self.fixed, *self._of_grid(grid, at_best=at_best), self.rungs[rung]]
            self._costings[key] = Costing(self.run, self.scenario, grid, rung, changes)
        return self._costings[key]

    def _families(self, progress: Progress) -> Iterator[tuple[float, list[Grid]]]:
        """Grids that differ only in micro-batch. The largest takes least for a sequence."""
        families: dict[Grid, list[Grid]] = {}
        for grid in self._grids:
            families.setdefault(grid._replace(micro_batch=1), []).append(grid)
        for number, grids in enumerate(families.values()):
            progress(0.3 * number / len(families))
            fastest = grids[-1]._replace(overlaps=self._exchange(grids[-1])[1][-1])
            yield self._costing(fastest, 0, at_best=True).least_of_family(), grids

    def _roots(self, grids: list[Grid]) -> Iterator[_Branch]:
        """Bounded by the family's fastest grid, so that the others need no costing yet."""
        choices = self._exchange(grids[-1])[1]
        fastest = self._costing(grids[-1]._replace(overlaps=choices[-1]), 0, at_best=True)
        for plain in grids:
            share = plain.micro_batch / grids[-1].micro_batch
            for pp, microbatches in self._pipelines(plain):
                if fastest.least_state(pp) > self.room:
                    continue
                every = layouts.virtual_stages(self._plain, pp, microbatches)
                for overlaps in choices:
                    least = 2 if overlaps and pp > 1 else 1
                    if vpps := [n for n in every if n >= least and self._constraints.allow(vpp=n)]:
                        bound = share * fastest.least_time(pp, vpps[-1], microbatches)
                        grid = plain._replace(overlaps=overlaps)
                        yield _Branch(bound, next(self._order), grid, 0, pp, vpps, microbatches)

    def _pipelines(self, grid: Grid) -> list[tuple[int, int]]:
        return [
            each
            for each in layouts.pipelines(self._plain, grid)
            if self._constraints.allow(pp=each[0])
        ]

    def fastest(self, progress: Progress) -> list[Layout]:
        """The best for each TP, CP, PP and EP, so that the list is not ten shades of one layout."""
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
        return sorted(self._best.values(), key=_step_s)[: self._constraints.rows]

    def _try(self, branch: _Branch) -> Iterator[_Branch]:
        """Yields the same with more recompute, if something fast did not fit."""
        bound, _, grid, rung, pp, vpps, microbatches = branch
        key, unfit = (grid.tp, grid.cp, pp, grid.ep), []
        # Activations grow with the micro-batch, so one costing bounds the memory of a family.
        smallest = self._costing(grid._replace(micro_batch=1, overlaps=False), rung)
        for vpp in reversed(vpps):
            to_beat = min(self._limit, _step_s(self._best[key]) if key in self._best else math.inf)
            if bound >= to_beat:
                break
            if smallest.least_peak(pp, vpp, microbatches, grid.micro_batch) > self.room:
                unfit.append(vpp)
                continue
            costing = self._costing(grid, rung)
            if costing.least_time(pp, vpp, microbatches) >= to_beat:
                break
            self._tried += 1
            for each in sorted(self._layouts(costing, pp, vpp, microbatches), key=_step_s):
                if _step_s(each) >= to_beat:
                    break
                if each.estimate.needed > self.room:
                    unfit.append(vpp)
                elif self._is_sound(each):
                    self._keep(key, each)
                    break
        heavier = self.rungs[rung + 1 :]
        if unfit and heavier and not (grid.overlaps and OVERLAP in heavier[0]):
            yield branch._replace(order=next(self._order), rung=rung + 1, vpps=sorted({*unfit}))

    def _keep(self, key: Sizes, layout: Layout) -> None:
        self._best[key] = layout
        times = sorted(map(_step_s, self._best.values()))
        rows = self._constraints.rows
        self._limit = min([SLOWEST * times[0], *times[rows - 1 : rows]])

    def _start_with_the_launch_itself(self) -> None:
        """It may be one that the search would not think of."""
        fix = layouts.as_fix(self.run, self.fixed)
        with suppress(UserError):
            own = Layout(fix, admission.admit(self.run.changed(fix), self.scenario)[0])
            run = own.estimate.run
            is_wished = self._constraints.allow(
                **{name: getattr(run, name) for name in self._constraints.sizes}
            )
            if is_wished and own.estimate.needed <= self.room and self._is_accepted(own):
                self._keep(sizes_of(run), own)

    def smallest(self, progress: Progress, enough: float = 0) -> Layout | None:
        """The layout with the lowest peak, or the first that is found with one low enough."""
        bounds, least_micro = [], self._constraints.sizes.get("micro_batch", 1)
        for grid in (grid for grid in self._grids if grid.micro_batch == least_micro):
            progress(0)
            for pp, microbatches in self._pipelines(grid):
                costing = self._costing(grid, len(self.rungs) - 1)
                bounds.append((costing.least_peak(pp, 1, microbatches), pp, costing))
        least = None
        for bound, pp, costing in heapq.nsmallest(_CLOSEST_TRIED, bounds, key=lambda b: b[:2]):
            if (enough and bound > enough) or (
                least and least.estimate.needed <= max(bound, enough)
            ):
                break
            for each in self._layouts(costing, pp, self._constraints.sizes.get("vpp", 1), pp):
                is_lower = not least or each.estimate.needed < least.estimate.needed
                least = each if is_lower and self._is_accepted(each) else least
        return least

    def _layouts(self, costing: Costing, pp: int, vpp: int, microbatches: int) -> Iterator[Layout]:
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


def sizes_of(run: MegatronConfig) -> Sizes:
    """Those that make one layout worth showing beside another."""
    return run.tp, run.cp, run.pp, run.ep


def _step_s(layout: Layout) -> float:
    return layout.estimate.step_s


def _fixed(run: MegatronConfig) -> Change:
    """What must be stated if it is to stay the same under another layout."""
    fixed: dict[str, str | float | None] = {}
    with suppress(Undecided):
        fixed["max-position-embeddings"] = admission.completed(run).max_position_embeddings
    if "step-batch-size-schedule" in run.given:
        raise UserError("a search needs one --global-batch-size, not --step-batch-size-schedule")
    return fixed
