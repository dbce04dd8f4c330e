"""A simulator input: a model and its layout in a few numbers."""

from typing import Annotated

from pydantic import Field

from engines.megatron.patterns import MAX_LAYERS
from engines.megatron.run import MAX_RANKS
from profiles.kinds.simulator_settings import CommonSettings, Real
from profiles.schema import Count, Spec, Table, Text

_Size = Annotated[Count, Field(ge=1, le=10**9)]
_SizeOrNone = Annotated[Count, Field(ge=0, le=10**9)]
_Layers = Annotated[Count, Field(ge=0, le=MAX_LAYERS)]
_Ranks = Annotated[Count, Field(ge=1, le=MAX_RANKS)]
_Factor = Annotated[Count, Field(ge=0, le=10**6)]


class ModelConfig(Table):
    hidden_size: _Size
    num_attention_heads: _Size
    num_hidden_layers: Count = Field(ge=1, le=MAX_LAYERS)
    num_dense_hidden_layers: _Layers
    num_moe_hidden_layers: _Layers
    dense_intermediate_size: _SizeOrNone
    moe_intermediate_size: _SizeOrNone
    vocab_size: _Size
    n_routed_experts: _SizeOrNone
    n_shared_experts: _SizeOrNone
    num_experts_per_tok: _SizeOrNone
    capacity_factor: Real = Field(default=1.125, ge=0.001, le=1000)
    alpha_silu: _Factor = 6
    beta_bias: Count = Field(default=1, ge=0, le=1)
    gamma_rms: _Factor = 4
    delta_softmax: _Factor = 5
    epsilon_topk: _Factor = 3
    gamma_adam: Count = Field(default=2, ge=0, le=100)


class TrainConfig(Table):
    global_batch_size: _Size
    num_micro_batches: _Size
    seq_len: _Size
    total_tokens: Real = Field(ge=1, le=1e24)
    use_activation_checkpoint: bool = True
    ckpt_ratio: Real = Field(default=0.5, ge=0, le=1)
    use_zero_: bool = True
    zero_stage: Count = Field(default=2, ge=0, le=3)
    system_overhead_ratio: Real = Field(default=0.1, ge=0, le=10)


class PrecisionConfig(Table):
    policy_name: Text = "BF16_F8_E4M3_F32"


class ParallelConfig(Table):
    dp_size: _Ranks
    pp_size: _Ranks
    ep_size: _Ranks
    tp_size: _Ranks


class GPU_Resource(Table):
    num_gpus: _Ranks
    gpu_sku: Text


class SimulationInput(Spec):
    model: ModelConfig
    train: TrainConfig
    precision: PrecisionConfig = Field(default_factory=PrecisionConfig)
    parallel: ParallelConfig
    gpu: GPU_Resource
    simulator: CommonSettings = Field(default_factory=CommonSettings)
