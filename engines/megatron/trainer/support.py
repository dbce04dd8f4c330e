"""Which flags the built-in trainer honours. Needs no torch, so a launch can warn beforehand."""

from contextlib import suppress

from engines.findings import Fix
from engines.megatron.args import FLAGS, MegatronArgs, key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided

# Fields of Megatron's TransformerConfig that have their flag's name.
CONFIG_FIELDS = """
    tensor_model_parallel_size pipeline_model_parallel_size expert_model_parallel_size
    expert_tensor_parallel_size pipeline_model_parallel_layout
    account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split
    num_layers hidden_size normalization init_method_std hidden_dropout
    num_attention_heads kv_channels qk_layernorm attention_dropout
    moe_shared_expert_intermediate_size moe_shared_expert_gate
    moe_router_topk moe_router_score_function moe_router_pre_softmax moe_router_dtype
    moe_router_topk_scaling_factor moe_router_num_groups moe_router_group_topk moe_z_loss_coeff
    moe_router_enable_expert_bias moe_router_bias_update_rate moe_input_jitter_eps
    moe_router_force_load_balancing moe_expert_capacity_factor moe_pad_expert_input_to_capacity
    moe_token_drop_policy moe_apply_probs_on_input
    bf16 recompute_granularity recompute_method recompute_num_layers
""".split()
# Likewise of its OptimizerConfig.
OPTIMIZER_FIELDS = """
    lr min_lr weight_decay clip_grad adam_beta1 adam_beta2 adam_eps bf16 use_distributed_optimizer
""".split()
_READ_BY_THE_TRAINER = """
    sequence_parallel distributed_timeout_minutes
    num_virtual_stages_per_pipeline_rank num_layers_per_virtual_pipeline_stage
    decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers
    microbatch_group_size_per_virtual_pipeline_stage
    ffn_hidden_size seq_length max_position_embeddings vocab_size make_vocab_size_divisible_by
    rotary_base rotary_percent norm_epsilon swiglu disable_bias_linear
    untie_embeddings_and_output_weights group_query_attention num_query_groups
    num_experts moe_ffn_hidden_size moe_layer_freq moe_router_load_balancing_type
    moe_aux_loss_coeff recompute_modules
    micro_batch_size global_batch_size train_iters exit_interval eval_interval eval_iters seed
    lr_decay_style lr_decay_iters lr_warmup_iters lr_warmup_fraction lr_wsd_decay_iters
    lr_wsd_decay_style log_interval log_memory_interval
    save save_interval load exit_duration_in_mins exit_signal_handler
""".split()
_ALWAYS_SO = """
    mock_data no_moe_grouped_gemm no_rope_fusion no_bias_dropout_fusion no_masked_softmax_fusion
    no_gradient_accumulation_fusion no_persist_layer_norm
""".split()
_HONOURED = {*CONFIG_FIELDS, *OPTIMIZER_FIELDS, *_READ_BY_THE_TRAINER, *_ALWAYS_SO}
# Flags of which only some values are honoured. The first stands in for any other.
_HONOURED_VALUES: dict[str, tuple[object, ...]] = {
    "context_parallel_size": (1,),
    "position_embedding_type": ("rope", "learned_absolute", "none"),
    "moe_token_dispatcher_type": ("alltoall", "allgather"),
    "optimizer": ("adam",),
    "transformer_impl": ("local",),
    "tokenizer_type": ("NullTokenizer",),
}
_REASONS = {
    "Data": "the data set is built in",
    "Checkpoints": "checkpoints are whole, and in the trainer's own format",
    "Kernels": "Megatron's plain PyTorch layers are used",
}


def honoured_value(args: MegatronArgs, attribute: str) -> object:
    value, allowed = getattr(args, attribute), _HONOURED_VALUES[attribute]
    return value if value in allowed else allowed[0]


def recomputed_modules(args: MegatronArgs) -> list[str]:
    # A recomputed MLP returns its bias, and the backward pass then never ends.
    possible = ["core_attn", "moe", *["mlp"] * args.disable_bias_linear]
    return [name for name in args.recompute_modules if name in possible]


def not_honoured(args: MegatronArgs, otherwise: str = "left off") -> dict[str, str]:
    """The flags given that the trainer goes without, each with what it does instead."""
    ignored = {}
    for name in args.given:
        attribute = name.replace("-", "_")
        if name not in FLAGS:
            ignored[name] = "unknown to the built-in trainer"
        elif name in args.undecided:
            continue
        elif attribute in _HONOURED_VALUES:
            if (used := honoured_value(args, attribute)) != getattr(args, attribute):
                ignored[name] = f"{used} is used instead"
        elif name == "recompute-modules" and len(recomputed_modules(args)) < len(
            args.recompute_modules
        ):
            ignored[name] = "only core_attn, moe, and mlp without bias are recomputed"
        elif attribute not in _HONOURED:
            ignored[name] = _REASONS.get(FLAGS[name].group, otherwise)
    return ignored


def as_trained(run: MegatronConfig) -> MegatronConfig:
    """The launch that the trainer makes of this one."""
    changes: Fix = {}
    for name in not_honoured(run):
        attribute, value = name.replace("-", "_"), None
        if attribute in _HONOURED_VALUES:
            value = str(honoured_value(run, attribute))
        elif name == "recompute-modules":
            value = " ".join(recomputed_modules(run)) or None
        changes = {**changes, key_of(name): value}
    if not run.undecided & {"seq-length", "max-position-embeddings"} and run.seq_length:
        longest = max(run.max_position_embeddings or 0, run.seq_length)
        changes = {**changes, key_of("max-position-embeddings"): str(longest)}
    return run.changed(changes)


def lacking(args: MegatronConfig) -> list[str]:
    """What the trainer needs beyond Megatron's start-up checks."""
    causes = [f"--{name} is required" for name in ("lr", "train-iters") if name not in args.given]
    for name in ("train-iters", "log-interval"):
        value = None if name in args.undecided else getattr(args, name.replace("-", "_"))
        if value is not None and value < 1:
            causes.append(f"--{name} must be at least 1, not {value}")
    with suppress(Undecided):
        if args.query_groups < args.tp <= args.heads:
            causes.append(f"--num-query-groups {args.query_groups} must be at least TP {args.tp}")
    return causes
