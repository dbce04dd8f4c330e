"""Gets each layer's experts into memory: from the cache, read ahead, or read on demand."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mlx.core as mx
import moetui_prefetch as prefetch

from engines.prefetch import blobs
from engines.prefetch.cache import RowCache
from engines.prefetch.settings import Settings
from engines.prefetch.workload import extents, loading, packing, prediction
from engines.prefetch.workload.experts import StreamedExperts
from engines.prefetch.workload.loading import Loaded

Routes = dict[int, list[int]]  # the experts that each layer needed


class Streamer:
    """Takes over the experts of a model, and reads the rest of it into memory."""

    def __init__(self, loaded: Loaded, settings: Settings, store: Path, *, copy: bool) -> None:
        """Blobs are written to `store` if `copy` is set or the checkpoint's files will not do."""
        if copy or blobs.are_in(loaded.folder):
            self.layout = extents.Layout(loaded.stride, {}, {})
        else:
            self.layout = extents.layout(loaded, settings.page_cache)
        sizes = replace(loaded.sizes, expert_bytes=self.layout.stride)
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.budget = budget = settings.budget_within(machine, sizes)
        self.gen, self.reads_ahead = 0, True
        self.trace: prefetch.Trace | None = None
        self.routes: Routes = {}
        self.foreseen: Routes | None = None  # in place of a prediction
        self._stride, self._most_tokens = self.layout.stride, settings.batch
        layers = [block.layer for block in loaded.blocks]
        self._first = layers[: budget.ahead]
        self._next = dict(zip(layers, layers[budget.ahead :], strict=False))
        self._staged: dict[int, list[int]] = {}
        self._unsettled: tuple[int, dict[int, int], list[mx.array]] | None = None

        places = self.layout.extents
        self.blobs = None if places else packing.packed(loaded.folder, store)
        mx.clear_cache()
        spare = budget.working + budget.cap * budget.ahead
        self.cache = RowCache(layers, budget.cache - budget.working, spare)
        self.memory = prefetch.staging_array(budget.cache - budget.working + spare, self._stride)
        as_float32 = loaded.needs_float32
        for block in loaded.blocks:
            streamed = StreamedExperts(block, self, as_float32=as_float32)
            loading.replace_module(loaded.model, block.path, streamed)
        loading.read(loaded.model, as_float32=as_float32)
        self.scorers = {b.layer: found for b in loaded.blocks if (found := prediction.scorer(b))}
        _tell_of_calls(loaded, self._begin)

        # Last, as opening them is what empties the page cache of all that was read above.
        prefetch.staging_configure(readers=settings.readers, page_cache=settings.page_cache)
        self._files: Mapping[int, Any]
        if places:
            self._files = {layer: prefetch.Scattered(own) for layer, own in places.items()}
            self.page_cache = prefetch.staging_page_cache(places[layers[0]][0][0][0])
        else:
            self._files = {n: blobs.layer_file(self.blobs or store, n) for n in layers}
            self.page_cache = prefetch.staging_page_cache(self._files[layers[0]])

    def run(
        self,
        layer: int,
        tokens: Sequence[Sequence[int]],
        hidden: mx.array,
        compute: Callable[[int, int], mx.array],
    ) -> dict[int, mx.array]:
        """`compute(expert, row)` for each expert that a token has chosen."""
        self.settle()
        self.cache.count(layer, tokens)
        needed = self.routes[layer] = [*dict.fromkeys(e for chosen in tokens for e in chosen)]
        resident, room = self.cache.resident(layer), self.budget.working
        present = [expert for expert in needed if expert in resident]
        missing = [expert for expert in needed if expert not in resident]
        # A prompt needs more than fit at once, and is computed in turns.
        turns = [missing[start : start + room] for start in range(0, len(missing), room)] or [[]]
        outputs: dict[int, mx.array] = {}
        for experts in [present + turns[0], *turns[1:]]:
            self.settle()
            arrived = self._fetch(layer, experts)
            # Only now, or the guesses would compete for the disk with what is needed at once.
            if layer in self._next and not turns[1:]:
                self._stage(self._next[layer], hidden)
            own = {e: compute(e, arrived[e] if e in arrived else resident[e]) for e in experts}
            self._unsettled = layer, arrived, [*own.values()]
            outputs |= own
        return outputs

    def computed(self, layer: int, output: mx.array) -> mx.array:
        output = self.trace.computed(layer, output) if self.trace else output
        mx.async_eval(output)  # while Python puts the next layer's graph together
        return output

    def settle(self) -> None:
        """MLX is lazy, so a row may be reused only once what reads it has been evaluated."""
        if self._unsettled:
            layer, arrived, outputs = self._unsettled
            mx.eval(outputs)
            self._unsettled = None
            self.cache.settle(layer, arrived)

    def _begin(self, hidden: mx.array) -> None:
        for layer in self._first:
            self._stage(layer, hidden.reshape(-1, hidden.shape[-1]))

    def _fetch(self, layer: int, experts: list[int]) -> dict[int, int]:
        resident, arrived = self.cache.resident(layer), dict[int, int]()
        # Fresh rows first, since reads that are called off may still be writing to the others.
        rows = self.cache.borrow(sum(expert not in resident for expert in experts))
        rows += self._staged.pop(layer, [])
        try:
            place = layer, self.gen, self._files[layer], self._stride, resident
            _, *pairs = prefetch.prefetch_staging_fetch(self.memory, experts, *place, rows=rows)
            arrived = dict(zip(pairs[::2], pairs[1::2], strict=True))
        finally:
            self.cache.give_back({*rows} - {*arrived.values()})
        return arrived

    def _stage(self, layer: int, hidden: mx.array) -> None:
        cap, is_a_prompt = self.budget.cap, len(hidden) > self._most_tokens
        if not (self.reads_ahead and cap) or is_a_prompt:
            return
        if self.foreseen is not None:
            guesses = mx.array(self.foreseen[layer])
        elif layer in self.scorers:
            guesses = prediction.ranked(self.scorers[layer](hidden), self.budget.width)
        else:
            return
        if len(self._staged) >= self.budget.ahead:  # left by a pass that was interrupted
            return
        rows = self._staged[layer] = self._staged.get(layer) or self.cache.borrow(cap)
        place = layer, self.gen, self._files[layer], self._stride, self.cache.resident(layer)
        ticket = prefetch.prefetch_into_staging(self.memory, guesses, *place, cap, True, rows=rows)
        mx.async_eval(ticket)  # ahead of the compute that is to hide the reads


def _tell_of_calls(loaded: Loaded, begin: Callable[[mx.array], None]) -> None:
    """No experts come before the first, so their guess is made of their own layer's input."""
    modules, path = dict(loaded.model.named_modules()), loaded.blocks[0].path
    if not (found := loading.LAYER.search(path)):
        return
    layer = modules[path[: found.end() - 1]]
    norm = layer.get("post_attention_layernorm") or (lambda hidden: hidden)
    original = partial(type(layer).__call__, layer)

    def call(_: Any, hidden: mx.array, *args: Any, **kwargs: Any) -> Any:
        begin(norm(hidden))
        return original(hidden, *args, **kwargs)

    layer.__class__ = type(type(layer).__name__, (type(layer),), {"__call__": call})
