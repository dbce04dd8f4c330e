"""What an interpreter lacks for the workload, and how to get it."""

import shutil
from pathlib import Path

from engines import interpreters

_BUILD = "in moetui's folder, run pip install ./ext"


def advice() -> str:
    if any(map(shutil.which, ("c++", "g++", "clang++"))):
        return _BUILD
    return f"no C++20 compiler is on PATH; with one, such as g++ 11 or later, {_BUILD}"


def lacking(python: str, cwd: Path | None = None) -> str | None:
    """Raises UserError if it is no Python."""
    found = interpreters.probe(python, "mlx", "moetui_prefetch", cwd=cwd)
    if found.version < (3, 11):
        return f"the prefetch workload needs Python 3.11 or later, which {python} is not"
    names = [name for name, version in found.packages.items() if version is None]
    return (
        f"{' and '.join(names)} {'are' if names[1:] else 'is'} missing: {advice()}"
        if names
        else None
    )
