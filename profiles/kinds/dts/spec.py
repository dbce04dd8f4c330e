"""What a DTS profile holds."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationError

from engines.dts.quantizing.plan import GROUP_SIZES
from engines.jobs.sweep import Resume
from engines.validation import first_fault
from profiles.core.keys import COMMON, RANKS, RESUME, launch
from profiles.core.schema import AnyCase, Count, Listed, OneWord, Spec, Table, Text
from profiles.core.settings import fields_of, setting

MOST_TASKS = 200_000  # the scheduler's own limit, which cannot be imported without torch
_MOST_PARTS = 32  # in a path
Policy = Annotated[Literal["queue", "static"], AnyCase]
Seconds = Annotated[float, BeforeValidator(str), Field(ge=0, le=86_400)]
Size = Annotated[Count, Field(ge=1, le=1_000_000)]


def _path(typed: str) -> str:
    parts = [part.strip() for part in typed.strip().strip(".").split(".")]
    if not all(parts) or len(parts) > _MOST_PARTS:
        raise ValueError(f"must be paths of up to {_MOST_PARTS} parts, such as layers.0.mlp")
    return ".".join(parts)


def _one_of(*allowed: int) -> AfterValidator:
    def checked(number: int) -> int:
        if number not in allowed:
            raise ValueError(f"must be {', '.join(map(str, allowed[:-1]))} or {allowed[-1]}")
        return number

    return AfterValidator(checked)


class StandIn(Table):
    exec_s: Seconds
    sync_s: Seconds = 0
    repeat: Count = Field(default=1, ge=1)
    cost: Annotated[float, BeforeValidator(str), Field(ge=0, le=1e30)] | None = None
    dependencies: Annotated[list[Annotated[Text, AfterValidator(_path)]], Listed] = []
    parallel: StrictBool = True
    overlap_sync: StrictBool = True


def _stand_in(number: int, table: object) -> StandIn:
    """The tables of an array share one key, so the message must say which is at fault."""
    if not isinstance(table, dict):
        raise ValueError("must be [[dts.task]] tables, each with an exec_s")
    spelled = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    if len(spelled) < len(table):
        raise ValueError(f"number {number} has one key in two spellings")
    try:
        return StandIn.model_validate(spelled)
    except ValidationError as error:
        raise ValueError(f"number {number}: {first_fault(error, StandIn.model_fields)}") from None


def _stand_ins(value: object) -> list[StandIn]:
    tables = value if isinstance(value, list) else [value]
    tasks = [_stand_in(number, table) for number, table in enumerate(tables, 1)]
    if (count := sum(task.repeat for task in tasks)) > MOST_TASKS:
        raise ValueError(f"comes to {count:,} tasks, and the limit is {MOST_TASKS:,}")
    return tasks


class Scheduling(Table):
    policy: Policy = setting(
        "queue gives a free rank the most urgent task; static deals them out in turn.", "queue"
    )
    task: Annotated[list[StandIn], BeforeValidator(_stand_ins)] = setting(
        "Timed stand-ins to run instead, as in [{exec_s = 0.5, repeat = 8}].",
        [],
        shown={"entry": "any"},
    )


class Quantizing(Table):
    checkpoint: OneWord = setting("Model folder or Hugging Face name; if unset, generated.", "")
    output: OneWord = setting("New folder for the result; if unset, in the job's folder.", "")
    bits: Annotated[Count, _one_of(8, 4)] = setting("Bits of each expert weight: 8 or 4.", 8)
    group_size: Annotated[Count, _one_of(*GROUP_SIZES)] | None = setting(
        "Inputs that share a scale: 128, 64 or 32; if unset, the largest that fits.", None
    )
    clip_candidates: Annotated[Count, Field(ge=1, le=10_000)] | None = setting(
        "Clipping points tried for each group; if unset, 1 at 8 bits and 4 at 4.", None
    )
    device: Annotated[Literal["cpu", "cuda"], AnyCase] = setting("Where to compute.", "cpu")
    threads: Count = setting("CPU threads of each rank.", 1, ge=1, le=1024)
    layers: Size = setting("Layers of the generated model.", 4)
    experts: Size = setting("Experts in each layer of the generated model.", 8)
    hidden: Size = setting("Hidden size of the generated model.", 256)
    ffn: Size = setting("Inner size of each generated expert.", 1024)
    seed: Count = setting("Decides the generated weights.", 1)


class Scaling(Table):
    ranks: Annotated[list[Size], Listed, Field(max_length=64)] = setting(
        "Makes it a scaling run, on these numbers of ranks: 1,2,4.", []
    )
    policies: Annotated[list[Policy], Listed] = setting(
        "Policies to compare in a scaling run: queue static.", []
    )
    results: OneWord = setting("Folder for the logs of a scaling run's steps.", "dts-scaling")
    resume: Annotated[Resume, AnyCase] = "stopped"


class DtsSpec(Spec):
    script: OneWord = setting("A script that uses the scheduler, to run instead.", "")
    extra_args: list[OneWord] = setting("Words for that script, passed as they are.", [])
    dts: Scheduling = Field(default_factory=Scheduling)
    quantize: Quantizing = Field(default_factory=Quantizing)
    sweep: Scaling = Field(default_factory=Scaling)

    @property
    def quantizes(self) -> bool:
        return not (self.script or self.dts.task)

    @property
    def is_scaling(self) -> bool:
        return bool(self.sweep.ranks or self.sweep.policies)

    @property
    def rank_counts(self) -> list[int]:
        """A scaling run always measures one rank."""
        whole = self.launch.nodes * self.launch.procs_per_node
        return sorted({1, *(self.sweep.ranks or [whole])}) if self.is_scaling else [whole]


FIELDS = [
    *fields_of(Scheduling, "dts", "Scheduler"),
    *fields_of(Quantizing, "quantize", "Quantise"),
    *fields_of(Scaling, "sweep", "Sweep"),
    RESUME,
    *fields_of(DtsSpec, "", "Your script"),
    *(field for field in RANKS if field.name != "python"),
    launch("python", "word", "Interpreter that has torch; if unset, moetui's own."),
    *COMMON,
]
