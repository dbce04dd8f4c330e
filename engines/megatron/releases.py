"""Megatron's releases, each read on first use from its file in `versions/`.

A line holds a flag's name, count of values, type, default, choices, and the setting that it
sets if that has another name. A line that starts with `!` is a check: see `source/checks.py`.
"""

import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from engines.megatron.flags.spec import Flag, declared

Version = tuple[int, int]
FOLDER = Path(__file__).with_name("versions")
OF_EXTRAS = ("export-", "modelopt-", "kitchen-")  # flags that come with an optional library
_NUMBER = re.compile(r"(?:core_)?[vr]?(\d{1,3})\.(\d{1,3})(?:\.\w+)*", re.IGNORECASE)


class Release:
    def __init__(self, name: str) -> None:
        major, minor = name.split(".")
        self.name, self.version = name, (int(major), int(minor))
        self.path = FOLDER / f"{name}.tsv"
        self._flags: dict[str, Flag[Any]] = {}

    @cached_property
    def lines(self) -> dict[str, str]:
        """By the name of each flag."""
        flags = self.path.read_text("utf-8").partition("\n!")[0]
        return dict(line.split("\t", 1) for line in flags.splitlines())

    def flag(self, name: str) -> Flag[Any] | None:
        if name not in self._flags and (line := self.lines.get(name)):
            count, kind, default, choices, setting, *_ = *line.split("\t"), "", "", "", ""
            flag = declared(name, count, kind, default.split(), choices.split(), setting)
            self._flags[name] = flag
        return self._flags.get(name)

    @cached_property
    def checks(self) -> dict[str, set[str]]:
        lines = self.path.read_text("utf-8").split("\n!")[1:]
        return {digest: set(names) for digest, *names in map(str.split, lines)}


RELEASES = sorted((Release(path.stem) for path in FOLDER.glob("*.tsv")), key=lambda r: r.version)
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]


def named(text: str) -> Release:
    """From 0.14, 0.14.1 or core_v0.14.0. Raises ValueError."""
    number = _NUMBER.fullmatch(text.strip())
    version = (int(number[1]), int(number[2])) if number else None
    if version is None or (release := nearest(version)).version != version:
        raise ValueError(f"must be a release from {OLDEST.name} to {NEWEST.name}, not {text!r}")
    return release


def nearest(version: Version) -> Release:
    return next((release for release in RELEASES if release.version >= version), NEWEST)


@lru_cache(maxsize=1024)
def having(flag: str) -> list[Release]:
    return [release for release in RELEASES if flag in release.lines]
