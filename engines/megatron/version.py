"""The Megatron that judges a launch: a release, or a checkout of it, and how much is known."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from engines.megatron import releases
from engines.megatron.flags import catalogue
from engines.megatron.flags.spec import Flag
from engines.megatron.releases import Release


@dataclass(frozen=True, eq=False)
class MegatronVersion:
    release: Release
    origin: str = ""  # how it was found
    is_assumed: bool = False  # nothing tells which release the user has
    is_open: bool = False  # the script may take flags and choices that could not be seen
    root: Path | None = None  # of the checkout
    source_flags: Mapping[str, Flag[Any]] | None = None  # as read from it, and from the script
    is_fork: bool = False  # its flags or checks are not the release's
    hides_checks: bool = False  # a fork whose validator could not be read
    lost_checks: tuple[frozenset[str], ...] = ()  # the flags of each check that it has changed
    neighbours: tuple[Release, ...] = ()  # a commit between releases has rules of either
    replaces: Release | None = None  # the checkout's, where the profile sets another

    @property
    def name(self) -> str:
        return f"Megatron {self.release.name}"

    @property
    def title(self) -> str:
        return f"a fork of {self.name}" if self.is_fork else self.name

    @property
    def description(self) -> str:
        return f"{self.title} ({self.origin})" if self.origin else self.title

    @property
    def names(self) -> Collection[str]:
        return self.release.lines if self.source_flags is None else self.source_flags

    def flag(self, name: str) -> Flag[Any] | None:
        if self.source_flags is not None:
            return self.source_flags.get(name)
        return self.release.flag(name)

    def likely_meant(self, name: str) -> str | None:
        return _likely_meant(self, name)


@lru_cache(maxsize=1024)
def _likely_meant(megatron: MegatronVersion, name: str) -> str | None:
    return catalogue.likely_meant(name, megatron.names)


@cache
def stock(release: Release) -> MegatronVersion:
    return MegatronVersion(release)


ASSUMED = MegatronVersion(
    releases.NEWEST, "the newest, as no checkout was found", is_assumed=True, is_open=True
)
BUILT_IN = MegatronVersion(
    releases.NEWEST, "for the built-in trainer", is_assumed=True, is_open=True
)
