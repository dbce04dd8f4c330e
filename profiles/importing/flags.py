"""Sorts a training script's words into `[megatron]` and `extra_args`."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from engines.jobs.words import Word
from engines.megatron.flags.spec import Flag
from engines.shell.arguments import Group, declared, groups_of, takes_values
from profiles.document.fields import toml_value
from profiles.document.values import Number, Value, Values, canonical
from profiles.importing.resolving import ValueResolver

# Their values change nothing that Megatron checks.
_ONLY_NAMES = re.compile(
    r"save|load|(?:wandb|tensorboard|mlflow|comet)-(?!log-|queue).*|.*-(?:dir|cache-path)"
    r"|.*(?:log|output|snapshot)-(?:file|path)|.*(?:run|exp|experiment|job)-(?:name|id)"
    r"|master-(?:addr|port)|(?:node-|local-)?rank"
)
_DATA_LISTS = re.compile(r"(?:train-|valid-|test-)?data-path")
_OF_A_PROGRAM = re.compile(r"\$\((?!\()|`")


def without_absent(args: Sequence[str], resolver: ValueResolver) -> list[str]:
    """An argument that the script was not given is needed only as a flag's value."""

    def is_absent(word: str) -> bool:
        unknown = resolver.unknowns.whole(word)
        return bool(
            unknown
            and unknown.assumed == ""
            and unknown.questions
            and unknown.questions[0].name.isdigit()
        )

    kept = []
    for group in groups_of(args):
        own = 1 + group.capacity
        kept += [*group.words[:own], *filterfalse(is_absent, group.words[own:])]
    return kept


def words_of(args: Sequence[str], resolver: ValueResolver) -> tuple[Word, ...]:
    words = []
    for group in groups_of(args):
        only_names = bool(_ONLY_NAMES.fullmatch(group.name.replace("_", "-")))
        own = 1 if group.is_joined else 2
        for at, word in enumerate(group.words):
            is_a_name = at < own and (only_names or _lists_data(group, word, resolver))
            words.append(
                resolver.wanted(word, is_a_flags=True) if is_a_name else resolver.needed(word)
            )
    return tuple(words)


def _lists_data(group: Group, word: str, resolver: ValueResolver) -> bool:
    """As `--data-path $(find ...)` does. No size depends on which files the job will find."""
    questions = resolver.unknowns.questions(word) if _DATA_LISTS.fullmatch(group.name) else ()
    return bool(questions) and all(_OF_A_PROGRAM.match(each.source) for each in questions)


def values_of(args: Sequence[str], resolver: ValueResolver, *, keeps_order: bool) -> Values:
    """With `keeps_order`, all that follows the first word for `extra_args` goes there too."""
    groups = groups_of(args)
    counts = Counter(group.name for group in groups)
    table: Values = {}
    extra: list[str] = []
    for group in groups:
        key, own = ("megatron", group.name), group.values[: group.capacity]
        flag = declared(group.name)
        # Words before the first flag would become the last flag's values if they were moved.
        is_too_late = extra and (keeps_order or not groups[0].name)
        is_repeat = key in table if keeps_order and flag else counts[group.name] > 1
        is_whole = keeps_order or len(own) == len(group.values)
        fits = is_whole and group.name and canonical(key) == key and _can_part(group, keeps_order)
        if is_too_late or is_repeat or not fits:
            extra += group.words
        else:
            table[key] = value_of(flag, [*map(resolver.word, own)])
            extra += group.values[len(own) :]
    if extra:
        table["extra_args",] = [*map(resolver.word, extra)]
    return table


def _can_part(group: Group, keeps_order: bool) -> bool:
    """Whether `--flag=value` means the same as `--flag value`."""
    if not group.is_joined:
        return True
    return takes_values(group.name) and not keeps_order and not group.values[0].startswith("-")


def value_of(flag: Flag[Any] | None, words: list[Word]) -> Value:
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
