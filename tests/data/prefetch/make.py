"""Writes these checkpoints and their own logits. Needs torch, transformers and mlx-lm."""

import json
import shutil
from pathlib import Path

import mlx.core as mx
import mlx_lm.utils
import torch
from transformers import AutoConfig, AutoModelForCausalLM

HERE = Path(__file__).parent
TOKENS = [[1, 7, 3, 3, 12], [9, 0, 15, 4, 2]]
SIZES = {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2}
SIZES |= {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
QWEN = {"num_experts": 4, "moe_intermediate_size": 8}
WIDE = {"hidden_size": 64, "moe_intermediate_size": 32, "head_dim": 8}
MODELS = {
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen2_moe": ("qwen2_moe", QWEN | {"shared_expert_intermediate_size": 8}),
    "qwen3_moe": (
        "qwen3_moe",
        QWEN | {"head_dim": 8, "norm_topk_prob": True, "mlp_only_layers": [0]},
    ),
    "olmoe-fused": ("olmoe", {"num_experts": 4, "tie_word_embeddings": True}),
    "qwen3_moe-mlx-4bit": ("qwen3_moe", QWEN | WIDE | {"norm_topk_prob": True}),
}


def quantized(folder):
    config = json.loads((folder / "config.json").read_text())
    older = {"rope_theta": config["rope_parameters"]["rope_theta"], "num_experts": 4}
    model, config = mlx_lm.utils.load_model(folder, model_config=older)
    model, config = mlx_lm.utils.quantize_model(model, config, 32, 4)
    logits = model(mx.array(TOKENS)).tolist()
    mx.eval(model.parameters())
    shutil.rmtree(folder)
    mlx_lm.utils.save_model(folder, model)
    mlx_lm.utils.save_config(config, folder / "config.json")
    return logits


torch.manual_seed(0)
expected = {"tokens": TOKENS}
for name, (kind, own) in MODELS.items():
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES | own)).eval()
    for weight in model.parameters():
        weight.data.normal_(*((1, 0.3) if weight.ndim == 1 else (0, 0.3)))
    folder = HERE / name
    model.save_pretrained(folder, save_original_format="fused" not in name)
    logits = quantized(folder) if "mlx" in name else model(torch.tensor(TOKENS)).logits.tolist()
    expected[name] = [[round(value, 5) for value in sequence[-1]] for sequence in logits]
    for unused in ("generation_config.json", "model.safetensors.index.json"):
        (folder / unused).unlink(missing_ok=True)
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
