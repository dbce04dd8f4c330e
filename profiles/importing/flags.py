"""Sorts a training script's words into `[megatron]` and `extra_args`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any, NamedTuple

from engines.jobs.words import Word
from engines.megatron.args import FLAGS
from engines.megatron.flags import catalogue
from engines.megatron.flags.spec import Flag
from profiles.fields import toml_value
from profiles.importing.filling import Filler
from profiles.values import Number, Value, Values, canonical

_FLAG = re.compile(r"--([A-Za-z0-9][\w.-]*)(?:=(.*))?", re.DOTALL)
_LOOKS_LIKE_A_FLAG = re.compile(r"-[^\s\d.]\S*")
# Their values change nothing that Megatron checks.
_ONLY_NAMES = re.compile(
    r"save|load|(?:wandb|tensorboard|mlflow|comet)-(?!log-|queue).*|.*-(?:dir|cache-path)"
    r"|.*(?:log|output|snapshot)-(?:file|path)|.*(?:run|exp|experiment|job)-(?:name|id)"
    r"|master-(?:addr|port)|(?:node-|local-)?rank"
)


class Group(NamedTuple):
    """A flag and the words up to the next."""

    name: str  # empty for the words before any flag, or from a `--` on
    values: list[str]
    words: list[str]

    @property
    def capacity(self) -> int:
        """How many of the values can be the flag's own."""
        flag = _declared(self.name)
        if self.is_joined or (flag and not flag.many):
            return int(self.is_joined or _takes_values(self.name))
        dashed = (at for at, word in enumerate(self.values) if _LOOKS_LIKE_A_FLAG.fullmatch(word))
        return next(dashed, len(self.values))

    @property
    def is_joined(self) -> bool:
        return len(self.values) == len(self.words) and bool(self.name)


def _declared(name: str) -> Flag[Any] | None:
    return FLAGS.get(name) or catalogue.flag(name)


def _takes_values(name: str) -> bool:
    flag = _declared(name)
    return flag is not None and flag.value_type is not bool


def groups_of(args: Sequence[str]) -> list[Group]:
    groups: list[Group] = []
    for at, word in enumerate(args):
        if word == "--":
            return [*groups, Group("", [*args[at:]], [*args[at:]])]
        if match := _FLAG.fullmatch(word):
            groups.append(Group(match[1], [] if match[2] is None else [match[2]], [word]))
        else:
            groups = groups or [Group("", [], [])]
            groups[-1].values.append(word)
            groups[-1].words.append(word)
    return groups


def lacks_a_value(args: Sequence[str]) -> bool:
    return any(_takes_values(group.name) and not any(group.values) for group in groups_of(args))


def without_absent(args: Sequence[str], filler: Filler) -> list[str]:
    """An argument that the script was not given is needed only as a flag's value."""

    def is_absent(word: str) -> bool:
        hole = filler.holes.whole(word)
        return bool(
            hole and hole.assumed == "" and hole.questions and hole.questions[0].name.isdigit()
        )

    kept = []
    for group in groups_of(args):
        own = 1 + group.capacity
        kept += [*group.words[:own], *filterfalse(is_absent, group.words[own:])]
    return kept


def words_of(args: Sequence[str], filler: Filler) -> tuple[Word, ...]:
    words = []
    for group in groups_of(args):
        only_names = bool(_ONLY_NAMES.fullmatch(group.name.replace("_", "-")))
        own = 1 if group.is_joined else 2
        for at, word in enumerate(group.words):
            words.append(filler.wanted(word) if only_names and at < own else filler.needed(word))
    return tuple(words)


def values_of(args: Sequence[str], filler: Filler, *, keeps_order: bool) -> Values:
    """With `keeps_order`, all that follows the first word for `extra_args` goes there too."""
    groups = groups_of(args)
    counts = Counter(group.name for group in groups)
    table: Values = {}
    extra: list[str] = []
    for group in groups:
        key, own = ("megatron", group.name), group.values[: group.capacity]
        flag = _declared(group.name)
        # Words before the first flag would become the last flag's values if they were moved.
        is_too_late = extra and (keeps_order or not groups[0].name)
        is_repeat = key in table if keeps_order and flag else counts[group.name] > 1
        is_whole = keeps_order or len(own) == len(group.values)
        fits = is_whole and group.name and canonical(key) == key and _can_part(group, keeps_order)
        if is_too_late or is_repeat or not fits:
            extra += group.words
        else:
            table[key] = _value(flag, [*map(filler.word, own)])
            extra += group.values[len(own) :]
    if extra:
        table["extra_args",] = [*map(filler.word, extra)]
    return table


def _can_part(group: Group, keeps_order: bool) -> bool:
    """Whether `--flag=value` means the same as `--flag value`."""
    if not group.is_joined:
        return True
    return _takes_values(group.name) and not keeps_order and not group.values[0].startswith("-")


def _value(flag: Flag[Any] | None, words: list[Word]) -> Value:
    is_text = flag is not None and flag.value_type is str and not flag.many
    values: list[Value] = [word if is_text else typed(word) for word in words]
    if not values:
        return True
    return values if len(values) > 1 or (flag and flag.many) else values[0]


@lru_cache(maxsize=1024)
def typed(word: Word) -> Word:
    """A number, if TOML can spell it the same way."""
    if isinstance(word, str) and re.fullmatch(r"[-+]?[0-9][\w.+-]{0,30}", word, re.ASCII):
        return Number(word) if isinstance(toml_value(word), Number) else word
    return word
