"""What an interpreter lacks for the workload, and how to get it."""

import importlib.util
import shutil
from collections.abc import Iterable
from pathlib import Path

from engines import interpreters

_NEEDED = ("mlx", "moetui_prefetch")
_BUILD = "in moetui's folder, run pip install ./ext"


def lacking_here() -> str | None:
    return _explained(name for name in _NEEDED if not importlib.util.find_spec(name))


def lacking(python: str, cwd: Path) -> str | None:
    """Raises UserError if it is no Python."""
    found = interpreters.probe(python, *_NEEDED, cwd=cwd)
    if found.version < (3, 11):
        return f"the prefetch workload needs Python 3.11 or later, which {python} is not"
    return _explained(name for name, version in found.packages.items() if version is None)


def _explained(missing: Iterable[str]) -> str | None:
    if not (names := " and ".join(missing)):
        return None
    if any(map(shutil.which, ("c++", "g++", "clang++"))):
        return f"{names} not installed: {_BUILD}"
    return f"{names} not installed, and no C++20 compiler is on PATH: get one, then {_BUILD}"
