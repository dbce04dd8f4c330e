"""What a prefetch profile holds."""

import itertools
import math
from dataclasses import fields
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from engines.errors import UserError
from engines.jobs.sweep import MAX_STEPS, Resume
from engines.prefetch.settings import HEAD_SIZE, SWEPT, Settings, Shape
from profiles.core.keys import COMMON, RESUME, launch
from profiles.core.schema import AnyCase, Count, Listed, OneWord, Spec, Table, Text
from profiles.core.settings import fields_of, setting


def _distinct(counts: list[int]) -> list[int]:
    if not counts:
        raise ValueError("needs at least one number")
    return [*dict.fromkeys(counts)]


_Value = TypeVar("_Value")
_Swept = Annotated[list[_Value], Listed, AfterValidator(_distinct)]
_Positive = Annotated[Count, Field(ge=1, le=1_000_000)]
_NotNegative = Annotated[Count, Field(ge=0, le=1_000_000)]
_Readers = Annotated[Count, Field(ge=1, le=256)]
_LONGEST_PROMPT = 30_000  # characters: Linux takes 128 KiB in one argument
_TUNING = {"group": "Tuning"}


def _swept(help: str, default: int | None) -> Any:
    help += " A list, as in 2,4,8, is swept."
    return setting(help, default, shown={"entry": "counts", **_TUNING}, validate_default=True)


class PrefetchTable(Table):
    model: OneWord | None = setting("Model folder or Hugging Face name; if unset, generated.", None)
    prompt: Annotated[Text, Field(min_length=1, max_length=_LONGEST_PROMPT)] = setting(
        "What the model answers or continues.", Settings.prompt
    )
    steps: Count = setting(
        "Most tokens to generate. 0 only copies the experts to blobs.",
        Settings.steps,
        ge=0,
        le=1_000_000,
    )
    memory_gib: Annotated[float, BeforeValidator(str), Field(gt=0, le=1e6)] | None = setting(
        "GiB for the experts in memory; if unset, enough for a sixth of them.", None
    )
    width: _Swept[_Positive] | None = _swept(
        "Experts predicted for each token; if unset, 1.5 x top-k.", None
    )
    cap: _Swept[_NotNegative] | None = _swept(
        "Most experts read ahead for a layer; if unset, all that are predicted.", None
    )
    cache: _Swept[_Positive] | None = _swept(
        "Experts kept, of all layers; if unset, what memory_gib leaves.", None
    )
    readers: _Swept[_Readers] = _swept("Threads that read experts.", Settings.readers)
    ahead: _Positive = setting(
        "How many layers ahead the experts are predicted.", Settings.ahead, shown=_TUNING
    )
    predictor: Annotated[Literal["gate", "perfect"], AnyCase] = setting(
        "gate asks the later layer's router; perfect knows the routes, to show the limit.",
        "gate",
        shown=_TUNING,
    )
    page_cache: Annotated[Literal["bypass", "drop", "keep"], AnyCase] = setting(
        "bypass and drop measure the disk; keep lets the system cache the files.",
        "bypass",
        shown=_TUNING,
    )
    blobs: OneWord | None = setting(
        "Folder for a copy of the experts, such as on a faster disk.", None, shown=_TUNING
    )
    batch: Count = setting(
        "Sequences decoded together.", Settings.batch, ge=1, le=4096, shown=_TUNING
    )
    seed: Count = setting(
        "Decides sampled tokens and generated weights.",
        Settings.seed,
        ge=0,
        lt=2**32,
        shown=_TUNING,
    )


class GenerateTable(Table):
    layers: Count = setting("Layers, each with attention and experts.", Shape.layers, ge=1, le=256)
    experts: Count = setting("Experts in each layer.", Shape.experts, ge=1, le=4096)
    top_k: Count = setting("Experts that each token uses in a layer.", Shape.top_k, ge=1, le=4096)
    hidden: Count = setting(
        "Width of the hidden state, a multiple of 64.",
        Shape.hidden,
        ge=HEAD_SIZE,
        le=8192,
        multiple_of=HEAD_SIZE,
    )
    ffn: Count = setting("Inner width of an expert.", Shape.ffn, ge=1, le=32768)


class SweepTable(Table):
    results: OneWord = setting(
        "Folder for a sweep's logs and traces. If it holds others, run-2 in it, and so on.",
        "results",
    )
    resume: Annotated[Resume, AnyCase] = "stopped"


class PrefetchSpec(Spec):
    script: OneWord = setting("An MLX script that opens a Trace, to run instead.", "")
    extra_args: list[OneWord] = setting("Words for that script.", [])
    prefetch: PrefetchTable = Field(default_factory=PrefetchTable)
    generate: GenerateTable = Field(default_factory=GenerateTable)
    sweep: SweepTable = Field(default_factory=SweepTable)

    @property
    def shape(self) -> Shape:
        return Shape(**dict(self.generate))

    @property
    def swept(self) -> list[str]:
        return [name for name in SWEPT if len(getattr(self.prefetch, name) or ()) > 1]

    @property
    def points(self) -> list[Settings]:
        """Each value of a list with each of the others. Raises UserError if they are too many."""
        given = {field.name: getattr(self.prefetch, field.name) for field in fields(Settings)}
        lists = [given[name] or [None] for name in SWEPT]
        if (count := math.prod(map(len, lists))) > MAX_STEPS:
            raise UserError(f"the sweep has {count:,} points, and the limit is {MAX_STEPS:,}")
        chosen = (dict(zip(SWEPT, values, strict=True)) for values in itertools.product(*lists))
        return [Settings(**given | values) for values in chosen]


FIELDS = [
    *fields_of(PrefetchTable, "prefetch", "Prefetch"),
    *fields_of(GenerateTable, "generate", "Generated model"),
    *fields_of(SweepTable, "sweep", "Sweep"),
    RESUME,
    *fields_of(PrefetchSpec, "", "Your own script"),
    launch("python", "word", "Interpreter that has moetui_prefetch; if unset, moetui's own."),
    *COMMON,
]
