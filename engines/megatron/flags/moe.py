"""Experts, and how tokens reach them."""

from engines.megatron.flags.spec import Group, integer, real, several, switch, text


class Experts(Group):
    TITLE = "Experts"

    num_experts = integer(None, "Routed experts in each MoE layer; a dense model if unset.")
    moe_ffn_hidden_size = integer(None, "Inner width of an expert; the dense MLP's if unset.")
    moe_layer_freq = text("1", "Every Nth layer is MoE, or a pattern such as [0]*3+[1]*58.")
    moe_shared_expert_intermediate_size = integer(None, "Inner width of all shared experts.")
    moe_shared_expert_gate = switch("Scale the shared experts by a learned gate.")
    moe_shared_expert_overlap = switch("Run the shared experts while tokens are dispatched.")
    moe_latent_size = integer(None, "Project tokens down to this width before the experts.")
    moe_grouped_gemm = switch("Run a rank's experts as one product; always on from 0.21.")
    no_moe_grouped_gemm = switch("Run a rank's experts one by one; new in 0.21.")
    moe_use_norm_before_up_proj = switch("Normalise latent tokens before they are projected up.")
    moe_use_upcycling = switch("Turn a dense checkpoint into experts.")
    moe_upcycling_granularity = integer(1, "Upcycling: experts cut from each dense MLP.")
    moe_use_grouped_tensor = switch("Transformer Engine's grouped tensors for the experts.")
    moe_single_grouped_weight = switch("Hold a rank's expert weights as one parameter.")
    moe_single_grouped_bias = switch("Hold a rank's expert biases as one parameter.")
    moe_mlp_glu_interleave_size = integer(None, "Interleave gate and up columns in such blocks.")


class Router(Group):
    TITLE = "Router"

    moe_router_topk = integer(2, "Experts that each token visits.")
    moe_router_score_function = text(
        "softmax", "Turns router logits into scores.", "softmax sigmoid sqrtsoftplus"
    )
    moe_router_pre_softmax = switch("Apply softmax before top-k rather than after.")
    moe_router_topk_scaling_factor = real(None, "Multiplies the chosen experts' scores.")
    moe_router_num_groups = integer(None, "Equal groups that the experts are divided into.")
    moe_router_group_topk = integer(None, "Groups that a token may draw its experts from.")
    moe_router_dtype = text(None, "Precision of routing; the model's if unset.", "fp32 fp64")
    moe_router_load_balancing_type = several(
        str,
        ("aux_loss",),
        "How the load is kept even.",
        "aux_loss seq_aux_loss global_aux_loss sinkhorn quantile_balancing none",
    )
    moe_aux_loss_coeff = several(float, (0.0,), "Weight of each load-balancing loss.")
    moe_z_loss_coeff = real(None, "Weight of the loss that keeps router logits small.")
    moe_router_enable_expert_bias = switch("Balance with a per-expert bias rather than a loss.")
    moe_router_bias_update_rate = real(1e-3, "How far the expert bias moves each step.")
    moe_input_jitter_eps = real(None, "Relative noise on the router's input.")
    moe_router_force_load_balancing = switch("Route at random: for benchmarks, never for training.")
    moe_enable_routing_replay = switch("Allow routing decisions to be recorded and replayed.")
    moe_router_fusion = switch("Fused kernels for top-k and the auxiliary loss.")
    moe_router_force_biased = real(None, "Skew routing at random by this much: for benchmarks.")
    moe_router_padding_for_quantization = switch("Pad token counts to suit FP8 and FP4 products.")
    moe_router_padding_for_fp8 = switch("Older name of moe-router-padding-for-quantization.")
    moe_router_quantile_balancing_ema = real(0.0, "Quantile balancing: smoothing of the bias.")
    moe_router_quantile_balancing_estimation_scope = text(
        "micro_batch", "Quantile balancing: tokens that it looks at.", "micro_batch global_batch"
    )
    moe_router_qb_num_bins = integer(1000, "Quantile balancing: histogram bins for each expert.")
    moe_router_skip_muon = switch("Under Muon, update the router with the scalar optimizer.")


class Dispatch(Group):
    TITLE = "Dispatch"

    moe_token_dispatcher_type = text(
        "alltoall",
        "How tokens travel; before 0.21 the default is allgather.",
        "allgather alltoall flex",
    )
    moe_flex_dispatcher_backend = text(
        "deepep", "Library behind the flex dispatcher.", "deepep deepepv2 hybridep ncclep"
    )
    moe_expert_capacity_factor = real(None, "Drop tokens past this multiple of an even share.")
    moe_pad_expert_input_to_capacity = switch("Pad every expert's input to its capacity.")
    moe_token_drop_policy = text("probs", "Which tokens are dropped first.", "probs position")
    moe_apply_probs_on_input = switch("Scale an expert's input rather than its output; top-1 only.")
    moe_permute_fusion = switch("Fused kernels for sorting tokens by expert.")
    overlap_moe_expert_parallel_comm = switch("Hide EP traffic behind another microbatch's work.")
    delay_wgrad_compute = switch("Put off weight gradients, to overlap more EP traffic.")
    ep_overlap_early_attn_memory_release = switch("EP overlap: free attention's memory sooner.")
    overlap_dispatch_backward_with_experts_wgrad = switch("Hide EP traffic behind expert wgrad.")
    moe_enable_deepep = switch("Older way to choose DeepEP; needs the flex dispatcher.")
    moe_flex_dispatcher_num_sms = integer(None, "Multiprocessors that the flex dispatcher takes.")
    moe_deepep_num_sms = integer(None, "Older name of moe-flex-dispatcher-num-sms, for DeepEP.")
    moe_hybridep_num_sms = integer(None, "Older name of moe-flex-dispatcher-num-sms, for HybridEP.")
    moe_permute_fusion_into_hybridep = switch("HybridEP: sort tokens while they are sent.")
    moe_expert_rank_capacity_factor = real(None, "HybridEP and NCCL-EP: token budget of a rank.")
    moe_paged_stash = switch("Keep the experts' activations in pages; needs a rank capacity.")
