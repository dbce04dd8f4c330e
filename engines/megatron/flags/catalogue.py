"""Every flag of Megatron 0.21's parser, to tell one that moetui does not model from a typo.

A line of the table is a name and, unless it is a switch, a count of values, a type and choices.
"""

import difflib
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from engines.megatron.flags.spec import Flag

TABLE = Path(__file__).with_name("all-0.21.txt")
_TYPES = {"int": int, "float": float, "str": str}


@cache
def _lines() -> dict[str, str]:
    pairs = (line.partition(" ") for line in TABLE.read_text("utf-8").splitlines())
    return {name: rest for name, _, rest in pairs}


def flag(name: str) -> Flag[Any] | None:
    if name not in _lines():
        return None
    if not (words := _lines()[name].split()):
        return Flag(bool, False, "", name=name)
    count, type_name, *choices = words
    return Flag(_TYPES[type_name], None, "", tuple(choices), count != "1", count == "*", name)


@lru_cache(maxsize=1024)
def likely_meant(name: str) -> str | None:
    """The real flag that this is a slip for. A fork's own flag is usually far from all."""
    spelled = name.lower().replace("_", "-")[:100]
    near = [known for known in _lines() if abs(len(known) - len(spelled)) <= 3]
    close = difflib.get_close_matches(spelled, near, 1, cutoff=0.88)
    cut_short = [known for known in _lines() if known.startswith(spelled)]
    return close[0] if close else cut_short[0] if len(cut_short) == 1 else None
