"""What the workload needs to know of a checkpoint's config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.models import reading
from engines.models.config import ModelConfig
from engines.models.mixers import Attention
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
        "num_key_value_heads": shape.hidden // HEAD_SIZE,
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
        _require("model_type", ModelConfig(config).word("model_type"), KNOWN)
        model = reading.read(config)
    except ValueError as error:
        raise UserError(f"the model's {error}") from None
    attention = model.mixers[0]
    assert model.rope
    assert isinstance(attention, Attention)
    _require("RoPE type", model.rope.kind, ("default",))
    _require("quantization", getattr(model.quantization, "method", "affine"), ("affine",))
    _require("hidden_act", model.activation, ("silu",))
    _require("clip_qkv", config.get("clip_qkv") or "null", ("null",))
    if not model.experts:
        raise UserError("the model has no layer with experts")
    return Architecture(
        layers=len(model.layers),
        experts=model.experts[0].count,
        top_k=model.experts[0].top_k,
        hidden=model.hidden,
        heads=attention.heads,
        kv_heads=attention.kv_heads,
        vocabulary=model.vocabulary,
        rope_base=model.rope.base,
        epsilon=model.epsilon,
        renormalizes=model.experts[0].router.renormalizes,
    )


def _require(what: str, value: object, known: tuple[str, ...]) -> None:
    if value not in known:
        raise UserError(
            f"the model's {what} is {value!r}, and the workload runs only {', '.join(known)};"
            " with prefetch.steps = 0 it just writes the blobs"
        )
