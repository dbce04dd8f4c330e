"""A training script's words, in the groups that argparse would make of them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from engines.megatron.args import FLAGS
from engines.megatron.flags import catalogue
from engines.megatron.flags.spec import Flag

_FLAG = re.compile(r"--([A-Za-z0-9][\w.-]*)(?:=(.*))?", re.DOTALL)
_LOOKS_LIKE_A_FLAG = re.compile(r"-[^\s\d.]\S*")


class Group(NamedTuple):
    """A flag and the words up to the next."""

    name: str  # empty for the words before any flag, or from a `--` on
    values: list[str]
    words: list[str]

    @property
    def capacity(self) -> int:
        """How many of the values can be the flag's own."""
        flag = declared(self.name)
        if self.is_joined or (flag and not flag.many):
            return int(self.is_joined or takes_values(self.name))
        dashed = (at for at, word in enumerate(self.values) if _LOOKS_LIKE_A_FLAG.fullmatch(word))
        return next(dashed, len(self.values))

    @property
    def is_joined(self) -> bool:
        return len(self.values) == len(self.words) and bool(self.name)


def declared(name: str) -> Flag[Any] | None:
    return FLAGS.get(name) or catalogue.flag(name)


def takes_values(name: str) -> bool:
    flag = declared(name)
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
    return any(takes_values(group.name) and not any(group.values) for group in groups_of(args))
