"""Files. A write leaves the old file or the whole new one, readable by the user alone."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_LEFT_OVER_S = 3600


def why_missing(path: Path | str) -> str | None:
    """None if the path is there. Unlike `exists`, it tells a locked folder from a missing file."""
    try:
        os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return "does not exist"
    except OSError as error:
        return f"cannot be reached: {error.strerror}"
    return None


def make_private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """Write `path`, keeping the permissions and group of a file already there."""
    with _staged(path, content) as staged:
        if path.exists():
            with suppress(PermissionError):  # a group that we are not in
                os.chown(staged, -1, path.stat().st_gid)
            shutil.copymode(path, staged)
        staged.replace(path)


def create_file(path: Path, content: bytes) -> None:
    """Write `path`, or raise FileExistsError. Unlike a rename, a link never overwrites."""
    with _staged(path, content) as staged:
        os.link(staged, path)


@cache  # once for each folder and process is enough
def remove_leftovers(folder: Path, pattern: str) -> None:
    """Of writes that were killed, long enough ago that none can still be under way."""
    with suppress(OSError):
        for path in folder.glob(pattern):
            if time.time() - path.lstat().st_mtime > _LEFT_OVER_S:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def _staged(path: Path, content: bytes) -> Iterator[Path]:
    remove_leftovers(path.parent, ".moetui-*.tmp")
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".moetui-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)  # NFS reports a full disk or quota only now
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
