"""How a rule is written: a function, named for what it wants, that yields what is wrong.

A rule that reads an Undecided value is passed over from there on.
Where releases differ, it looks at `run.version`.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from engines.megatron.config import MegatronConfig

TP = "tensor-model-parallel-size"
PP = "pipeline-model-parallel-size"
CP = "context-parallel-size"
EP = "expert-model-parallel-size"
ETP = "expert-tensor-parallel-size"

Change = Mapping[str, str | float | bool | None]  # by flag; True adds a switch, None removes a flag
_LARGEST_DIVISOR_TRIED = 4096
_NEAREST = 4
_ROUND = 64


class Problem:
    """What is wrong with some flags, or with a variable named as `env.NAME`.

    The changes are candidates, best first. The checker offers the first that helps.
    """

    def __init__(
        self, flags: Iterable[str], message: str, *changes: Change | Iterable[Change]
    ) -> None:
        self.flags, self.message = tuple(flags), message
        self.changes = itertools.chain.from_iterable(
            [each] if isinstance(each, Mapping) else each for each in changes
        )


class Setting(NamedTuple):
    """A row of a rule that is a table."""

    holds: object
    text: str
    flags: tuple[str, ...]


def setting(holds: object, text: str, *flags: str) -> Setting:
    return Setting(holds, text, flags)


def valued(holds: object, flag: str, value: object = "") -> Setting:
    """One that is named by its flag."""
    return Setting(holds, f"--{flag} {value}".rstrip(), (flag,))


def holding(*settings: Setting) -> list[Setting]:
    return [each for each in settings if each.holds]


def unmet(flag: str, name: str, *needs: Setting) -> Iterator[tuple[list[str], str]]:
    """The flags and the message of a problem, if any need does not hold."""
    if lacking := [need for need in needs if not need.holds]:
        flags = [flag, *(each for need in lacking for each in need.flags)]
        yield flags, f"{name} needs {' and '.join(need.text for need in lacking)}"


Problems = Iterator[Problem]
Rule = Callable[[MegatronConfig], Problems]
ERRORS: dict[str, Rule] = {}
WARNINGS: dict[str, Rule] = {}


def error(rule: Rule) -> Rule:
    ERRORS[rule.__name__.replace("_", "-")] = rule
    return rule


def warning(rule: Rule) -> Rule:
    WARNINGS[rule.__name__.replace("_", "-")] = rule
    return rule


def without(*flags: str) -> Change:
    return dict.fromkeys(flags)


def nearest(flag: str, value: int, valid: Iterable[int]) -> Iterator[Change]:
    ranked = sorted({*valid} - {value}, key=lambda other: (abs(other - value), other))
    yield from ({flag: other} for other in ranked[:_NEAREST])


def multiple(flag: str, value: int, of: int) -> Iterator[Change]:
    below = value // of
    yield from nearest(flag, value, [n * of for n in range(max(below - 1, 1), max(below, 0) + 3)])


def divisor(flag: str, value: int, of: int) -> Iterator[Change]:
    yield from nearest(flag, value, divisors(of))


def split_or_size(split: str, parts: int, flag: str, size: int) -> Iterator[Change]:
    """For a size that does not divide: a round one was meant, so then the split is to blame."""
    if size % _ROUND == 0:
        yield from divisor(split, parts, size)
    yield from multiple(flag, size, parts)


def divisors(number: int) -> Iterator[int]:
    for small in range(1, min(math.isqrt(abs(number)), _LARGEST_DIVISOR_TRIED) + 1):
        if number % small == 0:
            yield from (small, abs(number) // small)
