"""Weights, gradients and optimizer state: what a rank holds from one step to the next."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from engines.megatron import parameters, stages
from engines.megatron.config import MegatronConfig
from engines.megatron.parameters import Kind
from engines.simulator.scenario import Scenario

_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1}
_ZERO_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_MOMENTS = {"sgd": 1, "lion": 1, "muon": 1, "dist_muon": 1}
_BUCKET_ALIGNMENT = 128


class Chunk(NamedTuple):
    """What a virtual stage holds, wherever it lies in the model. Layers include MTP's."""

    layers: tuple[tuple[Kind, int], ...]  # how many of each kind
    mtp: int
    embedding: bool
    loss: bool

    @property
    def depth(self) -> int:
        return sum(count for _, count in self.layers)

    @property
    def moe(self) -> int:
        return sum(count for kind, count in self.layers if kind.block == "moe")


Rank = tuple[Chunk, ...]


def ranks_of(run: MegatronConfig) -> list[Rank]:
    kinds = parameters.kinds(run)
    predicting = (parameters.mtp_kind(run),) if run.mtp_num_layers else ()

    def chunk(stage: stages.Stage) -> Chunk:
        first, layers, embedding, loss, mtp = stage
        own = kinds[first : first + layers] if layers > 0 else ()
        return _chunk(own + predicting * mtp, mtp, embedding, loss)

    return [tuple(map(chunk, rank)) for rank in stages.split(run)]


@lru_cache(maxsize=1024)
def _chunk(kinds: tuple[Kind, ...], mtp: int, embedding: bool, loss: bool) -> Chunk:
    return Chunk(tuple(sorted(Counter(kinds).items())), mtp, embedding, loss)


class Held(NamedTuple):
    """Counts of parameters on one GPU."""

    dense: int
    expert: int
    tables: int  # of the dense ones: the embeddings and the output layer, which are never FP8
    updated: int  # those whose optimizer state is here

    @property
    def total(self) -> int:
        return self.dense + self.expert


class State:
    """Sizes named for a kind of tensor are bytes for each parameter."""

    def __init__(self, run: MegatronConfig, scenario: Scenario) -> None:
        self.run = run
        self.zero_stage = _zero_stage(run)
        copies = run.num_distributed_optimizer_instances
        self.replicas, self.expert_replicas = run.dp * run.cp, run.expert_dp
        self.shards = max(self.replicas // copies, 1) if self.zero_stage else 1
        self.expert_shards = max(self.expert_replicas // copies, 1) if self.zero_stage else 1
        self._experts_apart = run.ep > 1 or run.etp != run.tp

        self.weight = 2 if run.bf16 or run.fp16 else 4
        self.layer_weight = 0.5 if run.fp4_param_gather else 1 if run.fp8_param_gather else None
        narrow = run.grad_reduce_in_bf16 or run.main_grads_dtype == "bf16"
        is_narrow = narrow if run.bf16 else run.fp16 and not run.accumulate_allreduce_grads_in_fp32
        self.gradient = 2 if is_narrow else 4
        # Transformer Engine's Adam then holds the master weights, and reads gradients as they are.
        self.is_decoupled = run.use_precision_aware_optimizer and (
            run.main_params_dtype != "fp32"
            or run.fp8_recipe == "delayed"
            or run.optimizer_cpu_offload
        )
        self.is_muon = "muon" in run.optimizer
        self.offloaded = run.optimizer_offload_fraction * run.optimizer_cpu_offload
        master = 0 if self.weight == 4 else _BYTES[run.main_params_dtype]
        self.optimizer = master + self._moments(scenario.optimizer_states)

        has_moe = run.has_moe_layers
        self.layer = {
            kind: parameters.without_experts(run, kind, run.tp) for kind in parameters.in_use(run)
        }
        self.experts = has_moe and run.experts // run.ep * parameters.routed_expert(run, run.etp)
        self.table = parameters.vocabulary(run) // run.tp * run.hidden

    def of_part(self, kind: Kind) -> int:
        if kind not in self.layer:
            self.layer[kind] = parameters.without_experts(self.run, kind, self.run.tp)
        return self.layer[kind]

    def _moments(self, count: int | None) -> int:
        run = self.run
        count = _MOMENTS.get(run.optimizer, 2) if count is None else count
        first, others = _BYTES[run.exp_avg_dtype], _BYTES[run.exp_avg_sq_dtype]
        return count and first + (count - 1) * others

    def held(self, rank: Sequence[Chunk]) -> Held:
        """By the first of the data-parallel ranks, whose shard is never the padded one."""
        dense = expert = tables = updated = 0
        for chunk in rank:
            own_tables = self._tables(chunk)
            own_dense, own_expert = self._layers(chunk)
            own_dense += own_tables
            dense, expert, tables = dense + own_dense, expert + own_expert, tables + own_tables
            if self._experts_apart:
                updated += _shard(own_dense, self.shards) + _shard(own_expert, self.expert_shards)
            else:
                updated += _shard(own_dense + own_expert, self.shards)
        return Held(dense, expert, tables, updated)

    def _layers(self, chunk: Chunk) -> tuple[int, int]:
        run, moe = self.run, chunk.moe
        others = sum(count * self.layer[kind] for kind, count in chunk.layers)
        if chunk.mtp:
            kind, shared = parameters.mtp_kind(run), chunk.mtp - parameters.mtp_copies(run)
            others += (chunk.mtp - shared) * parameters.mtp_join(run, run.tp)
            others, moe = others - shared * self.layer[kind], moe - shared * (kind.block == "moe")
        return others + chunk.loss * parameters.norm(run, run.hidden), moe * self.experts

    def _tables(self, chunk: Chunk) -> int:
        """MTP and a tied output layer get a copy of the embedding if it is elsewhere."""
        embeds = chunk.embedding or chunk.mtp > 0
        outputs = chunk.loss and (self.run.untie_embeddings_and_output_weights or not embeds)
        positions = parameters.positions(self.run) if embeds else 0
        return (embeds + outputs) * self.table + positions

    def weight_bytes(self, held: Held) -> float:
        """Before ZeRO-3 shards them."""
        in_layers = held.total - held.tables
        return held.tables * self.weight + in_layers * (self.layer_weight or self.weight)

    def resident(self, held: Held) -> tuple[float, float, float]:
        """Bytes of weights, gradients and optimizer state."""
        weights = self.weight_bytes(held)
        if self.zero_stage == 3 and held.total:
            weights *= held.updated / held.total
        gradients = (held.updated if self.zero_stage >= 2 else held.total) * self.gradient
        optimizer: float = held.updated * self.optimizer
        if self.is_muon and held.tables:
            # Adam updates the tables, and each goes whole to one of the ranks that share the work.
            whole = max(held.tables / self.shards, self.table)
            optimizer += whole * (self.optimizer + 4) - held.tables / self.shards * self.optimizer
        return weights, gradients, optimizer * (1 - self.offloaded)


def _zero_stage(run: MegatronConfig) -> int:
    if run.use_torch_fsdp2:
        return 3
    if run.use_megatron_fsdp:
        return _ZERO_STAGES[run.data_parallel_sharding_strategy]
    return int(run.use_distributed_optimizer or run.optimizer == "dist_muon")


def _shard(count: int, shards: int) -> int:
    if shards == 1:
        return count
    unit = math.lcm(shards, _BUCKET_ALIGNMENT)
    return min(-(-count // unit) * unit // shards, count)
