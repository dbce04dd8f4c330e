"""The keys of `[simulator]` and of a simulation profile, and their help."""

from engines.simulator.hardware import DEFAULT_GPU
from profiles.fields import Field
from profiles.kinds.keys import COMMON, in_table
from profiles.kinds.kind import Kind
from profiles.values import Values

_setting, _figure = in_table("simulator", "Simulator"), in_table("simulator", "GPU and network")
_model, _train = in_table("model", "Model"), in_table("train", "Training")
_parallel, _gpu = in_table("parallel", "Parallelism"), in_table("gpu", "GPUs")

GPU = _setting("gpu", "text", f"GPU to predict for; {DEFAULT_GPU} if unset.")
CALIBRATION = _setting("calibration", "text", "A stored fit to your own runs.")
GPU_SKU = _gpu("gpu_sku", "text", "Kind of GPU.")
POLICY = Field(
    ("precision", "policy_name"),
    "Training",
    "text",
    "Formats of the weights, gradients and optimizer state.",
    "BF16_F8_E4M3_F32",
)
_OF_BOTH = (
    CALIBRATION,
    _setting("imbalance", "real", "Tokens of the busiest EP rank over the mean; else predicted."),
    _setting("reserve", "real", "Share of memory left for NCCL and the allocator.", "0.08"),
    _figure("memory_gib", "real", "Memory of one GPU, in place of the table's figure."),
    _figure("bf16_tflops", "real", "Dense BF16 peak, in place of the table's figure."),
    _figure("fp8_tflops", "real", "Dense FP8 peak, in place of the table's figure."),
    _figure("memory_gb_s", "real", "Memory bandwidth, in place of the table's figure."),
    _figure("scale_up_gb_s", "real", "NVLink or its like, for one GPU and one direction."),
    _figure("scale_up_domain", "integer", "GPUs that NVLink or its like joins."),
    _figure("nic_gb_s", "real", "Network between nodes, for one GPU: 400 Gb/s is 50."),
)
SETTINGS = (
    GPU,
    _setting("tokens", "real", "Token budget; if unset, from train-iters or train-samples."),
    _setting("margin", "real", "Share added to the step time, and to the peak for the fit.", "0"),
    *_OF_BOTH,
)

SIMULATION = Kind(
    "simulation",
    "a model and a layout in a few numbers, for the Simulator",
    [
        _gpu("num_gpus", "integer", "DP x PP x TP as in Megatron, or DP x PP x EP x TP."),
        GPU_SKU,
        _parallel("dp_size", "integer", "Data-parallel size."),
        _parallel("pp_size", "integer", "Pipeline stages."),
        _parallel("ep_size", "integer", "GPUs that the experts are divided among."),
        _parallel("tp_size", "integer", "GPUs that share each layer's matrices."),
        _train("global_batch_size", "integer", "Sequences in one step."),
        _train("num_micro_batches", "integer", "Steps of gradient accumulation."),
        _train("seq_len", "integer", "Tokens in each sequence."),
        _train("total_tokens", "real", "Token budget, as in 1.48e13."),
        _train("use_activation_checkpoint", "switch", "Recompute some layers.", "true"),
        _train("ckpt_ratio", "real", "Share of each stage's layers that is recomputed.", "0.5"),
        _train("use_zero_", "switch", "Shard over the data-parallel ranks.", "true"),
        _train("zero_stage", "integer", "1 shards the optimizer, 2 gradients, 3 weights.", "2"),
        _train("system_overhead_ratio", "real", "Margin on the step time and the peak.", "0.1"),
        POLICY,
        _model("hidden_size", "integer", "Width of the residual stream."),
        _model("num_attention_heads", "integer", "Heads of multi-head attention."),
        _model("num_hidden_layers", "integer", "All layers: the dense ones, then the MoE ones."),
        _model("num_dense_hidden_layers", "integer", "Layers with a dense MLP."),
        _model("num_moe_hidden_layers", "integer", "Layers with experts."),
        _model("dense_intermediate_size", "integer", "Inner width of a dense MLP."),
        _model("moe_intermediate_size", "integer", "Inner width of an expert."),
        _model("vocab_size", "integer", "Vocabulary size."),
        _model("n_routed_experts", "integer", "Routed experts in each MoE layer."),
        _model("n_shared_experts", "integer", "Experts that every token visits."),
        _model("num_experts_per_tok", "integer", "Routed experts that each token visits."),
        _model("capacity_factor", "real", "Experts are padded to this x an even share.", "1.125"),
        _model("alpha_silu", "integer", "FLOPs for each element of the activation.", "6"),
        _model("beta_bias", "integer", "1 if linear layers have a bias, else 0.", "1"),
        _model("gamma_rms", "integer", "FLOPs for each element of a norm.", "4"),
        _model("delta_softmax", "integer", "FLOPs for each element of a softmax.", "5"),
        _model("epsilon_topk", "integer", "FLOPs of top-k, for each token and expert.", "3"),
        _model("gamma_adam", "integer", "Optimizer states for each parameter.", "2"),
        *_OF_BOTH,
        *COMMON,
    ],
    leads_with_its_own=True,
)
TABLES = ("model", "train", "precision", "parallel", "gpu")


def is_an_input(values: Values) -> bool:
    """A simulator input need not name its kind."""
    return ("kind",) not in values and len({key[0] for key in values} & {*TABLES}) > 1
