"""Stands in for mlx-lm's switch layers, computing with experts that lie in rows of one array."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import mlx.core as mx
import moetui_prefetch as prefetch
from mlx import nn

from engines.prefetch.workload.loading import Block

if TYPE_CHECKING:
    from engines.prefetch.workload.streaming import Streamer

_VIEWS_KEPT = 256  # of rows, for each layer


class StreamedExperts(nn.Module):  # type: ignore[misc]
    """Called as a SwitchGLU or SwitchMLP is. It has no parameters."""

    def __init__(self, block: Block, streamer: "Streamer", *, as_float32: bool) -> None:
        super().__init__()
        self.layer, self.streamer = block.layer, streamer
        self.expert_in = lru_cache(_VIEWS_KEPT)(
            partial(_expert, block, streamer.memory, as_float32)
        )

    def __call__(self, x: mx.array, indices: mx.array) -> mx.array:
        hidden, chosen = x.reshape(-1, x.shape[-1]), indices.reshape(-1, indices.shape[-1])
        mx.eval(hidden, chosen)
        tokens, top_k = chosen.tolist(), chosen.shape[1]
        choices = defaultdict[int, list[int]](list)  # by expert, as places in the flat `chosen`
        for place, expert in enumerate(expert for own in tokens for expert in own):
            choices[expert].append(place)

        def compute(expert: int, row: int) -> mx.array:
            own = [place // top_k for place in choices[expert]]
            apply = self.expert_in(row, self.streamer.layout.starts.get((self.layer, expert)))
            return apply(hidden if len(own) == len(tokens) else hidden[mx.array(own)])

        outputs = self.streamer.run(self.layer, tokens, hidden, compute)
        places = mx.array([place for expert in outputs for place in choices[expert]])
        stacked = mx.concatenate([*outputs.values()])[mx.argsort(places)]
        return self.streamer.computed(self.layer, stacked).reshape(*indices.shape, -1)


def _expert(
    block: Block, memory: mx.array, as_float32: bool, row: int, starts: tuple[int, ...] | None
) -> Callable[..., mx.array]:
    """On views, which show whatever the row holds when they are used."""
    content = memory[row : row + 1].flatten()  # a slice shares the memory, where an index copies
    views = defaultdict[str, dict[str, mx.array]](dict)
    for tensor, start in zip(
        block.tensors, starts or [t.offset for t in block.tensors], strict=True
    ):
        projection, _, part = tensor.name.partition(".")
        own = content[start : start + tensor.nbytes]
        views[projection][part] = own.view(getattr(mx, tensor.dtype)).reshape(1, *tensor.shape)
    switch = block.switch
    linears = {name: partial(_linear, switch[name], own, as_float32) for name, own in views.items()}
    if "fc1" in linears:
        return lambda x: linears["fc2"](switch.activation(linears["fc1"](x)))
    gate, up, down = (linears[f"{name}_proj"] for name in ("gate", "up", "down"))
    return lambda x: down(switch.activation(up(x), gate(x)))


def _linear(original: Any, views: dict[str, mx.array], as_float32: bool, x: mx.array) -> mx.array:
    """mlx-lm's own layer with one expert, so that every mode of quantisation works as it does."""
    if as_float32 and views["weight"].dtype == mx.bfloat16:
        product = prefetch.widened_matmul(x.astype(mx.float32), views["weight"].squeeze(0))
        return product + views["bias"] if "bias" in views else product
    layer = copy.copy(original)
    for part, view in views.items():
        is_widened = as_float32 and mx.issubdtype(view.dtype, mx.floating)
        layer[part] = view.astype(mx.float32) if is_widened else view
    return layer(x[None], mx.array([0]))[0]
