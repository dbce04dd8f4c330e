"""pydantic's errors in plain words."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_BY_TYPE = {
    "extra_forbidden": "is not a known key",
    "model_type": "must be a table",
    "dict_type": "must be a table",
    "missing": "is not set",
    "list_type": 'must be an array of words, such as ["echo", "two words"]',
    "int_parsing": "must be a whole number, not {!r}",
    "float_parsing": "must be a number, not {!r}",
}


def key_of(error: ErrorDetails) -> tuple[str, ...]:
    return tuple(part for part in error["loc"] if isinstance(part, str) and part != "[key]")


def cause_of(error: ErrorDetails) -> str:
    """Words that follow the key."""
    if wording := _BY_TYPE.get(error["type"]):
        return wording.format(error["input"])
    return error["msg"].removeprefix("Value error, ").replace("Input should", "must")


def guess(key: tuple[str, ...], known: Iterable[str]) -> str:
    close = difflib.get_close_matches(".".join(key), known, 1)
    return f"; did you mean {close[0]}?" if close else ""


def first_fault(error: ValidationError, known: Iterable[str] = ()) -> str:
    """A misspelt key goes before the key that is missing because of it."""
    first = max(error.errors(), key=lambda each: each["type"] == "extra_forbidden")
    hint = guess(key_of(first), known) if first["type"] == "extra_forbidden" else ""
    return f"{'.'.join(key_of(first))} {cause_of(first)}{hint}".lstrip()
