"""How a flag is declared: one line gives its type, default, choices and help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
Default = TypeVar("Default")
_LONGEST_SHOWN = 60


class Undecided(Exception):
    """A value is missing, unreadable or known only on the node, so nothing follows from it."""


class NoSuchChoice(ValueError):
    def __init__(self, word: str, message: str) -> None:
        super().__init__(message)
        self.word = word


class Group:
    """Flags that are shown together, declared as attributes."""

    TITLE: str
    undecided: set[str]  # the names of flags that raise Undecided
    defaults: Mapping[str, Any]  # where the Megatron in use has another than the newest


@dataclass
class Flag(Generic[T]):
    """As an attribute it reads as its default, until a parsed value takes its place."""

    value_type: type
    default: T
    help: str
    choices: tuple[str, ...] = ()
    many: bool = False
    may_be_empty: bool = False
    name: str = ""
    group: str = ""
    attribute: str = ""
    setting: str = ""  # argparse's `dest`

    def __set_name__(self, owner: type[Group], attribute: str) -> None:
        self.name, self.group, self.attribute = attribute.replace("_", "-"), owner.TITLE, attribute

    def __get__(self, instance: Group | None, owner: object) -> T:
        if instance is None:
            return self.default
        if self.name in instance.undecided:
            raise Undecided(self.name)
        default: T = instance.defaults.get(self.name, self.default)
        return default

    def read(self, words: list[str]) -> T:
        """The value that argparse makes of the words after the flag, or ValueError."""
        if self.value_type is bool:
            if words:
                raise ValueError(f"takes no value, but has {words[0]!r}")
            return cast(T, True)
        if self.many and (words or self.may_be_empty):
            return cast(T, tuple(map(self._read_word, words)))
        if not words:
            raise ValueError(f"takes {'values' if self.many else 'one value'}, not 0")
        if len(words) > 1:
            shown = " ".join(words)[:_LONGEST_SHOWN]
            raise ValueError(f"takes one value, not {len(words)}: {shown!r}")
        return cast(T, self._read_word(words[0]))

    def _read_word(self, word: str) -> Any:
        if self.choices and word not in self.choices:
            raise NoSuchChoice(word, f"must be one of {', '.join(self.choices)}, not {word!r}")
        return convert(word, self.value_type)


def convert(word: str, value_type: type) -> Any:
    """The word as an int, float or str, or a ValueError that says what was wanted."""
    try:
        return value_type(word)
    except ValueError:
        wanted = "a whole number" if value_type is int else "a number"
        raise ValueError(f"must be {wanted}, not {word!r}") from None


def declared(
    name: str, count: str, kind: str, default: Sequence[str], choices: Sequence[str], setting: str
) -> Flag[Any]:
    """A flag of Megatron's own parser. Its default stays as words."""
    value_type = bool if count == "0" else {"int": int, "float": float}.get(kind, str)
    many, may_be_empty = count not in ("0", "1"), count in ("*", "?")
    setting = (setting or name).replace("-", "_")
    return Flag(
        value_type, tuple(default), "", tuple(choices), many, may_be_empty, name, setting=setting
    )


def switch(help: str) -> Flag[bool]:
    return Flag(bool, False, help)


def integer(default: Default, help: str) -> Flag[int | Default]:
    return Flag(int, default, help)


def real(default: Default, help: str) -> Flag[float | Default]:
    return Flag(float, default, help)


def text(default: Default, help: str, choices: str = "") -> Flag[str | Default]:
    return Flag(str, default, help, tuple(choices.split()))


def several(
    of: type[T], default: tuple[T, ...], help: str, choices: str = ""
) -> Flag[tuple[T, ...]]:
    return Flag(of, default, help, tuple(choices.split()), many=True)


def blend(help: str) -> Flag[tuple[str, ...]]:
    return Flag(str, (), help, many=True, may_be_empty=True)
