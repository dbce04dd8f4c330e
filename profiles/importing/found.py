"""What an import finds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from engines.jobs.words import Word
from profiles.values import Values


@dataclass(frozen=True)
class Unresolved:
    name: str  # what `--var` takes
    where: str
    source: str


@dataclass(frozen=True)
class Imported:
    name: str
    where: str
    values: Values  # an unresolved word is `{ expand = "${NAME}" }`
    script: Word
    args: tuple[Word, ...]  # exactly as bash would pass them
    env: Mapping[str, Word]
    world_size: int | None
    unresolved: list[Unresolved]  # only those that prevent a verdict
    lines: Mapping[str, str] = field(default_factory=dict)  # `file:line`, by dotted table
    lacks: str = ""  # why the profile is not yet whole


@dataclass(frozen=True)
class Import:
    launches: list[Imported]
    left_out: list[str]  # each is "file:line: text"

    @property
    def stray_flags(self) -> list[str]:
        """Lines of flags that bash would take for a command, as "file:line: --flag"."""
        found = (re.match(r".*?:\d+: (\S*)", note) for note in self.left_out)
        return [match[0] for match in found if match and match[1].startswith("--")]

    @property
    def unresolved(self) -> list[Unresolved]:
        """Each name once."""
        named = [(each.name, each) for launch in self.launches for each in launch.unresolved]
        return list(dict(named).values())
