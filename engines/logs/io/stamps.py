"""The times that programs put on their lines."""

import re
from datetime import UTC, datetime

_STAMP = re.compile(rb"\[(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)")


def last_stamp(lines: bytes) -> float | None:
    """Read as if in UTC, since a log does not name its time zone."""
    try:
        stamp = _STAMP.findall(lines)[-1].decode()
        return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    except (IndexError, ValueError):
        return None
