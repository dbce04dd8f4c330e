"""The shape of the network."""

from engines.megatron.flags.spec import Group, integer, real, several, switch, text


class Model(Group):
    TITLE = "Model"

    num_layers = integer(None, "Transformer layers.")
    hidden_size = integer(None, "Width of the residual stream.")
    ffn_hidden_size = integer(None, "Inner width of a dense MLP; from the hidden size if unset.")
    seq_length = integer(None, "Tokens in each training sequence.")
    max_position_embeddings = integer(None, "Longest sequence that the model can take.")
    vocab_size = integer(None, "Vocabulary size before padding.")
    make_vocab_size_divisible_by = integer(128, "Pad the vocabulary to a multiple of this x TP.")
    position_embedding_type = text(
        "learned_absolute",
        "How positions are encoded.",
        "learned_absolute rope yarn mrope relative none",
    )
    rotary_base = integer(10000, "Base period of the rotary embedding.")
    rotary_percent = real(1.0, "Share of each head that is rotated.")
    normalization = text("LayerNorm", "Kind of norm layer.", "LayerNorm RMSNorm")
    norm_epsilon = real(1e-5, "Added to the variance in each norm.")
    swiglu = switch("Gated SiLU MLPs in place of GELU.")
    disable_bias_linear = switch("No bias in linear layers.")
    untie_embeddings_and_output_weights = switch("Give the output layer weights of its own.")
    mtp_num_layers = integer(None, "Multi-token prediction layers after the last layer.")
    init_method_std = real(0.02, "Standard deviation of the initial weights.")
    hidden_dropout = real(0.1, "Dropout on each block's output.")
    padded_vocab_size = integer(None, "Rows of the embedding, in place of the padded vocabulary.")
    squared_relu = switch("Squared ReLU MLPs in place of GELU.")
    quick_geglu = switch("Gated MLPs with the sigmoid form of GELU, as in gpt-oss.")
    use_rotary_position_embeddings = switch("Older way to say position-embedding-type rope.")
    no_position_embedding = switch("Older flag, allowed only with rope.")
    rotary_interleaved = switch("Rotate neighbouring channels rather than the two halves.")
    no_rope_freq = text(None, "Every Nth layer goes without rope, or a pattern of 0 and 1.")
    mrope_section = several(int, (), "mrope: channels for time, height and width.")
    mtp_loss_scaling_factor = real(0.1, "Weight of the multi-token prediction loss.")
    mtp_use_repeated_layer = switch("One set of MTP weights serves every depth.")


class Attention(Group):
    TITLE = "Attention"

    num_attention_heads = integer(None, "Query heads.")
    kv_channels = integer(None, "Width of a head; hidden size / heads if unset.")
    group_query_attention = switch("GQA: groups of query heads share keys and values.")
    num_query_groups = integer(1, "Key and value heads under GQA.")
    qk_layernorm = switch("Normalise queries and keys.")
    attention_dropout = real(0.1, "Dropout on the attention weights.")
    multi_latent_attention = switch("MLA: low-rank queries, keys and values, as in DeepSeek.")
    q_lora_rank = integer(None, "MLA: rank of the query projection; full rank if unset.")
    kv_lora_rank = integer(32, "MLA: rank of the key and value projection.")
    qk_head_dim = integer(128, "MLA: width of a query or key head, without its rotary part.")
    qk_pos_emb_head_dim = integer(64, "MLA: width of a head's rotary part.")
    v_head_dim = integer(128, "MLA: width of a value head.")
    add_qkv_bias = switch("A bias on queries, keys and values alone, as in Qwen2.")
    attention_output_gate = switch("Gate each head's output.")
    softmax_type = text("vanilla", "Adds an attention sink.", "vanilla off-by-one learnable")
    qk_l2_norm = switch("Scale queries and keys to unit length, without weights.")
    rope_type = text(None, "MLA: kind of rotary embedding; yarn if unset.", "rope yarn")
    rotary_scaling_factor = real(1.0, "YaRN: how many times the context is stretched.")
    mscale = real(1.0, "YaRN: attention scale.")
    mscale_all_dim = real(0.0, "YaRN: attention scale over all channels.")
    window_size = text(None, "Sliding window: tokens seen before and after, as in 127,0.")
    window_attn_skip_freq = text(None, "Every Nth layer sees all tokens, or a pattern of 0 and 1.")
    mla_down_proj_fusion = switch("MLA: one product for both down projections.")
