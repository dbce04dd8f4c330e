"""A simulator input: a model and its layout in a few numbers."""

from typing import Annotated

from pydantic import Field

from engines.megatron.config import MAX_RANKS
from engines.megatron.layer_patterns import MAX_LAYERS
from profiles.core.keys import COMMON
from profiles.core.schema import Count, Spec, Table, Text
from profiles.core.settings import fields_of, setting
from profiles.core.simulator_keys import COMMON_SETTINGS
from profiles.core.simulator_settings import CommonSettings, Real

_Size = Annotated[Count, Field(ge=1, le=10**9)]
_SizeOrNone = Annotated[Count, Field(ge=0, le=10**9)]
_Layers = Annotated[Count, Field(ge=0, le=MAX_LAYERS)]
_Ranks = Annotated[Count, Field(ge=1, le=MAX_RANKS)]
_Factor = Annotated[Count, Field(ge=0, le=10**6)]


class ModelConfig(Table):
    hidden_size: _Size = setting("Width of the residual stream.")
    num_attention_heads: _Size = setting("Heads of multi-head attention.")
    num_hidden_layers: Count = setting(
        "All layers: the dense ones, then the MoE ones.", ge=1, le=MAX_LAYERS
    )
    num_dense_hidden_layers: _Layers = setting("Layers with a dense MLP.")
    num_moe_hidden_layers: _Layers = setting("Layers with experts.")
    dense_intermediate_size: _SizeOrNone = setting("Inner width of a dense MLP.")
    moe_intermediate_size: _SizeOrNone = setting("Inner width of an expert.")
    vocab_size: _Size = setting("Vocabulary size.")
    n_routed_experts: _SizeOrNone = setting("Routed experts in each MoE layer.")
    n_shared_experts: _SizeOrNone = setting("Experts that every token visits.")
    num_experts_per_tok: _SizeOrNone = setting("Routed experts that each token visits.")
    capacity_factor: Real = setting(
        "Experts are padded to this x an even share.", 1.125, ge=0.001, le=1000
    )
    alpha_silu: _Factor = setting("FLOPs for each element of the activation.", 6)
    beta_bias: Count = setting("1 if linear layers have a bias, else 0.", 1, ge=0, le=1)
    gamma_rms: _Factor = setting("FLOPs for each element of a norm.", 4)
    delta_softmax: _Factor = setting("FLOPs for each element of a softmax.", 5)
    epsilon_topk: _Factor = setting("FLOPs of top-k, for each token and expert.", 3)
    gamma_adam: Count = setting("Optimizer states for each parameter.", 2, ge=0, le=100)


class TrainConfig(Table):
    global_batch_size: _Size = setting("Sequences in one step.")
    num_micro_batches: _Size = setting("Steps of gradient accumulation.")
    seq_len: _Size = setting("Tokens in each sequence.")
    total_tokens: Real = setting("Token budget, as in 1.48e13.", ge=1, le=1e24)
    use_activation_checkpoint: bool = setting("Recompute some layers.", True)
    ckpt_ratio: Real = setting("Share of each stage's layers that is recomputed.", 0.5, ge=0, le=1)
    use_zero_: bool = setting("Shard over the data-parallel ranks.", True)
    zero_stage: Count = setting("1 shards the optimizer, 2 gradients, 3 weights.", 2, ge=0, le=3)
    system_overhead_ratio: Real = setting("Margin on the step time and the peak.", 0.1, ge=0, le=10)


class PrecisionConfig(Table):
    policy_name: Text = setting(
        "Formats of the weights, gradients and optimizer state.", "BF16_F8_E4M3_F32"
    )


class ParallelConfig(Table):
    dp_size: _Ranks = setting("Data-parallel size.")
    pp_size: _Ranks = setting("Pipeline stages.")
    ep_size: _Ranks = setting("GPUs that the experts are divided among.")
    tp_size: _Ranks = setting("GPUs that share each layer's matrices.")


class GPU_Resource(Table):
    num_gpus: _Ranks = setting("DP x PP x TP as in Megatron, or DP x PP x EP x TP.")
    gpu_sku: Text = setting("Kind of GPU.")


class SimulationInput(Spec):
    model: ModelConfig
    train: TrainConfig
    precision: PrecisionConfig = Field(default_factory=PrecisionConfig)
    parallel: ParallelConfig
    gpu: GPU_Resource
    simulator: CommonSettings = Field(default_factory=CommonSettings)


FIELDS = [
    *fields_of(GPU_Resource, "gpu", "GPUs"),
    *fields_of(ParallelConfig, "parallel", "Parallelism"),
    *fields_of(TrainConfig, "train", "Training"),
    *fields_of(PrecisionConfig, "precision", "Training"),
    *fields_of(ModelConfig, "model", "Model"),
    *COMMON_SETTINGS,
    *COMMON,
]
