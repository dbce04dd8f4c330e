"""Bounds on the time and memory of every pipeline over one grid."""

from engines.megatron import parameters
from engines.megatron.balancing import Work
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Change
from engines.simulator import layouts
from engines.simulator.activations import Activations
from engines.simulator.layer_time import LayerTimes
from engines.simulator.layouts import Grid
from engines.simulator.local_shapes import LocalShapes
from engines.simulator.scenario import Scenario
from engines.simulator.state import Chunk, State


class Costing:
    """One grid with one way of recomputing."""

    def __init__(
        self,
        launch: MegatronConfig,
        scenario: Scenario,
        grid: Grid,
        rung: int,
        changes: list[Change],
    ) -> None:
        self.grid, self.rung = grid, rung
        self.changes = changes
        self.run = run = launch.changed(layouts.as_fix(launch, *self.changes))
        self._share = share = LocalShapes(run, scenario)
        whole = Chunk((*parameters.census(run).items(),), 0, embedding=True, loss=True)
        state = State(run, scenario)
        held = state.held([whole])
        weights, gradients, optimizer = state.resident(held)
        # A deeper pipeline has fewer replicas to shard over, so what is sharded stays the same.
        sharded = [optimizer, gradients, weights][: state.zero_stage]
        self._steady = sum(sharded)
        self._divided = weights + gradients + optimizer - self._steady
        self._kept = Activations(share, 1).of(whole)[0]
        self._work: Work | None = None
        self._busiest: dict[int, float] = {}  # by PP

    @property
    def work(self) -> Work:
        if self._work is None:
            self._work = _work_of(self.run, LayerTimes(self._share))
        return self._work

    def least_state(self, pp: int) -> float:
        return self._steady + self._divided / pp

    def least_peak(self, pp: int, vpp: int, microbatches: int, times_larger: int = 1) -> float:
        """The mean over the ranks, which the fullest cannot be under."""
        in_flight = min(pp, microbatches) if vpp > 1 else (min(pp, microbatches) + 1) / 2
        return self.least_state(pp) + in_flight * times_larger * self._kept / pp

    def least_of_family(self) -> float:
        """If the work were spread evenly, and no rank ever waited."""
        run, grid = self.run, self.grid
        return self.work.total * run.global_batch / grid.micro_batch / run.dp

    def least_time(self, pp: int, vpp: int, microbatches: int) -> float:
        if pp not in self._busiest:
            self._busiest[pp] = self.work.busiest(pp)
        return microbatches * self._busiest[pp] + (self.work.total - self._busiest[pp]) / vpp


def _work_of(run: MegatronConfig, times: LayerTimes) -> Work:
    each = sum(count * sum(times.again[kind]) for kind, count in parameters.census(run).items())
    depths = run.mtp_num_layers or 0
    last = sum(times.again[parameters.mtp_kind(run)]) if depths else 0
    return Work(
        run.layers,
        each / run.layers,
        sum(times.embedding),
        depths * (last + sum(times.join) + sum(times.embedding)),
        (1 + depths) * sum(times.head),
        tuple(sum(times.again[kind]) for kind in parameters.kinds(run) if run.hybrid_stages),
    )
