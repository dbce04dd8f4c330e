"""What a vLLM profile holds."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from engines.errors import UserError
from engines.jobs.sweep import Resume
from engines.jobs.words import Expand, Options, Word, option_words
from engines.serving.traffic import ROUNDS
from engines.vllm import commands, models, release
from engines.vllm.models import Model
from engines.vllm.release import Version
from profiles.core.keys import COMMON, RESUME, launch
from profiles.core.launching import with_home
from profiles.core.schema import AnyCase, Count, OneWord, OptionTable, Spec, Table, Text, chosen
from profiles.core.settings import fields_of, setting
from profiles.core.simulator_keys import SETTINGS
from profiles.core.simulator_settings import Figures
from profiles.document.values import as_text

_TP = models.FLAG_OF["tp"]
_USERS, _LENGTHS = (1, 4, 16, 64), (1024, 128)  # of a load test whose model gives none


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
    name: Annotated[str | None, _read_by(models.read_name)] = setting(
        "Names its result folder; if unset, the end of its path does.", None
    )
    path: Annotated[Word, _read_by(models.read_path, may_expand=True)] = setting(
        "Folder of the model, or its name on Hugging Face."
    )
    tp: Annotated[int, _read_by(models.read_count)] = setting(
        "Tensor-parallel size: GPUs that share the model.", 1
    )
    batches: _Counts = setting("Numbers of requests at once, as in 1,8,32.", ())
    prompts: _Counts = setting("Prompt lengths in tokens, as in 128,1024.", ())
    completions: _Counts = setting("Completion lengths in tokens, as in 128,1024.", ())
    dtype: Annotated[str | None, _read_by(models.read_dtype)] = setting(
        "Type of the weights and activations.", None, shown={"choices": tuple(models.DTYPES)}
    )
    max_model_len: Annotated[int | None, _read_by(models.read_length)] = setting(
        "Longest prompt plus completion; if unset, the model's.", None, shown={"entry": "any"}
    )
    gpu_memory_utilization: Annotated[str | None, _read_by(models.read_share)] = setting(
        "Share of each GPU's memory that vLLM takes.", None, shown={"entry": "real"}
    )
    flags: list[OneWord] = setting("More words for vLLM, for this model alone.", [])


class SweepTable(Table):
    results: OneWord = setting(
        "Folder for the results. If it holds others, the sweep goes to run-2 in it, and so on.",
        "results",
    )
    lengths: Annotated[Literal["crossed", "paired"], AnyCase] = setting(
        "Each prompt length with each completion length, or the first with the first.", "crossed"
    )
    resume: Annotated[Resume, AnyCase] = "stopped"
    script: OneWord | None = setting(
        "A benchmark_throughput.py to run in place of vllm bench.", None
    )
    takes_lists: bool = setting("The script takes all of a model's points at once.", False)


class ServeTable(Table):
    model: Text | None = setting("Name or number of the model to serve; if unset, the first.", None)
    host: OneWord = setting("Address to listen on. 0.0.0.0 lets in other hosts.", "127.0.0.1")
    port: Count = setting("Port to listen on.", 8000, ge=1, le=65535)


_Limit = Annotated[float | None, BeforeValidator(str)]


class LoadTable(Table):
    ttft_ms: _Limit = setting("Longest acceptable time to first token.", None, gt=0, le=1e9)
    tpot_ms: _Limit = setting(
        "Longest acceptable time for each token after it.", None, gt=0, le=1e9
    )
    statistic: Annotated[Literal["mean", "p50", "p90", "p99"], AnyCase] = setting(
        "Which measured latency has to be within the limits.", "p90"
    )
    rounds: Count = setting("Requests that each user sends in a row.", ROUNDS, ge=1, le=10_000)
    startup_s: Count = setting("Longest wait for the server to be ready.", 3600, ge=1, le=10**6)
    flags: list[OneWord] = setting("More words for vllm bench serve.", [])


class SimulatorTable(Figures):
    gpu: Text | None = None
    calibration: Text | None = None


def _version(text: str) -> Version:
    if not (version := release.version_of(text)):
        raise ValueError(f'must be a release in quotes, such as "0.19", not {text!r:.40}')
    return version


def _quoted(value: object) -> object:
    """TOML reads 0.20 as 0.2, and no release that moetui knows is below 0.8."""
    if isinstance(value, float) and 0 < value < 0.8:
        return f"{value:.2f}"
    return value


class VllmSpec(Spec):
    mode: Annotated[Literal["sweep", "serve", "load"], AnyCase] = setting(
        "A sweep of offline benchmarks, a server, or a server's load test.",
        "sweep",
        shown={"group": "Profile"},
    )
    vllm_version: Annotated[Version | None, _read_by(_version), BeforeValidator(_quoted)] = setting(
        "Release to check against; if unset, the installed one, or else the newest.",
        None,
        shown={"group": "Profile", "entry": "text"},
    )
    model: dict[str, ModelTable] = Field(default={}, max_length=models.MAX_MODELS)
    sweep: SweepTable = Field(default_factory=SweepTable)
    serve: ServeTable = Field(default_factory=ServeTable)
    load: LoadTable = Field(default_factory=LoadTable)
    simulator: SimulatorTable = Field(default_factory=SimulatorTable)
    vllm: OptionTable = {}
    extra_args: list[OneWord] = setting("More words for vLLM, passed as they are.", [])
    gpu_gib: Annotated[float | None, BeforeValidator(str)] = setting(
        "Memory of one GPU, to check that the weights and the cache fit.",
        None,
        gt=0,
        le=1e6,
        shown={"group": "Launch"},
    )

    @property
    def is_paired(self) -> bool:
        return self.sweep.lengths == "paired"

    @property
    def flags(self) -> Options:
        """A profile's keys have underscores, where vLLM's help has dashes."""
        return {commands.long_name(name): words for name, words in chosen(self.vllm).items()}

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

    def devices_of(self, model: Model) -> int:
        """On the node that the command runs on."""
        options = self.options_of(model)
        tp, pp, dp = (
            _count(options, f"{way}-parallel-size") for way in ("tensor", "pipeline", "data")
        )
        if (nodes := _count(options, "nnodes")) > 1:
            return max(1, tp * pp * dp // nodes)
        if "data-parallel-size-local" in options:
            dp = _count(options, "data-parallel-size-local")
        elif options.keys() & {"data-parallel-rank", "data-parallel-external-lb"}:
            dp = 1
        return tp * pp * dp

    def _model(self, table: ModelTable) -> Model:
        own: dict[str, Any] = dict(table)
        own |= {"path": with_home(table.path), "flags": tuple(table.flags)}
        own["name"] = table.name or models.name_for(as_text(table.path))
        if "tp" not in table.model_fields_set:
            shared = commands.split_flags([*option_words(self.flags), *self.extra_args])[0]
            own["tp"] = _count(shared, _TP)
            if own["tp"] == 1 and self.flags.get(_TP, ("1",)) != ("1",):  # as of a variable
                own["flags"] = (f"--{_TP}", *self.flags[_TP], *table.flags)
        if self.mode == "load":
            longest = table.max_model_len or 1 << 20
            own["batches"] = tuple(sorted(table.batches)) or _USERS
            own["prompts"] = table.prompts or (max(1, min(_LENGTHS[0], longest // 2)),)
            own["completions"] = table.completions or (max(1, min(_LENGTHS[1], longest // 4)),)
        return Model(**own)


def _count(options: Options, flag: str) -> int:
    """1 if it is not given, or only the job can tell."""
    try:
        return models.read_count(as_text([*options.get(flag, ())]))
    except ValueError:
        return 1


_MODE, _VERSION, _EXTRA_ARGS, _GPU_GIB = fields_of(VllmSpec, "", "vLLM flags")
FIELDS = [
    _MODE,
    _VERSION,
    *fields_of(SweepTable, "sweep", "Sweep"),
    RESUME,
    *fields_of(ServeTable, "serve", "Server"),
    *fields_of(LoadTable, "load", "Load test"),
    _EXTRA_ARGS,
    launch("procs_per_node", "integer", "GPUs to ask for; if unset, what the models need."),
    launch("python", "word", "Interpreter that has vLLM; if unset, vllm is found on PATH."),
    _GPU_GIB,
    *COMMON,
    *(field for field in SETTINGS if field.name in SimulatorTable.model_fields),
]
REPEATED = [*fields_of(ModelTable, "model", "Model")]
