"""A profile's keys as things to show and type in, for the field table and `--set` alike."""

import shlex
from dataclasses import dataclass
from typing import Any, Literal

import tomlkit
from tomlkit.exceptions import TOMLKitError

from engines.errors import UserError
from engines.jobs.words import Expand
from engines.megatron.flags.spec import Flag, convert
from profiles.document.values import Key, Number, Value, from_toml, to_toml

Entry = Literal["switch", "integer", "real", "text", "word", "words", "counts", "lines", "any"]
_SWITCHES = dict.fromkeys(["true", "yes", "on", "1"], True)
_SWITCHES |= dict.fromkeys(["false", "no", "off", "0"], False)
_OPEN_TABLES: dict[Key, tuple[str, Entry, str]] = {
    ("env",): ("Environment", "word", 'Literal text, or { expand = "$PATH:/more" }.'),
    ("vars",): ("Script inputs", "text", "A variable that the script reads, or its argument."),
    ("megatron",): ("Other flags", "any", "Passed to the script as it is."),
    ("vllm",): ("vLLM flags", "any", "Passed to vLLM, for every model."),
    ("launch", "torchrun"): ("torchrun options", "any", "Passed to torchrun."),
    ("launch", "slurm"): ("sbatch options", "any", "An option of sbatch."),
    ("launch", "srun"): ("srun options", "any", "An option of srun."),
}


@dataclass(frozen=True)
class Field:
    key: Key
    group: str
    entry: Entry
    help: str
    default: str = ""
    choices: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.key[-1]

    def read(self, text: str) -> Value:
        """What typed text means for this field. Raises UserError if it cannot be that."""
        require_text(text)
        as_toml = toml_value(text)
        if isinstance(as_toml, Expand) and self.entry not in ("switch", "text", "lines"):
            return [as_toml] if self.entry == "words" else as_toml
        match self.entry:
            case "switch":
                if (switch := _SWITCHES.get(text.strip().lower())) is None:
                    raise UserError(f"must be true or false, not {text!r}")
                return switch
            case "integer" | "real":
                return _number(text.strip(), int if self.entry == "integer" else float)
            case "words" | "counts" | "lines" if isinstance(as_toml, list):
                return as_toml
            case "counts":
                return [_number(word, int) for word in text.replace(",", " ").split()]
            case "words":
                return self.read_words(shell_words(text))
            case "lines":
                return list(text.splitlines())
            case "any":
                return text if as_toml is None else as_toml
        return self._choice(text)

    def read_words(self, words: list[str]) -> Value:
        """The value that gives these words, which a shell has split already."""
        if self.entry in ("words", "any"):
            values: list[Value] = [_number_or_text(self._choice(word)) for word in words]
            return values[0] if self.entry == "any" and len(values) == 1 else values
        if len(words) != 1:
            raise UserError(f"takes one value, not {len(words)}; quote one that has spaces")
        return self.read(words[0])

    def show(self, value: Value) -> str:
        """The value as text that `read` turns back into it."""
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            words = list(map(str, value))
            if self.entry == "counts":
                return ",".join(words)
            text = "\n".join(words) if self.entry == "lines" else shlex.join(words)
            if self.entry in ("lines", "words") and not isinstance(toml_value(text), list):
                return text
        elif isinstance(value, str) and (self.entry != "any" or toml_value(value) is None):
            return str(value)
        return str(tomlkit.item(to_toml(value)).as_string())

    def _choice(self, text: str) -> str:
        return next((c for c in self.choices if c.lower() == text.strip().lower()), text)


def require_text(text: str) -> None:
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise UserError(f"{text!r} is not UTF-8 text, or holds a NUL character")


def is_open(key: Key) -> bool:
    """Whether this is one of the tables that take any name, or a name in one."""
    return key in _OPEN_TABLES or key[:-1] in _OPEN_TABLES


def undeclared(key: Key) -> Field:
    group, entry, help = _OPEN_TABLES.get(key[:-1], ("Unknown keys", "any", "Not a known key."))
    return Field(key, group, entry, help)


def of_flag(flag: Flag[Any]) -> Field:
    entries: dict[type, Entry] = {bool: "switch", int: "integer", float: "real", str: "word"}
    entry = "words" if flag.many else entries[flag.value_type]
    defaults = flag.default if flag.many else [] if flag.default is None else [flag.default]
    default = "false" if entry == "switch" else " ".join(map(str, defaults))
    return Field(("megatron", flag.name), flag.group, entry, flag.help, default, flag.choices)


def flag_of(dotted_key: str) -> str | None:
    """The flag of Megatron or vLLM that a key stands for, without its dashes."""
    table, _, name = dotted_key.partition(".")
    if table == "model":
        from engines.vllm.models import FLAG_OF  # the first frame does without it

        return FLAG_OF.get(name.rpartition(".")[2])
    return {"megatron": name, "vllm": name.replace("_", "-")}.get(table)


def toml_value(text: str) -> Value | None:
    try:
        return from_toml(tomlkit.value(text.strip()))
    except TOMLKitError:
        return None


def _number(text: str, value_type: type[int | float]) -> Value:
    try:
        convert(text, value_type)
    except ValueError as error:
        raise UserError(str(error)) from None
    return _number_or_text(text)


def _number_or_text(word: str) -> str:
    """TOML has no `.5` or `007`; as a string it keeps its spelling all the same."""
    return Number(word) if word == word.strip() and isinstance(toml_value(word), Number) else word


def shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise UserError(f"cannot be split into words: {str(error).lower()}") from None
