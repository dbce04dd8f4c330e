"""Keeps what was learned from a large log, so that opening it again goes on from there.

This is only a cache: whatever goes wrong with it, the log is read afresh.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from engines import LOADED_AT, files, home
from engines.errors import UserError

State = TypeVar("State")

NOT_SAVED = {"saved": False}  # as the metadata of a dataclass's field
_MOST_LOGS = 64
_ENGINES = Path(__file__).parents[2]


def save(log: Path, parts: dict[str, object]) -> None:
    """`parts` are dataclasses."""
    body = json.dumps(parts, default=_saved_fields).encode()
    with suppress(OSError, UserError):
        path = _path(log)
        files.make_private_folder(path.parent)
        files.replace_file(path, _seal(body) + b"\n" + body)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_LOGS]:
            old.unlink()


def load(log: Path) -> dict[str, Any] | None:
    with suppress(OSError, UserError):
        seal, _, body = _path(log).read_bytes().partition(b"\n")
        if seal == _seal(body):
            return dict(json.loads(body))
    return None


def revive(kind: type[State], saved: object) -> State:
    """Raises ValueError if it does not fit."""
    from pydantic import TypeAdapter  # too slow an import for the first frame

    return TypeAdapter(kind).validate_python(saved)


def _saved_fields(state: Any) -> dict[str, object]:
    return {f.name: getattr(state, f.name) for f in fields(state) if f.metadata != NOT_SAVED}


def _path(log: Path) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(log))).hexdigest()[:32]
    return home.scratch_folder() / "readings" / name


def _seal(body: bytes) -> bytes:
    return hashlib.sha256(_our_code() + body).hexdigest().encode()


@cache
def _our_code() -> bytes:
    """Any other version of the code or its data might make something else of the same log."""
    paths = (path for path in _ENGINES.rglob("*") if path.suffix not in ("", ".pyc"))
    sources = sorted(filter(Path.is_file, paths))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()
    if any(path.stat().st_ctime > LOADED_AT for path in sources):
        return os.urandom(len(digest))  # upgraded while open: share nothing with other processes
    return digest
