"""Tells which lines belong to which Python traceback, however the ranks' lines interleave."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count

from engines.patterns import Pattern

HINT = Pattern(rb'File "')
_OPENING = b"Traceback (most recent call last):"
_FRAME = b'  File "'
_EXCEPTION = re.compile(rb"(?:\w+\.[\w.]*\w|[A-Z]\w*[a-z]\w*)(?::|\r?$)")
_PATIENCE = 8  # other lines under the same prefix, after which a traceback has no end


@dataclass
class _Stack:
    numbers: list[int] = field(default_factory=list)
    frames: list[bytes] = field(default_factory=list)
    strays: int = 0


def places_in_stacks(prefixes: Sequence[re.Match[bytes]]) -> dict[int, Hashable]:
    """By line number, a value that is equal for the same line of tracebacks with the same frames.

    A frame starts a traceback too, since the opening may be out of sight.
    """
    stacks: list[_Stack] = []
    unended: dict[Hashable, _Stack] = {}
    for number, match in enumerate(prefixes):
        prefix, said = match.groups(), match.string[match.end() :]
        stack = unended.get(prefix)
        if said.startswith(_OPENING) or (stack is None and said.startswith(_FRAME)):
            stacks.append(stack := _Stack())
            unended[prefix] = stack
        if stack is None:
            continue
        if said.startswith((b"  ", _OPENING)):
            stack.numbers.append(number)
            stack.frames.append(said)
        elif _EXCEPTION.match(said):
            stack.numbers.append(number)
            del unended[prefix]
        else:
            stack.strays += 1
            if stack.strays > _PATIENCE:
                del unended[prefix]
    kinds: dict[tuple[bytes, ...], int] = {}
    places: dict[int, Hashable] = {}
    for stack in stacks:
        kind = kinds.setdefault(tuple(stack.frames), len(kinds))
        first = kind * len(prefixes)
        places.update(zip(stack.numbers, count(first), strict=False))
    return places
