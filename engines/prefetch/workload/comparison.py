"""Runs the model on demand and with prefetching, a step of each in turn."""

import hashlib
import itertools
from pathlib import Path

import mlx.core as mx
import moetui_prefetch as prefetch

from engines.prefetch import architecture, blobs
from engines.prefetch.settings import Settings
from engines.prefetch.workload import sources
from engines.prefetch.workload.experts import InMemory, Predictor, Streamed, by_gate
from engines.prefetch.workload.model import Decoder, Experts, Model, Routes

WARM_UP = 4  # untimed steps, which fill the caches


class Comparison:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self.index = blobs.read_index(folder)
        weights = sources.load(folder / blobs.OTHER_WEIGHTS)
        self._model = Model(architecture.of(self.index.config), weights)
        self._gens = itertools.count()
        self._coming: Routes = {}
        self._future: list[Routes] = []
        prefetch.staging_configure(readers=settings.readers, page_cache=settings.page_cache)

        predictor = by_gate(self._model, self.index.layers, settings.width)
        if settings.predictor == "perfect":
            self._future, predictor = self._rehearse(), self._foresee
        self._decoders = {"demand": self._streamed(None), "prefetch": self._streamed(predictor)}
        self._digests = {mode: hashlib.sha256() for mode in self._decoders}
        for step in range(WARM_UP):
            self._coming = self._future[step] if self._future else {}
            for decoder in self._decoders.values():
                decoder.step(next(self._gens))

    @property
    def digests(self) -> dict[str, str]:
        """Of each mode's logits in all timed steps."""
        return {mode: digest.hexdigest() for mode, digest in self._digests.items()}

    def step(self, number: int, trace: prefetch.Trace) -> None:
        """Whichever mode goes second may find the disk's own cache warm, so they take turns."""
        self._coming = self._future[WARM_UP + number] if self._future else {}
        for mode in sorted(self._decoders, reverse=number % 2 == 1):
            with trace.step(gen := next(self._gens), mode):
                logits = self._decoders[mode].step(gen, trace.computed)
            self._digests[mode].update(memoryview(logits))

    def digest_in_memory(self) -> str:
        decoder, digest = self._decoder(InMemory(self._folder, self.index)), hashlib.sha256()
        for step in range(WARM_UP + self._settings.steps):
            logits = decoder.step(0)
            if step >= WARM_UP:
                digest.update(memoryview(logits))
        return digest.hexdigest()

    def _streamed(self, predictor: Predictor | None) -> Decoder:
        return self._decoder(Streamed(self._folder, self.index, self._settings, predictor))

    def _decoder(self, experts: Experts) -> Decoder:
        return Decoder(self._model, experts, self._settings.batch, self._settings.seed)

    def _rehearse(self) -> list[Routes]:
        decoder, routes = self._streamed(None), []
        for _ in range(WARM_UP + self._settings.steps):
            decoder.step(next(self._gens))
            routes.append(decoder.routes)
        return routes

    def _foresee(self, layer: int, _hidden: mx.array) -> mx.array:
        return mx.array(self._coming[layer])
