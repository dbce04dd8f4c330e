"""What an import finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engines.jobs.words import Word
from profiles.document.values import Values


@dataclass(frozen=True)
class Unresolved:
    name: str  # what `--var` takes
    where: str
    source: str

    @property
    def request(self) -> str:
        give = f"give it with --var {self.name}=VALUE"
        return f"{self.where}: {self.name} comes from {self.source}; {give}"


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
    def unresolved(self) -> list[Unresolved]:
        """Each name once."""
        named = [(each.name, each) for launch in self.launches for each in launch.unresolved]
        return list(dict(named).values())
