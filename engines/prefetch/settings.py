"""What a run of the workload is told. A profile's keys and the worker's flags are these fields."""

from dataclasses import dataclass

SWEPT = ("width", "cap", "cache", "readers")
PAGE_CACHE = ("bypass", "drop", "keep")
PREDICTORS = ("gate", "perfect")
HEAD_SIZE = 64
VOCABULARY = 1024


@dataclass(frozen=True)
class Shape:
    """Of a generated model."""

    layers: int = 8
    experts: int = 32
    top_k: int = 2
    hidden: int = 256
    ffn: int = 1024

    @property
    def expert_bytes(self) -> int:
        return 3 * self.hidden * self.ffn * 2

    @property
    def bytes(self) -> int:
        return self.layers * self.experts * self.expert_bytes


@dataclass(frozen=True)
class Settings:
    width: int = 4
    cap: int = 3
    cache: int = 48
    readers: int = 4
    ahead: int = 1
    steps: int = 100
    batch: int = 1
    seed: int = 0
    page_cache: str = PAGE_CACHE[0]
    predictor: str = PREDICTORS[0]

    def least_cache(self, experts: int, top_k: int) -> int:
        return min(experts, self.batch * top_k)

    def problem(self, experts: int, top_k: int) -> str | None:
        if self.cache < (needed := self.least_cache(experts, top_k)):
            return f"cache {self.cache} cannot hold the {needed} experts that one layer may need"
        return None
