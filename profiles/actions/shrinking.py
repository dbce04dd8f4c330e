"""For a launch that plainly exceeds its GPUs' memory, a few changes that make it fit."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron import checker
from engines.megatron.args import as_fix
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import EP, PP, TP, Change
from engines.simulator import admission
from engines.simulator.estimate import GIB, Estimate
from engines.simulator.hardware import Gpu
from engines.simulator.scenario import Scenario

_PLAINLY = 1.25  # times the GPU's memory, which is beyond the estimate's error
_GROWTHS = (1, 2, 4, 8, 16, 32)  # of the number of nodes
_DOUBLINGS = 3
_ALL_LAYERS: Change = {
    "recompute-granularity": "full",
    "recompute-method": "uniform",
    "recompute-num-layers": 1,
    **dict.fromkeys(["recompute-modules", "recompute-activations", "moe-layer-recompute"]),
}


class Excess(NamedTuple):
    peak_gib: float
    fix: Fix
    growth: int


def excess(run: MegatronConfig, gpu: Gpu, reserve: float) -> Excess | None:
    """Raises UserError if there is no estimate."""
    scenario = Scenario(gpu, reserve=reserve)
    peak_gib = admission.admit(run, scenario)[0].peak / GIB
    if run.unmodelled or peak_gib <= _PLAINLY * gpu.memory_gib:
        return None
    for growth in _GROWTHS:
        larger = run.changed({})
        larger.world_size = run.ranks * growth
        if (fix := _shrunk(larger, scenario)) is not None:
            return Excess(peak_gib, fix, growth)
    return Excess(peak_gib, {}, 1)


def _shrunk(run: MegatronConfig, scenario: Scenario) -> Fix | None:
    """Keeps each change that lowers the peak, the cheapest in time first."""
    fix: Fix = {}
    best = _estimate(run, scenario)
    for change in _changes(run):
        if best and best.fits:
            break
        wanted = {name: v for name, v in change.items() if v is not None or name in run.given}
        tried = {**fix, **as_fix(wanted)}
        found = _estimate(run.changed(tried), scenario)
        if found and (best is None or found.peak < best.peak):
            fix, best = tried, found
    return fix if best and best.fits else None


def _changes(run: MegatronConfig) -> Iterator[Change]:
    yield {"use-distributed-optimizer": True}
    yield {"micro-batch-size": 1}
    factors = [2**times for times in range(1, _DOUBLINGS + 1)]
    yield from ({EP: run.ep * factor} for factor in factors if run.experts)
    yield from ({PP: run.pp * factor} for factor in factors)
    yield _ALL_LAYERS
    sizes = [run.tp * factor for factor in factors if run.tp * factor <= (run.ranks_per_node or 8)]
    yield from ({TP: size, "sequence-parallel": True} for size in sizes)


def _estimate(run: MegatronConfig, scenario: Scenario) -> Estimate | None:
    with suppress(UserError):
        if checker.check(run, fixes=False).ok:
            return admission.admit(run, scenario)[0]
    return None
