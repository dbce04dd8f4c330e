"""Numbers out of JSON that another program wrote, in which anything may stand anywhere."""

from collections.abc import Mapping

_LARGEST = 1 << 60


def number(fields: Mapping[str, object], *names: str) -> float | None:
    """Under the first of the names that has one, from zero up."""
    for value in map(fields.get, names):
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST:
            return value
    return None


def count(fields: Mapping[str, object], *names: str) -> int | None:
    return int(number(fields, *names) or 0) or None
