"""Has mlx-lm build a model without reading its weights, and finds the experts in it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm import utils
from mlx_lm.models.switch_layers import SwitchGLU, SwitchLinear, SwitchMLP

from engines import weights
from engines.errors import UserError
from engines.models.families.parts import EXPERTS
from engines.prefetch.blobs import PAGE, Tensor
from engines.prefetch.settings import Sizes

LAYER = re.compile(r"(?:^|\.)(?:layers|blocks|h)\.(\d+)\.")
_TOP_K = ("num_experts_per_tok", "top_k", "moe_topk", "moe_k", "top_k_experts", "moe_top_k")
_TENSOR_ALIGNMENT = 64


@dataclass
class Block:
    """One layer's routed experts."""

    layer: int
    path: str
    parent: Any  # which has the router
    switch: Any  # a SwitchGLU or SwitchMLP, whose weights have not been read
    tensors: list[Tensor]  # of one expert, as they lie in a row

    @property
    def stacks(self) -> dict[str, Any]:
        return dict(tree_flatten(self.switch.parameters()))

    @property
    def experts(self) -> int:
        return len(next(iter(self.stacks.values())))


@dataclass
class Loaded:
    folder: Path
    model: Any
    config: dict[str, Any]
    blocks: list[Block]

    @property
    def stride(self) -> int:
        end = max(t.offset + t.nbytes for block in self.blocks for t in block.tensors)
        return end + -end % PAGE

    @property
    def sizes(self) -> Sizes:
        first, inner = self.blocks[0], self.config.get("text_config") or {}
        said = [getattr(first.parent, name, None) for name in _TOP_K]
        said += [table.get(name) for table in (self.config, inner) for name in _TOP_K]
        top_k = next((count for count in said if isinstance(count, int)), min(8, first.experts))
        return Sizes(len(self.blocks), first.experts, top_k, self.stride)

    @property
    def needs_float32(self) -> bool:
        """MLX's CPU back end gathers unquantised experts in no other type."""
        linears = (m for block in self.blocks for m in block.switch.modules())
        return mx.default_device() == mx.cpu and any(isinstance(m, SwitchLinear) for m in linears)


def lazily(folder: Path) -> Loaded:
    weights.tensors(weights.shards(folder))  # MLX would find a file cut short only as it reads
    config = weights.read_object(folder / weights.CONFIG)
    try:
        model, config = utils.load_model(
            folder, lazy=True, model_config=_older_names(config), get_model_classes=_classes
        )
    except (ValueError, TypeError, LookupError, RuntimeError, OSError) as error:
        why = " ".join(str(error).split())[:300]
        why = f"it has no {why}" if isinstance(error, KeyError) else why
        kind = config.get("model_type")
        raise UserError(f"mlx-lm cannot load {folder}, of type {kind}: {why}") from None
    modules = dict(model.named_modules())
    paths = [path for path, module in modules.items() if isinstance(module, SwitchGLU | SwitchMLP)]
    if not paths:
        raise UserError(f"{folder} has no routed experts that mlx-lm keeps in a switch layer")
    paths.sort(key=lambda path: [int(n) for n in re.findall(r"\d+", path)])
    numbers = [int(found[1]) if (found := LAYER.search(path)) else 0 for path in paths]
    blocks = [
        Block(layer, path, modules[path.rpartition(".")[0]], modules[path], _row(modules[path]))
        for layer, path in zip(
            numbers if len({*numbers}) == len(paths) else range(len(paths)), paths, strict=True
        )
    ]
    return Loaded(folder, model, config, blocks)


def resident(folder: Path) -> Any:
    """The whole model in memory, as mlx-lm runs it."""
    loaded = lazily(folder)
    read(loaded.model, as_float32=loaded.needs_float32)
    return loaded.model


def read(model: Any, *, as_float32: bool) -> None:
    """One weight at a time, so that only one is ever held in two types."""
    if as_float32:
        model.set_dtype(mx.float32)
    for _, weight in tree_flatten(model.parameters()):
        mx.eval(weight)
    mx.clear_cache()


def tokenizer(loaded: Loaded) -> Any | None:
    if not any(loaded.folder.glob("tokenizer*")):
        return None
    try:
        return utils.load_tokenizer(loaded.folder, eos_token_ids=loaded.config.get("eos_token_id"))
    except (ValueError, OSError, ImportError) as error:
        raise UserError(f"cannot load the tokenizer in {loaded.folder}: {error}") from None


def _row(switch: Any) -> list[Tensor]:
    tensors, offset = [], 0
    for name, stack in sorted(tree_flatten(switch.parameters())):
        dtype, size = str(stack.dtype).rpartition(".")[2], stack.nbytes // len(stack)
        tensors.append(Tensor(name, dtype, [*stack.shape[1:]], offset, size))
        offset += size + -size % _TENSOR_ALIGNMENT
    return tensors


def _older_names(config: dict[str, Any]) -> dict[str, Any]:
    """For keys that Transformers 5 has renamed, and mlx-lm has not."""
    older: dict[str, Any] = {}
    if count := next((config[name] for name in EXPERTS if config.get(name)), None):
        older |= dict.fromkeys(EXPERTS, count)
    if isinstance(rope := config.get("rope_parameters"), dict) and "rope_theta" in rope:
        older["rope_theta"] = rope["rope_theta"]
        if rope.get("rope_type", "default") != "default":
            older["rope_scaling"] = {"type": rope["rope_type"], **rope}
    return {name: value for name, value in older.items() if config.get(name) is None}


def _classes(config: dict[str, Any]) -> tuple[Any, Any]:
    """mlx-lm's own, but that they also take experts stacked as Transformers 5 may save them."""
    model_class, arguments = utils._get_classes(config)

    def build(args: Any) -> Any:
        model = model_class(args)
        own = getattr(model, "sanitize", lambda stored: stored)
        wanted = {name for name, _ in tree_flatten(model.parameters())}
        model.sanitize = lambda stored: _split(own(stored), wanted)
        return model

    return build, arguments


def _split(stored: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    if any(".block_sparse_moe." in name for name in wanted):
        renamed = {name: name.replace(".mlp.", ".block_sparse_moe.") for name in stored}
        stored = {name if name in wanted else renamed[name]: w for name, w in stored.items()}
    for name in [name for name in stored if name.endswith(".experts.gate_up_proj")]:
        at = name.removesuffix(".experts.gate_up_proj")
        if f"{at}.switch_mlp.up_proj.weight" in wanted:
            parts = [*mx.split(stored.pop(name), 2, axis=1), stored.pop(f"{at}.experts.down_proj")]
            for part, stack in zip(("gate", "up", "down"), parts, strict=True):
                stored[f"{at}.switch_mlp.{part}_proj.weight"] = stack
    return stored


def replace_module(model: Any, path: str, module: Any) -> None:
    model.update_modules(tree_unflatten([(path, module)]))
