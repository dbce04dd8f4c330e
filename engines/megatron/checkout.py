"""Finds the Megatron that a launch would import, without importing it."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from engines.megatron import releases
from engines.megatron.releases import Release
from engines.megatron.source import files
from engines.megatron.version import ASSUMED, MegatronVersion

_INFO = "megatron/core/package_info.py"
_EARLY_PARSER = "megatron/arguments.py"  # up to 0.5
_MEGATRONS_SCRIPTS = re.compile(r"pretrain_(?:gpt|mamba|hybrid|bert|t5)\.py")
_FOLDERS_UP = 4  # as from examples/NAME/pretrain.py, in a checkout that pip has linked
_FRESH_S = 2.0
_MOST_ROOTS = 64


class Place(NamedTuple):
    """Where a launch's Python looks for modules, as this machine sees it."""

    script: Path | None
    python_path: tuple[Path, ...] = ()


class _Found(NamedTuple):
    megatron: MegatronVersion
    stamps: dict[Path, tuple[int, int] | None]
    looked: float


_found: dict[Place, _Found] = {}


def of(place: Place) -> MegatronVersion:
    """A checkout is read again only when one of its files has changed."""
    now, known = time.monotonic(), _found.get(place)
    if known and now - known.looked < _FRESH_S:
        return known.megatron
    if known and all(files.stamp(path) == stamp for path, stamp in known.stamps.items()):
        _found[place] = known._replace(looked=now)
        return known.megatron
    megatron, read = _look(place)
    _found[place] = _Found(megatron, {path: files.stamp(path) for path in read}, now)
    return megatron


@lru_cache(maxsize=64)
def as_release(release: Release, own: MegatronVersion, script_name: str) -> MegatronVersion:
    """The stock release that a profile sets, in place of the user's own."""
    is_open = not _MEGATRONS_SCRIPTS.fullmatch(script_name)
    replaces = None if own.is_assumed or own.release is release else own.release
    origin = "set by megatron_version"
    origin += f"; the checkout is {replaces.name}" if replaces else ""
    return MegatronVersion(release, origin, is_open=is_open, root=own.root, replaces=replaces)


def _look(place: Place) -> tuple[MegatronVersion, list[Path]]:
    above = [*place.script.parents[:_FOLDERS_UP]] if place.script else []
    roots = [*above[:1], *place.python_path[:_MOST_ROOTS], *above[1:]]
    watched = [root / _INFO for root in roots]
    root = next(filter(_is_a_checkout, roots), None)
    if root is None:
        return ASSUMED, watched
    from engines.megatron.source import reading

    megatron, read = reading.with_source(_by_its_number(root), root, place.script, roots)
    return megatron, watched + read


def _is_a_checkout(root: Path) -> bool:
    return any(files.exists(root / name) for name in (_INFO, _EARLY_PARSER))


def _by_its_number(root: Path) -> MegatronVersion:
    info = files.text(root / _INFO)
    parts = dict(
        re.findall(r"(?m)^(MAJOR|MINOR|PATCH|PRE_RELEASE)\b[^=\n]*= *[\"']?(\w{0,9})", info)
    )
    numbers = [parts.get(name, "") for name in ("MAJOR", "MINOR")]
    if not all(map(str.isdecimal, numbers)):
        is_early = files.exists(root / _EARLY_PARSER)
        release = releases.OLDEST if is_early else releases.NEWEST
        origin = f"the checkout {root} states no version"
        return MegatronVersion(release, origin, is_assumed=not is_early, is_open=True, root=root)
    major, minor = map(int, numbers)
    release, early = releases.nearest((major, minor)), parts.get("PRE_RELEASE", "")
    origin = f"the checkout {root} is {major}.{minor}.{parts.get('PATCH') or 0}{early}"
    neighbours: Sequence[Release] = [releases.nearest((major, minor - 1))] if early else []
    return MegatronVersion(release, origin, is_open=True, root=root, neighbours=tuple(neighbours))
