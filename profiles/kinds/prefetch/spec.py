"""What a prefetch profile holds."""

import itertools
import math
from dataclasses import fields
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field

from engines.errors import UserError
from engines.jobs.sweep import MAX_STEPS, Resume
from engines.prefetch.settings import HEAD_SIZE, SWEPT, Settings, Shape
from profiles.schema import AnyCase, Count, Listed, OneWord, Spec, Table


def _distinct(counts: list[int]) -> list[int]:
    if not counts:
        raise ValueError("needs at least one number")
    return [*dict.fromkeys(counts)]


_Value = TypeVar("_Value")
_Swept = Annotated[list[_Value], Listed, AfterValidator(_distinct)]
_Positive = Annotated[Count, Field(ge=1, le=1_000_000)]
_NotNegative = Annotated[Count, Field(ge=0, le=1_000_000)]
_Readers = Annotated[Count, Field(ge=1, le=256)]


class PrefetchTable(Table):
    width: _Swept[_Positive] = Field(default=Settings.width, validate_default=True)
    cap: _Swept[_NotNegative] = Field(default=Settings.cap, validate_default=True)
    cache: _Swept[_Positive] = Field(default=Settings.cache, validate_default=True)
    readers: _Swept[_Readers] = Field(default=Settings.readers, validate_default=True)
    ahead: _Positive = Settings.ahead
    predictor: Annotated[Literal["gate", "perfect"], AnyCase] = "gate"
    page_cache: Annotated[Literal["bypass", "drop", "keep"], AnyCase] = "bypass"
    model: OneWord | None = None
    blobs: OneWord | None = None
    steps: Count = Field(default=Settings.steps, ge=0, le=1_000_000)
    batch: Count = Field(default=Settings.batch, ge=1, le=4096)
    seed: Count = Field(default=Settings.seed, ge=0, lt=2**32)


class GenerateTable(Table):
    layers: Count = Field(default=Shape.layers, ge=1, le=256)
    experts: Count = Field(default=Shape.experts, ge=1, le=4096)
    top_k: Count = Field(default=Shape.top_k, ge=1, le=4096)
    hidden: Count = Field(default=Shape.hidden, ge=HEAD_SIZE, le=8192, multiple_of=HEAD_SIZE)
    ffn: Count = Field(default=Shape.ffn, ge=1, le=32768)


class SweepTable(Table):
    results: OneWord = "results"
    resume: Annotated[Resume, AnyCase] = "stopped"


class PrefetchSpec(Spec):
    script: OneWord = ""
    extra_args: list[OneWord] = []
    prefetch: PrefetchTable = Field(default_factory=PrefetchTable)
    generate: GenerateTable = Field(default_factory=GenerateTable)
    sweep: SweepTable = Field(default_factory=SweepTable)

    @property
    def shape(self) -> Shape:
        return Shape(**dict(self.generate))

    @property
    def swept(self) -> list[str]:
        return [name for name in SWEPT if len(getattr(self.prefetch, name)) > 1]

    @property
    def points(self) -> list[Settings]:
        """Each value of a list with each of the others. Raises UserError if they are too many."""
        given = {field.name: getattr(self.prefetch, field.name) for field in fields(Settings)}
        lists = [given[name] for name in SWEPT]
        if (count := math.prod(map(len, lists))) > MAX_STEPS:
            raise UserError(f"the sweep has {count:,} points, and the limit is {MAX_STEPS:,}")
        chosen = (dict(zip(SWEPT, values, strict=True)) for values in itertools.product(*lists))
        return [Settings(**given | values) for values in chosen]
