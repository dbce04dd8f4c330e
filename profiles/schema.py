"""What every kind of profile has. Each field's help is declared with it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from engines.jobs.words import Expand, Options, Word, is_variable_name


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


@dataclass(frozen=True)
class Typed:
    """How the field is typed in, where its annotation does not tell."""

    entry: Literal["word", "words", "lines"]


Text = Annotated[str, PlainValidator(_text)]
OneWord = Annotated[Word, PlainValidator(_word)]
Words = Annotated[list[OneWord], Typed("words")]
OptionTable = dict[
    Annotated[str, AfterValidator(_option_name)],
    Annotated[tuple[Word, ...] | None, PlainValidator(_option)],
]
Count = Annotated[int, BeforeValidator(str)]  # as text, or `true` would count as 1
AnyCase = BeforeValidator(_any_case)


def about(default: Any, help: str, **limits: Any) -> Any:
    return Field(default=default, description=help, **limits)


def chosen(table: OptionTable) -> Options:
    return {name: words for name, words in table.items() if words is not None}


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Launch(Table):
    backend: Annotated[Literal["local", "slurm"], AnyCase] = about("local", "Where the job runs.")
    nodes: Count = about(1, "Machines in the job.", ge=1, le=1_000_000)
    procs_per_node: Count = about(1, "Ranks on each machine: one for each GPU.", ge=1, le=1024)
    launcher: Annotated[Literal["torchrun", "srun", "none"], AnyCase] = about(
        "torchrun", "What starts the ranks; none runs the script once, by itself."
    )
    python: Annotated[OneWord | None, Typed("word")] = about(
        None, "Interpreter that has torch; if unset, torchrun is looked for on PATH."
    )
    cwd: Text | None = about(None, "Folder to run in; if unset, where moetui was started.")
    setup: Annotated[list[Text], BeforeValidator(_one_or_more), Typed("lines")] = about(
        [], "Shell lines run first, such as module load cuda."
    )
    wrapper: Words = about([], "Command to run under, such as numactl --interleave=all.")
    log_dir: Text | None = about(None, "Folder for the log, if the home's quota is too small.")
    torchrun: OptionTable = {}
    slurm: OptionTable = {}
    srun: OptionTable = {}


class Spec(Table):
    format: int = 1
    kind: Text = about("train", "What the profile runs: train or command.")
    extends: Text | None = about(None, "Profile to inherit from, such as your cluster's settings.")
    launch: Launch = Field(default_factory=Launch)
    env: dict[Annotated[str, AfterValidator(_variable)], OneWord] = {}
