"""What a run of the workload is told. A profile's keys and the worker's flags are these fields."""

import math
from dataclasses import dataclass, replace

from engines.errors import UserError

SWEPT = ("width", "cap", "cache", "readers")
PAGE_CACHE = ("bypass", "drop", "keep")
PREDICTORS = ("gate", "perfect")
HEAD_SIZE = 64
VOCABULARY = 1024
_WIDER = 1.5  # than the experts that a token uses, is the usual prediction
_USUAL_SHARE = 1 / 6  # of the experts, in memory


@dataclass(frozen=True)
class Shape:
    """Of a generated model."""

    layers: int = 8
    experts: int = 32
    top_k: int = 2
    hidden: int = 256
    ffn: int = 1024

    @property
    def sizes(self) -> "Sizes":
        return Sizes(self.layers, self.experts, self.top_k, self.expert_bytes)

    @property
    def expert_bytes(self) -> int:
        return 3 * self.hidden * self.ffn * 2

    @property
    def bytes(self) -> int:
        return self.layers * self.experts * self.expert_bytes


@dataclass(frozen=True)
class Sizes:
    """Of a model's routed experts."""

    layers: int
    experts: int  # in each layer
    top_k: int
    expert_bytes: int | None = None  # known once the model is loaded

    @property
    def count(self) -> int:
        return self.layers * self.experts


@dataclass(frozen=True)
class Budget:
    """Settings with nothing left open. Memory holds `cache + cap * ahead` experts."""

    width: int
    cap: int
    cache: int
    ahead: int
    working: int  # of the cache, for the layer that is computing


@dataclass(frozen=True)
class Settings:
    width: int | None = None
    cap: int | None = None
    cache: int | None = None
    memory_gib: float | None = None
    readers: int = 4
    ahead: int = 1
    steps: int = 100
    batch: int = 1
    seed: int = 0
    page_cache: str = PAGE_CACHE[0]
    predictor: str = PREDICTORS[0]
    prompt: str = "Explain to a child why the sky is blue."

    def least_cache(self, sizes: Sizes) -> int:
        return min(sizes.experts, self.batch * sizes.top_k)

    def budget(self, sizes: Sizes) -> Budget:
        """Raises UserError if one layer's experts would not fit."""
        working, ahead = self.least_cache(sizes), min(self.ahead, sizes.layers)
        width = min(sizes.experts, self.width or math.ceil(sizes.top_k * _WIDER))
        cap = min(sizes.experts, width * self.batch if self.cap is None else self.cap)
        cache, needs = self.cache, f"the {working} experts that one layer may need"
        if cache is not None and cache < working:
            raise UserError(f"cache {cache} cannot hold {needs}")
        if self.memory_gib is not None and sizes.expert_bytes:
            rows = int(self.memory_gib * 2**30) // sizes.expert_bytes
            if rows < working:
                least = math.ceil(working * sizes.expert_bytes / 2**30 * 1e4) / 1e4
                raise UserError(
                    f"memory_gib {self.memory_gib:g} cannot hold {needs}: {least:g} can"
                )
            cap = min(cap, (rows - working) // ahead)
            cache = min(cache or rows, rows - cap * ahead)
        cache = cache or max(working, round(sizes.count * _USUAL_SHARE) - cap * ahead)
        return Budget(width, cap, min(cache, sizes.count + working), ahead, working)

    def budget_within(self, machine_bytes: int, sizes: Sizes) -> Budget:
        """Unless a size is given, the experts take at most half of the machine's memory."""
        budget, machine_gib = self.budget(sizes), machine_bytes / 2**30
        gib = (budget.cache + budget.cap * budget.ahead) * (sizes.expert_bytes or 0) / 2**30
        if self.memory_gib is None and self.cache is None and gib > machine_gib / 2:
            return replace(self, memory_gib=machine_gib / 2).budget(sizes)
        if gib > machine_gib:
            raise UserError(
                f"the experts in memory would take {gib:.1f} GiB, and this machine has"
                f" {machine_gib:.1f} GiB: lower memory_gib"
            )
        return budget
