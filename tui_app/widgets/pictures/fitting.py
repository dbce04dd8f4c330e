"""Cutting a picture down to its box."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def ends(items: Sequence[T], room: int) -> list[T | None]:
    """At most `room` entries, with None for the part cut from the middle."""
    if len(items) <= room:
        return [*items]
    tail = max((room - 1) // 2, 1)
    return [*items[: max(room - 1 - tail, 1)], None, *items[-tail:]]


def counted(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"
