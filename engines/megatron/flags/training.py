"""How the model is trained."""

from engines.megatron.flags.spec import Group, integer, real, several, switch, text


class Schedule(Group):
    TITLE = "Batch and schedule"

    micro_batch_size = integer(None, "Sequences in one forward pass on one model replica.")
    global_batch_size = integer(None, "Sequences in one step; micro-batch x DP if unset.")
    train_iters = integer(None, "Optimizer steps in the whole run.")
    exit_interval = integer(None, "Exit at the next multiple of this many steps.")
    exit_duration_in_mins = integer(None, "Exit after this many minutes.")
    exit_signal_handler = switch("On SIGTERM, save a checkpoint before exiting.")
    eval_interval = integer(None, "Steps between validations.")
    eval_iters = integer(100, "Batches in each validation.")
    seed = integer(1234, "Seeds the weights, dropout and data order.")
    train_samples = integer(None, "Sequences in the whole run, in place of train-iters.")
    step_batch_size_schedule = text(None, "Global batch by tokens seen, as in 0:768 250B:1536.")
    decrease_batch_size_if_needed = switch("Round the global batch down to fit the layout.")
    eval_global_batch_size = integer(None, "Global batch in validation; training's if unset.")
    eval_micro_batch_size = integer(None, "Micro-batch in validation; training's if unset.")
    skip_train = switch("Only evaluate.")


class Optimizer(Group):
    TITLE = "Optimizer"

    optimizer = text("adam", "Update rule.", "adam sgd muon dist_muon lion soap adaptive_muon")
    lr = real(None, "Peak learning rate.")
    min_lr = real(0.0, "Learning rate at the end of the decay.")
    lr_decay_style = text(
        "linear", "Shape of the decay.", "constant linear cosine inverse-square-root WSD"
    )
    lr_decay_iters = integer(None, "Step at which the decay ends; the last if unset.")
    lr_warmup_iters = integer(0, "Steps of linear warm-up.")
    lr_warmup_fraction = real(None, "Warm-up as a share of the decay's length.")
    lr_wsd_decay_iters = integer(None, "WSD: steps in the final decay.")
    lr_wsd_decay_style = text(
        "exponential", "WSD: shape of the final decay.", "exponential linear cosine minus_sqrt"
    )
    weight_decay = real(0.01, "Weight decay, for all but biases and norms.")
    clip_grad = real(1.0, "Largest gradient norm; 0 turns clipping off.")
    adam_beta1 = real(0.9, "Adam: decay of the mean gradient.")
    adam_beta2 = real(0.999, "Adam: decay of the mean squared gradient.")
    adam_eps = real(1e-8, "Adam: added to the denominator.")
    lr_decay_samples = integer(None, "With train-samples: sequence at which the decay ends.")
    lr_warmup_samples = integer(0, "With train-samples: sequences of warm-up.")
    lr_wsd_decay_samples = integer(None, "With train-samples: sequences in WSD's final decay.")
    optimizer_cpu_offload = switch("Keep optimizer state, and update it, on the CPU.")
    optimizer_offload_fraction = real(1.0, "CPU offload: the share of the state that is moved.")


class Memory(Group):
    TITLE = "Precision and recompute"

    bf16 = switch("Train in bfloat16, with FP32 master weights.")
    fp16 = switch("Train in float16, with loss scaling.")
    fp8_format = text(None, "Run linear layers in this FP8 format.", "e4m3 hybrid")
    fp8_recipe = text(
        "delayed", "How FP8 scales are chosen.", "tensorwise delayed mxfp8 blockwise custom"
    )
    fp8_param_gather = switch("Keep and gather weights in FP8.")
    reuse_grad_buf_for_mxfp8_param_ag = switch("MXFP8: gather weights in the gradients' buffer.")
    grad_reduce_in_bf16 = switch("Reduce gradients in bfloat16 rather than FP32.")
    use_precision_aware_optimizer = switch("Allow optimizer state in lower precision.")
    recompute_granularity = text(None, "Recompute whole layers or chosen parts.", "full selective")
    recompute_method = text(None, "Full: all layers in chunks, or the first few.", "uniform block")
    recompute_num_layers = integer(None, "Full: layers in a chunk, or in the block.")
    recompute_modules = several(str, (), "Selective: parts to recompute; core_attn if unset.")
    distribute_saved_activations = switch("Split recompute's saved inputs over the TP ranks.")
    recompute_activations = switch("Older way to say recompute-granularity selective.")
    moe_layer_recompute = switch("Older way to recompute the moe module selectively.")
    cpu_offloading_num_layers = integer(0, "Layers whose activations go to the CPU; no PP.")
    fine_grained_activation_offloading = switch("Send chosen modules' activations to the CPU.")
    offload_modules = several(str, (), "Modules for fine-grained offloading.")
    first_last_layers_bf16 = switch("FP8: keep the first and last layers in bfloat16.")
    num_layers_at_start_in_bf16 = integer(1, "FP8: how many first layers stay in bfloat16.")
    num_layers_at_end_in_bf16 = integer(1, "FP8: how many last layers stay in bfloat16.")
    fp4_format = text(None, "Run linear layers in this FP4 format.", "e2m1")
    fp4_param_gather = switch("Keep and gather weights in FP4.")
    fp32_residual_connection = switch("Keep the residual stream in FP32.")
    fp16_lm_cross_entropy = switch("Compute the loss in float16.")
    accumulate_allreduce_grads_in_fp32 = switch("Sum gradients in FP32, as bf16 does anyway.")
    main_grads_dtype = text("fp32", "Precision-aware optimizer: gradients.", "fp32 bf16")
    main_params_dtype = text("fp32", "Precision-aware optimizer: master weights.", "fp32 fp16")
    exp_avg_dtype = text("fp32", "Precision-aware optimizer: Adam's mean.", "fp32 fp16 bf16 fp8")
    exp_avg_sq_dtype = text(
        "fp32", "Precision-aware optimizer: Adam's variance.", "fp32 fp16 bf16 fp8"
    )


class Kernels(Group):
    TITLE = "Kernels"

    transformer_impl = text(
        "transformer_engine",
        "Whose layers are used.",
        "local transformer_engine inference_optimized",
    )
    use_flash_attn = switch("Use FlashAttention.")
    attention_backend = text(
        "auto", "Kernel for attention; unfused keeps every score.", "flash fused unfused local auto"
    )
    cross_entropy_loss_fusion = switch("Fused kernel for the loss.")
    cross_entropy_fusion_impl = text("native", "Whose fused loss is used.", "native te liger")
    no_rope_fusion = switch("No fused rotary embedding.")
    no_bias_dropout_fusion = switch("No fused bias and dropout.")
    no_masked_softmax_fusion = switch("No fused masked softmax.")
    no_gradient_accumulation_fusion = switch("No fused gradient accumulation, which needs Apex.")
    no_persist_layer_norm = switch("No persistent layer-norm kernel.")
    no_bias_swiglu_fusion = switch("No fused SwiGLU.")
    no_bias_gelu_fusion = switch("No fused GELU.")
    use_transformer_engine_op_fuser = switch("Let Transformer Engine fuse the MLP's operations.")
    deterministic_mode = switch("Only kernels that give the same bits on every run.")
    cuda_graph_impl = text(
        "none", "Who captures CUDA graphs.", "none local transformer_engine full_iteration"
    )
    cuda_graph_modules = several(
        str,
        (),
        "Parts of a layer to capture; all of it if unset.",
        "attn mlp moe moe_router moe_preprocess mamba full full_iteration full_iteration_inference",
    )
