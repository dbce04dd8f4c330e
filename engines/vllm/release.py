"""Releases of vLLM, and the flags that each one's parsers take.

A file in `releases` is one release's table, as `tests/rigs/vllm/dump_flags.py` prints it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

Version = tuple[int, int]
Command = Literal["serve", "throughput", "load"]  # the last is `vllm bench serve`
_TABLES = Path(__file__).with_name("releases")
_NUMBER = re.compile(r"[vV]?([0-9]{1,3})\.([0-9]{1,3})(?![0-9])[\w.+-]*")


class Flag(NamedTuple):
    name: str  # without dashes; the same for each of its spellings
    is_off: bool  # this spelling turns a switch off
    nargs: str  # as in argparse
    # text, whole, size, length, real or json; name is text in any case, and table is JSON or text.
    kind: str  # with ? it also takes None
    choices: tuple[str, ...]  # for JSON, its keys
    is_open: bool  # a plug-in can add to the choices
    bounds: tuple[str, ...]  # such as >0
    default: str


@dataclass(frozen=True)
class Release:
    version: Version
    source: Literal["stated", "installed", "assumed"]

    def __str__(self) -> str:
        return f"vLLM {text_of(self.version)}"

    @property
    def is_known(self) -> bool:
        return self.source != "assumed"

    @property
    def nearest(self) -> list[Version]:
        """Its own table, or else those on either side of it."""
        before = [each for each in tabled() if each <= self.version][-1:]
        after = [each for each in tabled() if each >= self.version][:1]
        return sorted({*before, *after})

    def flag(self, spelling: str, command: Command = "serve") -> Flag | None:
        tables = (flags_of(version, command) for version in self.nearest)
        return next((table[spelling] for table in tables if spelling in table), None)


def version_of(text: str) -> Version | None:
    number = _NUMBER.fullmatch(text.strip())
    return (int(number[1]), int(number[2])) if number else None


def text_of(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def newest() -> Release:
    return Release(tabled()[-1], "assumed")


def installed_with(program: Path) -> Release | None:
    """In the environment that has this interpreter or `vllm` in its `bin`. Nothing is run."""
    for folder in program.parent.parent.glob("lib*/python*/*-packages/vllm-*.dist-info"):
        version = version_of(folder.stem.removeprefix("vllm-"))
        if version and version > (0, 1):  # a build without git tags may be of any age
            return Release(version, "installed")
    return None


@cache
def tabled() -> list[Version]:
    return sorted(filter(None, (version_of(path.stem) for path in _TABLES.glob("*.tsv"))))


@cache
def flags_of(version: Version, command: Command) -> Mapping[str, Flag]:
    """By each spelling, with its dashes."""
    flags = {}
    for line in (_TABLES / f"{text_of(version)}.tsv").read_text("utf-8").splitlines():
        commands, spellings, count, kind, choices, bounds, default = (line + "\t" * 6).split("\t")[
            :7
        ]
        if command in commands.split(","):
            names = spellings.split()
            name = next((each for each in names if each.startswith("--")), names[0]).lstrip("-")
            listed, limits = _items(choices.removeprefix("+")), _items(bounds)
            for each in names:
                flags[each.removeprefix("!")] = Flag(
                    name, each[0] == "!", count, kind, listed, choices[:1] == "+", limits, default
                )
    return flags


def _items(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()
