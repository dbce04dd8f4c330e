"""What the workload needs to know of a checkpoint's config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.models.config import EXPERTS, ModelConfig
from engines.prefetch import blobs
from engines.prefetch.settings import HEAD_SIZE, VOCABULARY, Shape

KNOWN = ("mixtral", "qwen2_moe", "qwen3_moe", "olmoe")


@dataclass(frozen=True)
class Architecture:
    layers: int
    experts: int
    top_k: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    rope_base: float
    epsilon: float
    renormalizes: bool  # the chosen experts' weights


def config_of(shape: Shape) -> dict[str, Any]:
    return {
        "model_type": "mixtral",
        "num_hidden_layers": shape.layers,
        "num_local_experts": shape.experts,
        "num_experts_per_tok": shape.top_k,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.ffn,
        "num_attention_heads": shape.hidden // HEAD_SIZE,
        "vocab_size": VOCABULARY,
    }


def read_config(folder: Path) -> dict[str, Any]:
    """Of a checkpoint, or of the blobs made of one."""
    if (folder / blobs.INDEX).exists():
        return blobs.read_index(folder).config
    return blobs.read_object(folder / "config.json")


def of(config: Mapping[str, Any]) -> Architecture:
    """Raises UserError for a model whose forward pass would come out wrong."""
    try:
        return _of(ModelConfig(config))
    except ValueError as error:
        raise UserError(f"the model's {error}") from None


def _of(config: ModelConfig) -> Architecture:
    kind, rope = config.family, config.inner("rope_parameters", "rope_scaling")
    quantization = config.inner("quantization", "quantization_config").entries
    method = quantization.get("quant_method", quantization.get("mode", "affine"))
    for what, value, known in (
        ("model_type", kind, KNOWN),
        (
            "RoPE type",
            rope.entries.get("rope_type", rope.entries.get("type", "default")),
            ("default",),
        ),
        ("quantization", method, ("affine",)),
        ("hidden_act", config.entries.get("hidden_act", "silu"), ("silu",)),
        ("clip_qkv", config.entries.get("clip_qkv") or "null", ("null",)),
    ):
        if value not in known:
            raise UserError(
                f"the model's {what} is {value!r}, and the workload runs only {', '.join(known)};"
                " with prefetch.steps = 0 it just writes the blobs"
            )

    count = partial(config.count, least=1)
    usual_base = 1e6 if kind == "mixtral" else 1e4
    usual_epsilon = 1e-6 if kind.startswith("qwen") else 1e-5
    return Architecture(
        layers=count("num_hidden_layers"),
        experts=count(*EXPERTS),
        top_k=count("num_experts_per_tok"),
        hidden=count("hidden_size"),
        heads=count("num_attention_heads"),
        kv_heads=count("num_key_value_heads", "num_attention_heads"),
        vocabulary=count("vocab_size"),
        rope_base=rope.real("rope_theta", config.real("rope_theta", usual_base)),
        epsilon=config.real("rms_norm_eps", usual_epsilon),
        renormalizes=kind == "mixtral" or config.has("norm_topk_prob"),
    )
