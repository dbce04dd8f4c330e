"""Fits the simulator's constants to the published runs. Run it to print them."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from engines.megatron.config import MegatronConfig
from engines.simulator.estimate import GIB, estimate
from engines.simulator.fitting import least_squares
from engines.simulator.hardware import GPUS
from engines.simulator.scenario import Scenario
from engines.simulator.tuning import Tuning

_DATA = Path(__file__).parents[1] / "tests/data"
_MEASURED = (_DATA / "megatron/measured.jsonl", _DATA / "simulator/measured.jsonl")
# Where the fit starts, and what it falls back on without rows: common figures for such kernels.
_COMMON = Tuning(
    products=0,
    attention=0,
    fp8=0.8,
    mxfp8=0.9,
    fp4=0.7,
    memory=0.75,
    scale_up=0.65,
    nic=0.8,
    overlap=0.7,
    ep_overlap=0.65,
    scan=0.5,
    call_s=400e-6,
    rack_power=1.1,
    skew=0.1,
)
_PRIORS = {
    "ampere": replace(_COMMON, products=0.85, attention=0.65),
    "hopper": replace(_COMMON, products=0.72, attention=0.6),
    "blackwell": replace(_COMMON, products=0.62, attention=0.55),
    "blackwell-ultra": replace(_COMMON, products=0.62, attention=0.65),
}
_BY_GENERATION = ("products", "attention")
# Of a log; 0.15 for the rest.
_SPREADS = {"call_s": 0.3, "skew": 0.4, "scan": 0.4, "scale_up": 0.25}
_NOISE = 0.06  # beyond this a residual counts for less: some runs are far from any model
_TIER_WEIGHTS = {"A": 1.0, "B": 1.0, "C": 0.6}


@dataclass(frozen=True)
class Row:
    name: str
    family: str
    source: str  # the repository or paper
    tier: str
    gpu: str
    run: MegatronConfig
    step_s: float | None
    peak_gib: float | None
    peak_rank: str
    is_held_out: bool  # set aside: no constant is fitted to it

    def scenario(self, tunings: dict[str, Tuning] | None) -> Scenario:
        gpu = GPUS[self.gpu]
        return Scenario(gpu, trial=tunings[gpu.generation] if tunings else None)

    def time_ratio(self, scenario: Scenario) -> float:
        return estimate(self.run, scenario).step_s / (self.step_s or math.nan)

    def is_within_range(self, scenario: Scenario) -> bool:
        low, high = estimate(self.run, scenario).step_range_s
        return low <= (self.step_s or math.nan) <= high

    def is_another_layout(self, other: "Row") -> bool:
        """Of the same model, on the same cluster."""
        is_alike = (self.source, self.gpu, self.family) == (other.source, other.gpu, other.family)
        return is_alike and _sizes(self.run) != _sizes(other.run)

    def memory_ratio(self, scenario: Scenario) -> float:
        found = estimate(self.run, scenario)
        fullest = max(found.stages, key=lambda stage: stage.peak)
        stage = {"first": found.stages[0], "last": found.stages[-1], "max": fullest}[self.peak_rank]
        return stage.peak / GIB / (self.peak_gib or math.nan)


def _sizes(run: MegatronConfig) -> tuple[int, ...]:
    layout = run.ranks, run.tp, run.cp, run.pp, run.vpp, run.ep, run.etp
    return *layout, run.layers, run.sequence, run.micro_batch, run.microbatches


def published() -> list[Row]:
    return [
        Row(
            row["id"],
            row["family"],
            " ".join(row["source"].split()[: 2 if row["source"].startswith("arXiv") else 1]),
            row["tier"],
            row["gpu"],
            MegatronConfig(row["args"], row["world_size"]),
            row["step_s"],
            row["peak_mem_gib"],
            row["mem_rank"],
            row.get("held_out", False),
        )
        for path in _MEASURED
        for row in map(json.loads, path.read_text("utf-8").splitlines())
    ]


def fit(rows: Sequence[Row]) -> dict[str, Tuning]:
    """To their step times alone. Rows of one source, model and GPU share their weight."""
    timed = [row for row in rows if row.step_s and not row.is_held_out]
    alike = Counter((row.source, row.family, row.gpu) for row in timed)
    unknowns = [
        (field.name, generation)
        for field in fields(Tuning)
        for generation in (_PRIORS if field.name in _BY_GENERATION else [None])
    ]

    def tunings(logs: Sequence[float]) -> dict[str, Tuning]:
        def tuned(generation: str, prior: Tuning) -> Tuning:
            changes = {
                name: getattr(prior, name) * math.exp(log)
                for (name, own), log in zip(unknowns, logs, strict=True)
                if own in (None, generation)
            }
            return replace(prior, **changes)

        return {generation: tuned(generation, prior) for generation, prior in _PRIORS.items()}

    def residuals(logs: Sequence[float]) -> list[float]:
        trial, found = tunings(logs), []
        for row in timed:
            miss = math.log(row.time_ratio(row.scenario(trial))) / _NOISE
            weight = _TIER_WEIGHTS[row.tier] / alike[row.source, row.family, row.gpu] ** 0.25
            found.append(weight * miss / (1 + miss**2) ** 0.25)
        return found

    spreads = [_SPREADS.get(name, 0.15) for name, _ in unknowns]
    return tunings(least_squares(residuals, [0.0] * len(unknowns), spreads))


if __name__ == "__main__":
    for generation, tuning in fit(published()).items():
        print(generation, *(f"{name}={value:.3g}" for name, value in vars(tuning).items()))
