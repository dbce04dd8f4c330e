"""Memory and time together, and what follows from them."""

from dataclasses import dataclass

from engines.megatron import parameters
from engines.megatron.config import MegatronConfig
from engines.simulator import memory, state, step_time
from engines.simulator.layer_time import LayerTimes
from engines.simulator.memory import Memory
from engines.simulator.pipeline import Costs
from engines.simulator.scenario import Scenario
from engines.simulator.share import Share, keys_seen
from engines.simulator.step_time import Times

GIB = 2**30
# About nine in ten published runs lie within these factors of their estimate.
_SPREAD, _CALIBRATED_SPREAD = 1.25, 1.2


@dataclass(frozen=True)
class Estimate:
    run: MegatronConfig
    scenario: Scenario
    stages: list[Memory]  # for each pipeline rank
    times: Times
    stage_s: Costs
    slowest: int  # the pipeline rank that sets the pace
    imbalance: float  # the tokens of the busiest EP rank over the mean

    @property
    def step_s(self) -> float:
        return sum(self.times)

    @property
    def unevenness(self) -> float:
        """The slowest rank's work over the mean."""
        return sum(self.stage_s[self.slowest]) * self.run.pp / sum(map(sum, self.stage_s))

    @property
    def step_range_s(self) -> tuple[float, float]:
        spread = _CALIBRATED_SPREAD if self.scenario.is_calibrated else _SPREAD
        return self.step_s / spread, self.step_s * spread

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
    def fullest(self) -> int:
        return max(range(len(self.stages)), key=lambda rank: self.stages[rank].peak)

    @property
    def peak(self) -> float:
        return max(map(sum, self.stages))

    @property
    def headroom(self) -> float:
        """Bytes, and negative by as much as it does not fit."""
        return self.scenario.usable_bytes - self.peak

    @property
    def fits(self) -> bool:
        return self.headroom >= 0

    @property
    def token_budget(self) -> float | None:
        if self.scenario.tokens is not None:
            return self.scenario.tokens
        run = self.run
        if run.undecided & {"train-iters", "train-samples"}:
            return None
        tokens = (run.train_iters or 0) * self.tokens_per_step
        tokens = tokens or (run.train_samples or 0) * run.sequence
        return tokens if 0 < tokens < 1e30 else None

    @property
    def days(self) -> float | None:
        budget = self.token_budget
        return None if budget is None else budget / self.tokens_per_s / 86400

    @property
    def gpu_hours(self) -> float | None:
        days = self.days
        return None if days is None else days * 24 * self.run.ranks


def estimate(run: MegatronConfig, scenario: Scenario) -> Estimate:
    """Of a launch that `admission.admit` has let through."""
    share, held_state, ranks = Share(run, scenario), state.State(run, scenario), state.ranks_of(run)
    held = {rank: held_state.held(rank) for rank in dict.fromkeys(ranks)}  # most ranks are alike
    stages = memory.of_ranks(share, held_state, ranks, held)
    paced = step_time.of_step(share, LayerTimes(share), held_state, ranks, held)
    return Estimate(run, scenario, stages, *paced, share.imbalance)


def flops_per_token(run: MegatronConfig) -> float:
    """Forward and backward, without recompute: a multiply-add is two, and attention is causal."""
    depths = max(run.mtp_num_layers or 0, 0)
    table = parameters.vocabulary(run) * run.hidden
    weights = parameters.active(run) - parameters.embeddings(run) + (1 + depths) * table
    if run.multi_latent_attention:
        widths = run.qk_head_dim + run.qk_pos_emb_head_dim + run.v_head_dim
    else:
        widths = 2 * run.head_width
    return 6 * (weights + (run.layers + depths) * run.heads * widths * keys_seen(run))
