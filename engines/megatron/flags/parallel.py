"""How the model is spread over GPUs."""

from engines.megatron.flags.spec import Group, integer, several, switch, text


class Parallelism(Group):
    TITLE = "Parallelism"

    tensor_model_parallel_size = integer(1, "TP: GPUs that share each layer's matrices.")
    pipeline_model_parallel_size = integer(1, "PP: stages that the layers are divided among.")
    expert_model_parallel_size = integer(1, "EP: GPUs that the experts are divided among.")
    expert_tensor_parallel_size = integer(None, "GPUs that share each expert; TP if unset.")
    context_parallel_size = integer(1, "CP: GPUs that share each sequence.")
    sequence_parallel = switch("Split norms and dropout along the sequence; MoE with TP needs it.")
    cp_comm_type = several(str, ("p2p",), "How CP ranks exchange keys and values.")
    hierarchical_context_parallel_sizes = several(int, (), "CP group sizes, innermost first.")
    tp_comm_overlap = switch("Overlap TP communication with matrix products.")
    use_distributed_optimizer = switch("Shard optimizer state over the data-parallel ranks.")
    num_distributed_optimizer_instances = integer(1, "Full copies of the sharded optimizer state.")
    overlap_grad_reduce = switch("Reduce gradients while the backward pass still runs.")
    overlap_param_gather = switch("Gather sharded weights while the forward pass runs.")
    distributed_backend = text("nccl", "Library that carries the collectives.", "nccl gloo")
    distributed_timeout_minutes = integer(10, "Minutes before a stuck collective fails the job.")
    use_tp_pp_dp_mapping = switch("Number ranks so that PP neighbours are closer than DP ones.")
    use_megatron_fsdp = switch("Shard weights over DP with Megatron's FSDP.")
    use_torch_fsdp2 = switch("Shard weights over DP with PyTorch's FSDP2; no PP or EP.")
    data_parallel_sharding_strategy = text(
        "optim_grads_params",
        "Megatron FSDP: what is sharded.",
        "no_shard optim optim_grads optim_grads_params",
    )
    ddp_bucket_size = integer(None, "Parameters in each gradient bucket.")
    ddp_num_buckets = integer(None, "Gradient buckets, in place of their size.")
    overlap_param_gather_with_optimizer_step = switch("Gather weights during the optimizer step.")


class Pipeline(Group):
    TITLE = "Pipeline"

    num_virtual_stages_per_pipeline_rank = integer(None, "Interleaved model chunks on each rank.")
    num_layers_per_virtual_pipeline_stage = integer(None, "Layers in each interleaved chunk.")
    decoder_first_pipeline_num_layers = integer(None, "Layers on the first pipeline rank.")
    decoder_last_pipeline_num_layers = integer(None, "Layers on the last pipeline rank.")
    account_for_embedding_in_pipeline_split = switch("Count the embedding as a layer in the split.")
    account_for_loss_in_pipeline_split = switch("Count the loss as a layer in the split.")
    pipeline_model_parallel_layout = text(
        None, "Stages, between bars: E embedding, t layer, m MTP, L loss; *3 repeats."
    )
    microbatch_group_size_per_virtual_pipeline_stage = integer(
        None, "Microbatches that a chunk runs in a row; PP if unset."
    )
    no_overlap_p2p_communication = switch("Wait for pipeline transfers rather than overlap them.")
    overlap_p2p_communication_warmup_flush = switch("Overlap transfers in warm-up and flush too.")
    pipeline_model_parallel_comm_backend = text(None, "Library for pipeline transfers.", "nccl ucc")
    use_ring_exchange_p2p = switch("Ring exchange for transfers; needs a special build of torch.")
    defer_embedding_wgrad_compute = switch("Put off the output layer's gradient until the flush.")
    wgrad_deferral_limit = integer(0, "Microbatches whose gradient is put off; 0 for all.")
