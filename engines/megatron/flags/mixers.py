"""What may stand in the place of full attention: sparse and linear attention, and Mamba."""

from engines.megatron.flags.spec import Group, integer, text


class Mixers(Group):
    TITLE = "Sparse, linear and hybrid layers"

    experimental_attention_variant = text(
        None,
        "Gated DeltaNet in some layers, or DeepSeek's sparse attention in all.",
        "gdn gdn2 dsa dsv4_hybrid gated_delta_net",
    )
    linear_attention_freq = text(None, "Every Nth layer has full attention, or 1 for linear ones.")
    linear_num_key_heads = integer(16, "Linear attention: query and key heads.")
    linear_num_value_heads = integer(32, "Linear attention: value heads.")
    linear_key_head_dim = integer(128, "Linear attention: width of a query or key head.")
    linear_value_head_dim = integer(128, "Linear attention: width of a value head.")
    linear_conv_kernel_dim = integer(4, "Linear attention: tokens in the convolution.")
    dsa_indexer_n_heads = integer(None, "Sparse attention: heads of the indexer.")
    dsa_indexer_head_dim = integer(None, "Sparse attention: width of an indexer's head.")
    dsa_indexer_topk = integer(None, "Sparse attention: keys that each query attends to.")
    csa_compress_ratios = text(None, "DeepSeek-V4: tokens to a key in each layer; 0, 4 or 128.")
    csa_window_size = integer(128, "DeepSeek-V4: latest tokens that are not compressed.")
    output_projection_groups = integer(8, "DeepSeek-V4: groups of heads in the output projection.")
    output_projection_lora_rank = integer(1024, "DeepSeek-V4: rank of each such group.")
    hybrid_layer_pattern = text(None, "A letter a layer: M Mamba, * attention, - MLP, E experts.")
    hybrid_override_pattern = text(None, "Older name of hybrid-layer-pattern.")
    mamba_num_heads = integer(None, "Mamba: heads; twice the hidden size in all if unset.")
    mamba_head_dim = integer(64, "Mamba: width of a head.")
    mamba_state_dim = integer(128, "Mamba: size of each channel's state.")
    mamba_num_groups = integer(8, "Mamba: groups of heads that share B and C.")
