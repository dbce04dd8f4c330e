"""The times that programs put on their lines."""

import re
from datetime import UTC, datetime

_STAMP = re.compile(rb"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)")
_ANYWHERE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?")


def first_stamp(line: str) -> float | None:
    """To the microsecond, and as if in UTC."""
    try:
        found = _ANYWHERE.search(line)
        return datetime.fromisoformat(found[0]).replace(tzinfo=UTC).timestamp() if found else None
    except ValueError:
        return None


def last_stamp(lines: bytes) -> float | None:
    """Read as if in UTC, since a log does not name its time zone."""
    try:
        stamp = _STAMP.findall(lines)[-1].decode()
        return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    except (IndexError, ValueError):
        return None
