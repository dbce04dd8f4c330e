"""The model to quantise: a checkpoint's headers, or the shapes of a generated one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines import weights
from engines.errors import UserError, explained
from engines.files import why_missing
from engines.weights import Stored

GENERATED = ("layers", "experts", "hidden", "ffn", "seed")
_VOCABULARY = 256


@dataclass(frozen=True)
class Source:
    name: str
    config: dict[str, Any]
    tensors: dict[str, Stored]
    stamp: object  # another if the weights are
    companions: list[Path] = field(default_factory=list)
    seed: int | None = None  # of weights that are drawn rather than read


def checkpoint(path: Path) -> Source:
    files, folder = weights.shards(path), weights.folder_of(path)
    if cause := why_missing(folder / weights.CONFIG):
        raise UserError(f"{folder / weights.CONFIG} {cause}, and no tool loads a model without it")
    config = weights.read_object(folder / weights.CONFIG)
    with explained(f"read {folder}"):
        stamp = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        companions = weights.companions(folder)
    return Source(str(path), config, weights.tensors(files), stamp, companions)


def generated(*, layers: int, experts: int, hidden: int, ffn: int, seed: int) -> Source:
    """A Mixtral with one head, and no tokenizer."""
    square, table = (hidden, hidden), (_VOCABULARY, hidden)
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": table, "model.norm": (hidden,)}
    sizes = {"w1": (ffn, hidden), "w2": (hidden, ffn), "w3": (ffn, hidden)}
    for at in (f"model.layers.{layer}" for layer in range(layers)):
        shapes |= {f"{at}.self_attn.{letter}_proj": square for letter in "qkvo"}
        shapes |= {f"{at}.{norm}_layernorm": (hidden,) for norm in ("input", "post_attention")}
        shapes[f"{at}.block_sparse_moe.gate"] = experts, hidden
        for expert in range(experts):
            shapes |= {f"{at}.block_sparse_moe.experts.{expert}.{k}": v for k, v in sizes.items()}
    tensors = [
        Stored(f"{name}.weight", Path(), "BF16", shape, 0, 2 * shape[0] * (*shape, 1)[1])
        for name, shape in shapes.items()
    ]
    config = {
        "architectures": ["MixtralForCausalLM"],
        "model_type": "mixtral",
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "num_local_experts": experts,
        "num_experts_per_tok": min(2, experts),
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": _VOCABULARY,
        "tie_word_embeddings": True,
    }
    return Source("the generated model", config, {t.name: t for t in tensors}, seed, seed=seed)
