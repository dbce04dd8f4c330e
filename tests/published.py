"""The published model that rig tests download, and tiny ones that Transformers itself saves."""

from pathlib import Path

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PROSE = (Path(__file__).parent / "data/prose.txt").read_text()

_COMMON = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 3, "intermediate_size": 32}
_COMMON |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
_COMMON |= {"initializer_range": 0.1, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
_QWEN = {"num_experts": 8, "moe_intermediate_size": 32}
_GRANITE = {"num_local_experts": 8, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
_GRANITE |= {"attention_multiplier": 0.05, "logits_scaling": 6.0, "tie_word_embeddings": True}
_DEEPSEEK = {"n_routed_experts": 8, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
_DEEPSEEK |= {"n_group": 2, "topk_group": 1, "kv_lora_rank": 32, "q_lora_rank": 32}
_DEEPSEEK |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 32}
_NEMOTRON = {"n_routed_experts": 8, "moe_intermediate_size": 32, "head_dim": 32}
_NEMOTRON |= {"moe_shared_expert_intermediate_size": 32}
FAMILIES = {
    "mixtral": {"num_local_experts": 8},
    "qwen2_moe": {**_QWEN, "shared_expert_intermediate_size": 32},
    "qwen3_moe": {**_QWEN, "head_dim": 32},
    "olmoe": {"num_experts": 8},
    "granitemoe": _GRANITE,
    "deepseek_v3": _DEEPSEEK,
    "llama4_text": {"num_local_experts": 8, "intermediate_size_mlp": 64, "head_dim": 32},
    "glm4_moe": {"n_routed_experts": 8, "moe_intermediate_size": 32, "head_dim": 32},
    "nemotron_h": {**_NEMOTRON, "hybrid_override_pattern": "M*EE"},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 32, "num_hidden_layers": 2},
}


def tiny(family, folder, *, dtype="float32", stacked=False, shard="1GB", **changes):
    """Returns the model, and saves it with a tokenizer of one letter to a token."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    model.save_pretrained(folder, save_original_format=not stacked, max_shard_size=shard)
    letters = {chr(ord(" ") + number): number for number in range(config.vocab_size)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return model.eval()


def perplexity(model, text=PROSE):
    """Of a folder or a name, as Transformers measures it."""
    import torch
    import transformers

    model = str(model) if isinstance(model, Path) else model
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt").input_ids
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return loaded(tokens, labels=tokens).loss.exp().item()
