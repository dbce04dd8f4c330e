"""A checkpoint of random weights, to try streaming without a download."""

import json
import zlib
from pathlib import Path

import mlx.core as mx

from engines import weights
from engines.prefetch.settings import HEAD_SIZE, VOCABULARY, Shape
from engines.prefetch.workload import packing


def checkpoint(shape: Shape, seed: int, store: Path) -> Path:
    folder = store / f"mixtral-{'x'.join(map(str, vars(shape).values()))}-seed{seed}"
    packing.make_once(folder, lambda unfinished: _write(shape, seed, unfinished))
    return folder


def _write(shape: Shape, seed: int, folder: Path) -> None:
    """Independent weights, scaled so that each matrix keeps the variance of its input.

    Nothing ties one layer's gate to another's, or makes any expert a favourite.
    """
    packing.require_space(folder, shape.bytes)
    hidden = shape.hidden

    def save(part: object, shapes: dict[str, tuple[int, ...]]) -> None:
        tensors = {f"{name}.weight": _drawn(name, size, seed) for name, size in shapes.items()}
        mx.save_safetensors(str(folder / f"model-{part}.safetensors"), tensors)

    table, up = (VOCABULARY, hidden), (shape.ffn, hidden)
    save("ends", {"model.embed_tokens": table, "lm_head": table, "model.norm": (hidden,)})
    for layer in range(shape.layers):
        own: dict[str, tuple[int, ...]] = {"block_sparse_moe.gate": (shape.experts, hidden)}
        own |= {f"self_attn.{letter}_proj": (hidden, hidden) for letter in "qkvo"}
        own |= {f"{norm}_layernorm": (hidden,) for norm in ("input", "post_attention")}
        for at in (f"block_sparse_moe.experts.{expert}" for expert in range(shape.experts)):
            own |= {f"{at}.w1": up, f"{at}.w2": up[::-1], f"{at}.w3": up}
        save(layer, {f"model.layers.{layer}.{name}": size for name, size in own.items()})
    config = {
        "model_type": "mixtral",
        "num_hidden_layers": shape.layers,
        "num_local_experts": shape.experts,
        "num_experts_per_tok": shape.top_k,
        "hidden_size": hidden,
        "intermediate_size": shape.ffn,
        "num_attention_heads": hidden // HEAD_SIZE,
        "num_key_value_heads": hidden // HEAD_SIZE,
        "vocab_size": VOCABULARY,
    }
    (folder / weights.CONFIG).write_text(json.dumps(config))


def _drawn(name: str, shape: tuple[int, ...], seed: int) -> mx.array:
    if len(shape) == 1:
        return mx.ones(shape, mx.bfloat16)
    key = mx.random.key(seed << 32 | zlib.crc32(name.encode()))
    bound = (3 / (1 if "embed" in name else shape[1])) ** 0.5
    return mx.random.uniform(-bound, bound, shape, key=key).astype(mx.bfloat16)
