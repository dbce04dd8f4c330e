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
