"""What every kind of profile has, as pydantic models. `keys.py` has each key's help."""

import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from engines.jobs.words import Expand, Options, Word, is_variable_name

_SPAN = r"(\d{1,9}(?:\.\d+)?)(hours?|h|minutes?|min|m|seconds?|sec|s)"


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    if "\0" in value:
        raise ValueError("cannot hold a NUL character")
    return str(value)


def _word(value: object) -> Word:
    if isinstance(value, Expand):
        return Expand(_text(value.template))
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        raise ValueError('must be a string, a number or { expand = "..." }')
    return _text(value)


def _option(value: object) -> tuple[Word, ...] | None:
    """The words after a flag, or None to leave the flag out."""
    if isinstance(value, bool):
        return () if value else None
    return tuple(map(_word, value if isinstance(value, list) else [value]))


def _variable(name: str) -> str:
    if not is_variable_name(name):
        raise ValueError("is not a name that a job's environment can have")
    return name


def _option_name(name: str) -> str:
    if not name or not name.isprintable() or " " in name or "=" in name:
        raise ValueError("is not the name of a flag")
    return name


def _any_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, list) else [value]


Listed = BeforeValidator(_listed)  # 4, "2, 4" and [2, 4] all give a list
Text = Annotated[str, PlainValidator(_text)]
OneWord = Annotated[Word, PlainValidator(_word)]
VariableName = Annotated[str, AfterValidator(_variable)]
OptionTable = dict[
    Annotated[str, AfterValidator(_option_name)],
    Annotated[tuple[Word, ...] | None, PlainValidator(_option)],
]
Count = Annotated[int, BeforeValidator(str)]  # as text, or `true` would count as 1
AnyCase = BeforeValidator(_any_case)


def chosen(table: OptionTable) -> Options:
    return {name: words for name, words in table.items() if words is not None}


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Launch(Table):
    backend: Annotated[Literal["local", "slurm"], AnyCase] = "local"
    nodes: Count = Field(default=1, ge=1, le=1_000_000)
    procs_per_node: Count = Field(default=1, ge=1, le=1_000_000)
    launcher: Annotated[Literal["torchrun", "srun", "none"], AnyCase] = "torchrun"
    python: OneWord | None = None
    cwd: Text | None = None
    setup: Annotated[list[Text], BeforeValidator(_one_or_more)] = []
    wrapper: list[OneWord] = []
    log_dir: Text | None = None
    torchrun: OptionTable = {}
    slurm: OptionTable = {}
    srun: OptionTable = {}


def _seconds(value: object) -> object:
    """A number of seconds, or such as 10m and 1h30m."""
    if value is False:
        return None
    text = str(value).lower().replace(" ", "")
    if re.fullmatch(r"\d+(?:\.\d*)?", text):
        return text
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError('must be a number of seconds, or a time such as "10m" or "1h30m"')
    return sum(
        float(n) * {"h": 3600, "m": 60, "s": 1}[unit[0]] for n, unit in re.findall(_SPAN, text)
    )


def _command(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


Seconds = Annotated[Annotated[float, Field(gt=0, le=1e8)] | None, BeforeValidator(_seconds)]
Response = Annotated[Literal["notify", "stop", "restart"], AnyCase]


class Guard(Table):
    stall_s: Seconds = None
    on_stall: Response = "notify"
    on_failure: Response = "notify"
    on_nan: Response = "notify"
    max_restarts: Count = Field(default=3, ge=0, le=1000)
    notify: Annotated[list[Text], BeforeValidator(_command)] = []
    save_before_limit: Seconds = None
    probe: bool | None = None

    @property
    def acts(self) -> bool:
        """Whether it has more to do than to take notes at its own pace."""
        responses = {self.on_stall, self.on_failure, self.on_nan}
        return bool(
            self.notify or self.save_before_limit or self.stall_s or responses != {"notify"}
        )


class Spec(Table):
    format: int = 1
    kind: Text = "train"
    extends: Text | None = None
    launch: Launch = Field(default_factory=Launch)
    env: dict[VariableName, OneWord] = {}
    guard: Guard = Field(default_factory=Guard)
