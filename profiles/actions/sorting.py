"""Picks the profiles of one kind out of many, without opening each as a profile."""

import tomllib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from engines.errors import UserError
from profiles.core.kind import Kind
from profiles.core.profile import MAX_EXTENDS
from profiles.document import store
from profiles.document.document import read


def of_kind(kind: Kind, paths: Iterable[Path]) -> list[Path]:
    """For a kind that its profiles have to name, themselves or through a parent."""
    return [path for path in paths if _named_kind(path) == kind.name]


def _named_kind(path: Path) -> str | None:
    with suppress(OSError, UserError, ValueError, RecursionError):
        for _ in range(MAX_EXTENDS + 1):
            kind, parent = _head(path, path.stat().st_mtime_ns)
            if kind is not None:
                return str(kind).strip().lower()
            if not isinstance(parent, str):
                break
            path = store.find(parent.strip(), beside=path)
    return None


@lru_cache(maxsize=8192)
def _head(path: Path, _written: int) -> tuple[object, object]:
    values = tomllib.loads(read(path).text)  # many times as fast as the parser that keeps comments
    return values.get("kind"), values.get("extends")
