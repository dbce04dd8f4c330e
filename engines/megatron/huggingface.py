"""A Hugging Face `config.json` as Megatron's flags for the same network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engines.megatron import patterns
from engines.models.config import EXPERTS, ModelConfig

Flags = dict[str, str | int | float | bool]
_LATENT = ("deepseek_v2", "deepseek_v3", "kimi_k2")
_SIGMOID = ("deepseek_v3", "kimi_k2", "glm4_moe")
FAMILIES = (
    *_LATENT,
    *"glm4_moe gpt_oss llama mistral mixtral qwen2 qwen2_moe qwen3 qwen3_moe".split(),
)


@dataclass
class Translation:
    flags: Flags = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def translate(entries: Mapping[str, Any]) -> Translation:
    """Raises ValueError, naming the key, for a config that is not of a decoder that we know."""
    config, result = ModelConfig(entries), Translation()
    if config.inner("text_config").entries:
        config = config.inner("text_config")
        result.left_out.append("everything but text_config, the language model")
    result.flags = _trunk(config) | _positions(config, result) | _attention(config, result)
    result.flags |= _experts(config, result)
    if config.family not in FAMILIES:
        result.left_out.append(
            f"whatever is special to model_type {config.family or 'unset'}: it was read as a "
            "Llama-like decoder, so compare the parameter count with the model's own"
        )
    result.flags = {name: value for name, value in result.flags.items() if value is not False}
    return result


def _trunk(config: ModelConfig) -> Flags:
    layers = config.count("num_hidden_layers")
    if not 1 <= layers <= patterns.MAX_LAYERS:
        raise ValueError(f"num_hidden_layers must be from 1 to {patterns.MAX_LAYERS}, not {layers}")
    has_biases = config.family == "gpt_oss" or config.has("mlp_bias")
    flags: Flags = {
        "num-layers": layers,
        "hidden-size": config.count("hidden_size"),
        "ffn-hidden-size": config.count("intermediate_size"),
        "vocab-size": config.count("vocab_size"),
        "normalization": "RMSNorm",
        "norm-epsilon": config.real("rms_norm_eps", 1e-6),
        "quick-geglu" if config.family == "gpt_oss" else "swiglu": True,
        "disable-bias-linear": not has_biases,
        "no-bias-dropout-fusion": has_biases,
        "untie-embeddings-and-output-weights": not config.has("tie_word_embeddings"),
        "init-method-std": config.real("initializer_range", 0.02),
        "hidden-dropout": 0.0,
        "attention-dropout": config.real("attention_dropout", 0.0),
        "mtp-num-layers": config.count("num_nextn_predict_layers", otherwise=0) or False,
    }
    if config.family == "gpt_oss":
        limit = config.real("swiglu_limit", 7.0)
        flags |= {"glu-linear-offset": 1.0, "activation-func-clamp-value": limit}
    return flags


def _positions(config: ModelConfig, result: Translation) -> Flags:
    rope = config.inner("rope_parameters", "rope_scaling")
    flags: Flags = {
        "max-position-embeddings": config.count("max_position_embeddings", otherwise=4096),
        "position-embedding-type": "rope",
        "rotary-base": int(rope.real("rope_theta", config.real("rope_theta", 10000))),
    }
    share = rope.real("partial_rotary_factor", config.real("partial_rotary_factor", 1.0))
    flags["rotary-percent"] = share != 1 and share
    kind = rope.entries.get("rope_type", rope.entries.get("type", "default"))
    if kind == "llama3":
        flags |= {"use-rope-scaling": True, "rope-scaling-factor": rope.real("factor", 8.0)}
    elif kind == "yarn" and config.has("kv_lora_rank"):
        flags["rotary-scaling-factor"] = rope.real("factor", 1.0)
        flags |= {
            "mscale": rope.real("mscale", 1.0),
            "mscale-all-dim": rope.real("mscale_all_dim", 0.0),
        }
    elif kind != "default":
        result.left_out.append(f"the rope scaling of type {kind!s:.40}, which extends the context")
    return flags


def _attention(config: ModelConfig, result: Translation) -> Flags:
    heads = config.count("num_attention_heads")
    flags: Flags = {"num-attention-heads": heads}
    if config.has("kv_lora_rank"):
        return flags | {
            "multi-latent-attention": True,
            "q-lora-rank": config.count("q_lora_rank", otherwise=0) or False,
            "kv-lora-rank": config.count("kv_lora_rank"),
            "qk-head-dim": config.count("qk_nope_head_dim"),
            "qk-pos-emb-head-dim": config.count("qk_rope_head_dim"),
            "v-head-dim": config.count("v_head_dim"),
            "qk-layernorm": True,
        }
    groups = config.count("num_key_value_heads", otherwise=heads)
    if groups != heads:
        flags |= {"group-query-attention": True, "num-query-groups": groups}
    flags["kv-channels"] = config.count("head_dim", otherwise=0) or False
    flags["qk-layernorm"] = config.family.startswith("qwen3") or config.has("use_qk_norm")
    if config.family == "gpt_oss":
        window = config.count("sliding_window", otherwise=128)
        return flags | {
            "softmax-type": "learnable",
            "window-size": f"{window - 1},0",
            "window-attn-skip-freq": 2,
        }
    is_qwen2 = config.family.startswith("qwen2") and config.entries.get("qkv_bias", True)
    flags["add-qkv-bias"] = bool(is_qwen2) or config.has("attention_bias")
    if config.has("sliding_window") and config.entries.get("use_sliding_window", True):
        result.left_out.append("the sliding window: attention is full")
    return flags


def _experts(config: ModelConfig, result: Translation) -> Flags:
    experts = config.count(*EXPERTS, otherwise=0)
    if not experts:
        return {}
    width = config.count("moe_intermediate_size", "intermediate_size")
    shared = config.count("n_shared_experts", otherwise=0) * width
    gated_shared = config.count("shared_expert_intermediate_size", otherwise=0)
    return {
        "num-experts": experts,
        "moe-ffn-hidden-size": width,
        "moe-layer-freq": _layer_pattern(config),
        "moe-shared-expert-intermediate-size": shared or gated_shared or False,
        "moe-shared-expert-gate": bool(gated_shared),
        **_router(config),
    }


def _layer_pattern(config: ModelConfig) -> str | bool:
    dense_first = config.count("first_k_dense_replace", otherwise=0)
    every = max(config.count("moe_layer_freq", otherwise=1), 1)
    step = max(config.count("decoder_sparse_step", otherwise=1), 1)
    dense = config.entries.get("mlp_only_layers", [])
    if not isinstance(dense, list):
        raise ValueError("mlp_only_layers must be a list")
    pattern = [
        int(n >= dense_first and n % every == 0 and (n + 1) % step == 0 and n not in dense)
        for n in range(config.count("num_hidden_layers"))
    ]
    return not all(pattern) and patterns.spell(pattern)


def _router(config: ModelConfig) -> Flags:
    topk = config.count("num_experts_per_tok", "experts_per_token")
    usual = "sigmoid" if config.family in _SIGMOID else "softmax"
    is_sigmoid = config.entries.get("scoring_func", usual) == "sigmoid"
    # Scores that are not normalised again are those of a softmax taken before top-k.
    renormalises = config.entries.get("norm_topk_prob", config.family in ("mixtral", "gpt_oss"))
    scale = config.real("routed_scaling_factor", 1.0)
    flags: Flags = {
        "moe-router-topk": topk,
        "moe-router-score-function": is_sigmoid and "sigmoid",
        "moe-router-pre-softmax": not is_sigmoid and (not renormalises or topk == 1),
        "moe-router-enable-expert-bias": is_sigmoid and config.family in _SIGMOID,
        "moe-router-topk-scaling-factor": scale != 1 and scale,
        "moe-router-dtype": "fp32",
        "moe-router-load-balancing-type": "seq_aux_loss"
        if config.family in (*_LATENT, *_SIGMOID)
        else "aux_loss",
        "moe-aux-loss-coeff": config.real(
            "router_aux_loss_coef", config.real("aux_loss_alpha", 0.001)
        ),
    }
    groups = config.count("n_group", otherwise=1)
    if groups > 1 and config.entries.get("topk_method") != "greedy":
        flags |= {
            "moe-router-num-groups": groups,
            "moe-router-group-topk": config.count("topk_group"),
        }
    return flags
