"""What a DTS profile holds."""

import difflib
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationError

from engines.jobs.sweep import Resume
from profiles.schema import AnyCase, Count, Listed, OneWord, Spec, Table, Text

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
        first = max(error.errors(), key=lambda each: each["type"] == "extra_forbidden")
        name = str(first["loc"][0])
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if first["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, StandIn.model_fields, 1)
            cause = "is not a key of a task" + "".join(f"; did you mean {key}?" for key in close)
        elif first["type"] == "missing":
            cause = "is not set"
        elif first["type"].endswith("_parsing"):
            cause = f"{cause.partition(',')[0]}, not {first['input']!r}"
        raise ValueError(f"number {number}: {name} {cause}") from None


def _stand_ins(value: object) -> list[StandIn]:
    tables = value if isinstance(value, list) else [value]
    tasks = [_stand_in(number, table) for number, table in enumerate(tables, 1)]
    if (count := sum(task.repeat for task in tasks)) > MOST_TASKS:
        raise ValueError(f"comes to {count:,} tasks, and the limit is {MOST_TASKS:,}")
    return tasks


class Scheduling(Table):
    policy: Policy = "queue"
    task: Annotated[list[StandIn], BeforeValidator(_stand_ins)] = []


class Quantizing(Table):
    checkpoint: OneWord = ""
    output: OneWord = ""
    clip_candidates: Count = Field(default=80, ge=1, le=10_000)
    device: Annotated[Literal["cpu", "cuda"], AnyCase] = "cpu"
    threads: Count = Field(default=1, ge=1, le=1024)
    layers: Size = 4
    experts: Size = 8
    hidden: Size = 256
    ffn: Size = 1024
    seed: Count = 1


class Scaling(Table):
    ranks: Annotated[list[Size], Listed, Field(max_length=64)] = []
    policies: Annotated[list[Policy], Listed] = []
    results: OneWord = "dts-scaling"
    resume: Annotated[Resume, AnyCase] = "stopped"


class DtsSpec(Spec):
    script: OneWord = ""
    extra_args: list[OneWord] = []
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
