"""Configs at default and random sizes, and the models that Transformers builds of them."""

import dataclasses
import importlib
import inspect
import random

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING, model_type_to_module_name
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING

EXPERTS = {"num_experts": 16, "top_k_experts": 2, "moe_intermediate_size": 256}
# What a class needs beyond its defaults to be built, or to have experts.
NEEDED = {
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 2}},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "deepseek_ocr2_text": {"num_experts_per_tok": 6},
    "diffusion_gemma_text": EXPERTS,
    "doge": {"is_moe": True},
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma4_text": {**EXPERTS, "enable_moe_block": True, "num_kv_shared_layers": 0},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 8},
    "inkling_text": {"unpadded_vocab_size": 500},
    "qwen4_exp_text": {
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 2048,
        "indexer_compress_ratio": 4,
    },
}
LAYERS = ("num_hidden_layers", "n_layers", "num_layers")
SWITCHES = """tie_word_embeddings attention_bias attention_k_eq_v use_qk_norm use_double_wide_mlp
    qkv_bias""".split()
SCALED = ("size", "dim", "rank", "heads", "experts", "d_model", "d_state", "size_mlp", "channels")
STEPS = """first_k_dense_replace num_dense_layers num_dense_blocks decoder_sparse_step
    interleave_moe_layer_step moe_layer_interval moe_layer_start_index n_shared_experts
    num_shared_experts moe_num_shared_experts""".split()


def at_defaults(family, **changes):
    cls = CONFIG_MAPPING[family]
    given = {**NEEDED.get(family, {}), **changes}
    layers = given.get("num_hidden_layers", 32)
    if family == "lfm2_moe":
        given["layer_types"] = [("conv", "conv", "full_attention")[n % 3] for n in range(layers)]
    if family == "deepseek_ocr2_text":
        given["mlp_layer_types"] = ["dense"] + ["sparse"] * (layers - 1)
    return given, cls(**given)


def at_random(family, seed):
    """The first draw that the class accepts and builds."""
    draw = random.Random(f"{family} {seed}")
    usual = {field.name: field.default for field in dataclasses.fields(CONFIG_MAPPING[family])}
    usual |= NEEDED.get(family, {})
    for _ in range(200):
        changes = {}
        for name, value in usual.items():
            if name in LAYERS and type(value) is int:
                changes[name] = draw.randint(19, 22) if "loop" in family else draw.randint(6, 13)
            elif name in SWITCHES and value is not None:
                changes[name] = draw.random() < 0.5
            elif name in STEPS:
                changes[name] = draw.randint(1, 3)
            elif name == "num_kv_shared_layers":
                changes[name] = draw.randint(0, 1)
            elif name == "vocab_size":
                changes |= {name: draw.randint(4, 40) * 128, "pad_token_id": 0}
            elif type(value) is int and value > 3 and name.endswith(SCALED) and "vocab" not in name:
                changes[name] = int(value * draw.choice([0.5, 1, 1, 2]))
        if "kv_lora_rank" in usual and "num_key_value_heads" in changes:
            changes["num_key_value_heads"] = changes["num_attention_heads"]
        try:
            given, config = at_defaults(family, **changes)
            return given, config, parameters(config)
        except Exception as error:  # each class refuses in its own way
            refusal = error
    raise refusal


def parameters(config):
    """With an output layer, which a language model inside a larger one leaves to that."""
    with torch.device("meta"):
        if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
            return _count(MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config))
        name = model_type_to_module_name(config.model_type)
        module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
        cls = next(
            each
            for title, each in vars(module).items()
            if inspect.isclass(each)
            and issubclass(each, transformers.PreTrainedModel)
            and title.endswith(("TextModel", "Mistral4Model"))
            and "PreTrained" not in title
        )
        is_tied = getattr(config, "tie_word_embeddings", False)
        return _count(cls(config)) + config.vocab_size * config.hidden_size * (not is_tied)


def _count(model):
    return sum(parameter.numel() for parameter in model.parameters())
