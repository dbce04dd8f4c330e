"""What a vLLM profile holds."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from engines.errors import UserError
from engines.jobs.sweep import Resume
from engines.jobs.words import Expand, Options, Word, option_words
from engines.vllm import commands, models
from engines.vllm.models import Model
from profiles.kinds.launching import with_home
from profiles.schema import AnyCase, Count, OneWord, OptionTable, Spec, Table, Text, chosen
from profiles.values import as_text


def _read_by(read: Callable[[str], Any], *, may_expand: bool = False) -> PlainValidator:
    def validate(value: Any) -> Any:
        if isinstance(value, Expand) and may_expand:
            return value
        if isinstance(value, Expand | bool | dict):
            raise ValueError("must be written out, as text or numbers")
        return read(as_text(value))

    return PlainValidator(validate)


_Counts = Annotated[tuple[int, ...], _read_by(models.read_counts)]


class ModelTable(Table):
    name: Annotated[str | None, _read_by(models.read_name)] = None
    path: Annotated[Word, _read_by(models.read_path, may_expand=True)]
    tp: Annotated[int, _read_by(models.read_count)] = 1
    batches: _Counts = ()
    prompts: _Counts = ()
    completions: _Counts = ()
    dtype: Annotated[str | None, _read_by(models.read_dtype)] = None
    max_model_len: Annotated[int | None, _read_by(models.read_length)] = None
    gpu_memory_utilization: Annotated[str | None, _read_by(models.read_share)] = None
    flags: list[OneWord] = []


class SweepTable(Table):
    results: OneWord = "results"
    lengths: Annotated[Literal["crossed", "paired"], AnyCase] = "crossed"
    resume: Annotated[Resume, AnyCase] = "stopped"
    script: OneWord | None = None
    takes_lists: bool = False


class ServeTable(Table):
    model: Text | None = None
    host: OneWord = "127.0.0.1"
    port: Count = Field(default=8000, ge=1, le=65535)


class VllmSpec(Spec):
    mode: Annotated[Literal["sweep", "serve"], AnyCase] = "sweep"
    model: dict[str, ModelTable] = Field(default={}, max_length=models.MAX_MODELS)
    sweep: SweepTable = Field(default_factory=SweepTable)
    serve: ServeTable = Field(default_factory=ServeTable)
    vllm: OptionTable = {}
    extra_args: list[OneWord] = []
    gpu_gib: Annotated[float | None, BeforeValidator(str)] = Field(default=None, gt=0, le=1e6)

    @property
    def is_paired(self) -> bool:
        return self.sweep.lengths == "paired"

    @property
    def flags(self) -> Options:
        """A profile's keys have underscores, where vLLM's help has dashes."""
        return {n.replace("_", "-").lstrip("-"): words for n, words in chosen(self.vllm).items()}

    @cached_property
    def models(self) -> dict[str, Model]:
        """By dotted key."""
        return {f"model.{key}": self._model(table) for key, table in self.model.items()}

    @cached_property
    def active(self) -> dict[str, Model]:
        """Those that the job will load. Raises UserError if the one to serve is not there."""
        wanted = (self.serve.model or "").strip().lower()
        if self.mode == "sweep" or not self.models:
            return self.models
        for key, model in self.models.items():
            if wanted in ("", model.name.lower(), key.removeprefix("model.")):
                return {key: model}
        names = ", ".join(model.name for model in self.models.values())
        raise UserError(f"serve.model is {self.serve.model!r}, but the models are {names}")

    def options_of(self, model: Model) -> Options:
        """All that vLLM is told about it."""
        return commands.split_flags(commands.model_words(model, self.flags, (*self.extra_args,)))[0]

    def count_of(self, model: Model, flag: str) -> int:
        return _count(self.options_of(model), flag)

    def devices_of(self, model: Model) -> int:
        options = self.options_of(model)
        tp, pp, dp = (
            _count(options, f"{way}-parallel-size") for way in ("tensor", "pipeline", "data")
        )
        return tp * pp * dp

    def _model(self, table: ModelTable) -> Model:
        own: dict[str, Any] = dict(table)
        own |= {"path": with_home(table.path), "flags": tuple(table.flags)}
        own["name"] = table.name or models.name_for(as_text(table.path))
        if "tp" not in table.model_fields_set:
            shared = commands.split_flags([*option_words(self.flags), *self.extra_args])[0]
            own["tp"] = _count(shared, "tensor-parallel-size")
        return Model(**own)


def _count(options: Options, flag: str) -> int:
    """1 if it is not given, or only the job can tell."""
    try:
        return models.read_count(as_text([*options.get(flag, ())]))
    except ValueError:
        return 1
