"""Pairs a job's standard output with its standard error, by their names."""

import os
import re
from pathlib import Path

_STREAM = re.compile(
    r"(?i)(.*[._-]|.*std|)(out|err)((?:\.log|\.txt)?)(?:\.gz)?"
    r"|(.*\.)([oe])(\d{1,12})(?:\.gz)?"  # or PBS's
)
_OTHER = {"out": "err", "err": "out", "o": "e", "e": "o"}


def other_stream(path: Path) -> Path | None:
    if not (match := _STREAM.fullmatch(path.name)):
        return None
    before, stream, after = (part for part in match.groups() if part is not None)
    other = _OTHER[stream.lower()]
    name = before + (other.upper() if stream.isupper() else other) + after
    for each in (path.with_name(name), path.with_name(f"{name}.gz")):
        if os.path.isfile(each) and os.path.realpath(each) != os.path.realpath(path):  # noqa: PTH113
            return each
    return None
