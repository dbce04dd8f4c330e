"""What a prefetch profile holds."""

import itertools
import math
from dataclasses import fields
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from engines.errors import UserError
from engines.jobs.sweep import MAX_STEPS, Resume
from engines.prefetch.settings import HEAD_SIZE, SWEPT, Settings, Shape
from profiles.schema import AnyCase, Count, OneWord, Spec, Table


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, list) else [value]


def _distinct(counts: list[int]) -> list[int]:
    if not counts:
        raise ValueError("needs at least one number")
    return [*dict.fromkeys(counts)]


_Swept = BeforeValidator(_listed), AfterValidator(_distinct)
_Positive = Annotated[Count, Field(ge=1, le=1_000_000)]


class PrefetchTable(Table):
    width: Annotated[list[_Positive], *_Swept] = [Settings.width]
    cap: Annotated[list[Annotated[Count, Field(ge=0, le=1_000_000)]], *_Swept] = [Settings.cap]
    cache: Annotated[list[_Positive], *_Swept] = [Settings.cache]
    readers: Annotated[list[Annotated[Count, Field(ge=1, le=256)]], *_Swept] = [Settings.readers]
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
