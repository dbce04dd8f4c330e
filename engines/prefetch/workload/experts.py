"""The experts of a model: held in memory, or streamed through a cache."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import mlx.core as mx
import moetui_prefetch as prefetch

from engines.prefetch import blobs
from engines.prefetch.blobs import Index
from engines.prefetch.cache import RowCache
from engines.prefetch.settings import Settings
from engines.prefetch.workload.model import Model
from engines.prefetch.workload.sources import Weights

# The likeliest experts of a layer, best first, from a hidden state that comes before it.
Predictor = Callable[[int, mx.array], mx.array]


def by_gate(model: Model, layers: Sequence[int], width: int) -> Predictor:
    """Each token's best guess comes first, then each token's second, and so on."""
    # A ranking needs neither the norm's division nor the softmax, which leaves one product.
    gates = {layer: -model.gate_with_norm(layer) for layer in layers}
    mx.eval(gates)
    return lambda layer, hidden: mx.argsort(gates[layer] @ hidden.T, axis=0)[:width]


def unpack(row: mx.array, index: Index) -> Weights:
    """Views, which show whatever the row holds when they are used."""
    return {
        tensor.name: row[tensor.offset : tensor.offset + tensor.nbytes]
        .view(getattr(mx, tensor.dtype))
        .reshape(tensor.shape)
        for tensor in index.tensors
    }


class InMemory:
    """Reads the files whole, and without the extension."""

    def __init__(self, folder: Path, index: Index) -> None:
        self._layers = {}
        for layer in index.layers:
            content = mx.array(memoryview(blobs.layer_file(folder, layer).read_bytes()))
            self._layers[layer] = [unpack(row, index) for row in content.reshape(-1, index.stride)]

    def begin(self, gen: int, hidden: mx.array) -> None:
        pass

    def get(self, layer: int, needed: Sequence[int], hidden: mx.array) -> list[Weights]:
        return [self._layers[layer][expert] for expert in needed]


class Streamed:
    """With no predictor, every miss is read on demand."""

    def __init__(
        self, folder: Path, index: Index, settings: Settings, predictor: Predictor | None
    ) -> None:
        self._stride, self._predictor, self._gen = index.stride, predictor, 0
        self._paths = {layer: str(blobs.layer_file(folder, layer)) for layer in index.layers}
        self._first = index.layers[: settings.ahead]
        self._next = dict(zip(index.layers, index.layers[settings.ahead :], strict=False))
        self._cap = min(settings.cap, index.num_experts) if predictor else 0
        capacity, spare = min(settings.cache, index.count), self._cap * len(self._first)
        self._cache = RowCache(capacity, spare)
        self._memory = prefetch.staging_array(capacity + spare, index.stride)
        # A slice shares the memory, where an index would copy it.
        self._weights_in = cache(lambda row: unpack(self._memory[row : row + 1].flatten(), index))
        self._staged_in: dict[int, list[int]] = {}

    def begin(self, gen: int, hidden: mx.array) -> None:
        self._gen = gen
        for layer in self._first:
            self._stage(layer, hidden)

    def get(self, layer: int, needed: Sequence[int], hidden: mx.array) -> list[Weights]:
        missing, resident = self._cache.make_room(layer, needed), self._cache.resident(layer)
        # Fresh rows first, since reads that are called off may still be writing to the others.
        rows = self._cache.borrow(missing) + self._staged_in.pop(layer, [])
        path = self._paths[layer]
        _, *pairs = prefetch.prefetch_staging_fetch(
            self._memory, needed, layer, self._gen, path, self._stride, resident, rows=rows
        )
        arrived = dict(zip(pairs[::2], pairs[1::2], strict=True))
        # In the order of need and not of arrival, so that both modes evict the same experts.
        self._cache.settle(layer, rows, {e: arrived[e] for e in needed if e in arrived})
        # Only now, or the guesses would compete for the disk with what is needed at once.
        if layer in self._next:
            self._stage(self._next[layer], hidden)
        return [self._weights_in(resident[expert]) for expert in needed]

    def _stage(self, layer: int, hidden: mx.array) -> None:
        if self._predictor is None:
            return
        rows = self._staged_in[layer] = self._cache.borrow(self._cap)
        ticket = prefetch.prefetch_into_staging(
            self._memory,
            self._predictor(layer, hidden),
            layer,
            self._gen,
            self._paths[layer],
            self._stride,
            self._cache.resident(layer),
            self._cap,
            parallel=True,
            rows=rows,
        )
        mx.async_eval(ticket)  # ahead of the compute that is to hide the reads
