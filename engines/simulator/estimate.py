"""Memory and time together, and what follows from them."""

import math
from dataclasses import dataclass

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.simulator import duration, memory, state, step_time, uncertainty
from engines.simulator.duration import Duration
from engines.simulator.layer_time import LayerTimes
from engines.simulator.local_shapes import LocalShapes, attended
from engines.simulator.memory import Memory
from engines.simulator.pipeline import Costs
from engines.simulator.scenario import Scenario
from engines.simulator.step_time import Times

GIB = 2**30


@dataclass(frozen=True)
class Estimate:
    run: MegatronConfig
    scenario: Scenario
    stages: list[Memory]  # for each pipeline rank
    times: Times
    stage_s: Costs
    slowest: int  # the pipeline rank that sets the pace
    imbalance: float  # the tokens of the busiest EP rank over the mean
    needed: float  # bytes on the fullest rank: the peak, and what torch leaves out of that

    @property
    def step_s(self) -> float:
        return sum(self.times)

    @property
    def unevenness(self) -> float:
        """The slowest rank's work over the mean."""
        return sum(self.stage_s[self.slowest]) * self.run.pp / sum(map(sum, self.stage_s))

    @property
    def doubts(self) -> list[uncertainty.Doubt]:
        return uncertainty.doubts(self.run, self.scenario, self.times)

    @property
    def step_range_s(self) -> tuple[float, float]:
        faster, slower = uncertainty.factors(self.doubts)
        return self.step_s * faster, self.step_s * slower

    @property
    def tokens_per_step(self) -> int:
        run = self.run
        return run.microbatches * run.micro_batch * run.dp * run.sequence

    @property
    def tokens_per_s(self) -> float:
        return self.tokens_per_step / self.step_s

    @property
    def tflops_per_gpu(self) -> float:
        return flops_per_token(self.run) * self.tokens_per_s / self.run.ranks / 1e12

    @property
    def mfu(self) -> float:
        return self.tflops_per_gpu / self.scenario.gpu.bf16_tflops

    @property
    def peak(self) -> float:
        return max(map(sum, self.stages))

    @property
    def headroom(self) -> float:
        """Bytes, and negative by as much as it does not fit."""
        return self.scenario.usable_bytes - self.needed

    @property
    def fits(self) -> bool:
        return self.headroom >= 0

    @property
    def token_budget(self) -> float | None:
        return self.trained_tokens if self.scenario.tokens is None else self.scenario.tokens

    @property
    def trained_tokens(self) -> float | None:
        run = self.run
        if run.undecided & {"train-iters", "train-samples"}:
            return None
        tokens = (run.train_iters or 0) * self.tokens_per_step
        tokens = tokens or (run.train_samples or 0) * run.sequence
        return tokens if 0 < tokens < 1e30 else None

    @property
    def duration(self) -> Duration | None:
        if (budget := self.token_budget) is None:
            return None
        return duration.of(self.run, self.scenario, self.times, budget / self.tokens_per_step)

    @property
    def days(self) -> float | None:
        return self.duration.total_s / 86400 if self.duration else None

    @property
    def days_range(self) -> tuple[float, float] | None:
        """If the steps were at either end of their range."""
        if (days := self.days) is None:
            return None
        faster, slower = uncertainty.factors(self.doubts)
        return days * faster, days * slower

    @property
    def gpu_hours(self) -> float | None:
        days = self.days
        return None if days is None else days * 24 * self.run.ranks


def estimate(run: MegatronConfig, scenario: Scenario) -> Estimate:
    """Of a launch that `admission.admit` has let through."""
    share, held_state, ranks = (
        LocalShapes(run, scenario),
        state.State(run, scenario),
        state.ranks_of(run),
    )
    held = {rank: held_state.held(rank) for rank in dict.fromkeys(ranks)}  # most ranks are alike
    stages = memory.of_ranks(share, held_state, ranks, held)
    needed = max(map(sum, stages))
    if memory.is_partly_unreported(run):
        stages = memory.of_ranks(share, held_state, ranks, held, at_capture=True)
    paced = step_time.of_step(share, LayerTimes(share), held_state, ranks, held)
    return Estimate(run, scenario, stages, *paced, share.imbalance, needed)


def flops_per_token(run: MegatronConfig) -> float:
    """Forward and backward, without recompute: a multiply-add is two, and attention is causal."""
    depths = max(run.mtp_num_layers or 0, 0)
    table = parameters.vocabulary(run) * run.hidden
    weights = parameters.active(run) - parameters.embeddings(run) + (1 + depths) * table
    counts = [*parameters.census(run).items(), *[(parameters.mtp_kind(run), depths)] * bool(depths)]
    return 6 * (weights + sum(count * _mixing(run, kind.mixer) for kind, count in counts))


def _mixing(run: MegatronConfig, mixer: str) -> float:
    """Multiply-adds for a token that involve no weight."""
    if mixer in parameters.RECURRENT:
        found = parameters.recurrence(run, mixer)
        return 2 * found.heads * found.key_width * found.value_width
    return math.prod(attended(run, mixer)) * run.heads if mixer else 0
