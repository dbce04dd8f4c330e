"""Has mlx-lm build a model without reading its weights, and finds the experts in it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm import utils
from mlx_lm.models.switch_layers import SwitchGLU, SwitchLinear, SwitchMLP

from engines import weights
from engines.errors import UserError
from engines.prefetch import architecture, blobs
from engines.prefetch.blobs import PAGE, Tensor
from engines.prefetch.settings import Sizes
from engines.prefetch.workload import renaming
from engines.prefetch.workload.renaming import Weights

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
    """Of a checkpoint, or of the blobs that were made of one."""
    index = blobs.read_index(folder) if blobs.are_in(folder) else None
    config = index.config if index else weights.read_object(folder / weights.CONFIG)
    architecture.require_readable(config)
    try:
        model, config = _of_blobs(folder, index) if index else _of_checkpoint(folder, config)
    except UserError:
        raise
    except Exception as error:  # each of mlx-lm's families fails in its own way
        why = " ".join(str(error).split())[:300]
        why = f"it has no {why}" if isinstance(error, KeyError) else why
        kind = config.get("model_type")
        raise UserError(f"mlx-lm cannot load {folder}, of type {kind}: {why}") from error
    modules, paths = dict(model.named_modules()), [*_switches(model)]
    if not paths:
        raise UserError(f"{folder} has no experts to stream: choose a mixture-of-experts model")
    numbers = [int(found[1]) if (found := LAYER.search(path)) else 0 for path in paths]
    layers = numbers if len({*numbers}) == len(paths) else range(len(paths))
    blocks = [
        Block(layer, path, modules[path.rpartition(".")[0]], modules[path], _row(modules[path]))
        for layer, path in zip(layers, paths, strict=True)
    ]
    loaded = Loaded(folder, model, config, blocks)
    if index and any(block.tensors != index.tensors_of(block.layer) for block in blocks):
        raise UserError(f"the blobs in {folder} do not fit their model: make them again")
    return loaded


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


def _of_checkpoint(folder: Path, config: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    weights.tensors(weights.shards(folder))  # MLX would find a file cut short only as it reads

    def adapt(model: Any, stored: Weights) -> Weights:
        stored = renaming.turned(stored, config.get("model_type"))
        own = type(model).sanitize(model, stored) if hasattr(type(model), "sanitize") else stored
        return renaming.fitted(own, dict(tree_flatten(model.parameters())))

    return _built(folder, config, adapt)


def _of_blobs(folder: Path, index: blobs.Index) -> tuple[Any, dict[str, Any]]:
    """Zeros that are never computed stand for the experts, to give mlx-lm their shapes."""
    weights.tensors([others := folder.absolute() / blobs.OTHER_WEIGHTS])

    def adapt(model: Any, stored: Weights) -> Weights:
        stored = renaming.fitted(stored, wanted := dict(tree_flatten(model.parameters())))
        if not any(name.startswith("lm_head.") for name in wanted):  # as it is tied
            stored = {name: w for name, w in stored.items() if not name.startswith("lm_head.")}
        for layer, path in zip(index.layers, _switches(model), strict=True):
            for tensor in index.tensors_of(layer):
                shape, dtype = (index.num_experts, *tensor.shape), getattr(mx, tensor.dtype)
                stored[f"{path}.{tensor.name}"] = mx.zeros(shape, dtype)
        return stored

    config = {"num_key_value_heads": index.config.get("num_attention_heads")} | index.config
    with TemporaryDirectory() as checkpoint:  # which is all that mlx-lm loads
        Path(checkpoint, weights.CONFIG).write_text(json.dumps(config))
        Path(checkpoint, "model.safetensors").symlink_to(others)
        return _built(Path(checkpoint), config, adapt)


def _built(
    folder: Path, config: dict[str, Any], adapt: Callable[[Any, Weights], Weights]
) -> tuple[Any, dict[str, Any]]:
    """`adapt` takes the place of the model's own `sanitize`."""

    def classes(config: dict[str, Any]) -> tuple[Any, Any]:
        model_class, arguments = utils._get_classes(config)

        def build(args: Any) -> Any:
            model = model_class(args)
            model.sanitize = partial(adapt, model)
            return model

        return build, arguments

    older = renaming.older_keys(config)
    model, config = utils.load_model(
        folder, lazy=True, model_config=older, get_model_classes=classes
    )
    del model.sanitize  # a cycle, which would keep the weights in memory
    return model, config


def _switches(model: Any) -> dict[str, Any]:
    """By path, in the order of the layers."""
    found = [(path, m) for path, m in model.named_modules() if isinstance(m, SwitchGLU | SwitchMLP)]
    return dict(sorted(found, key=lambda item: [int(n) for n in re.findall(r"\d+", item[0])]))


def replace_module(model: Any, path: str, module: Any) -> None:
    model.update_modules(tree_unflatten([(path, module)]))
