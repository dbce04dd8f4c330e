"""Python files as text and as trees."""

import ast
import os
import warnings
from functools import lru_cache
from pathlib import Path

LARGEST = 4 << 20  # Megatron's longest file has 0.3 MB


def text(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        if path.is_file() and path.stat().st_size <= LARGEST:
            return path.read_text("utf-8-sig", errors="replace")
    except (OSError, ValueError):
        pass
    return ""


@lru_cache(maxsize=64)
def tree(source: str) -> ast.Module | None:
    """None if it is not Python, or is a later Python than this one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def exists(path: Path) -> bool:
    """False also in a folder that cannot be entered."""
    return os.path.isfile(path)  # noqa: PTH113


def stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
