"""Gives a gzipped log, or TensorBoard's events, as a plain file that has no name.

The file lies in the temporary folder, not in a home with its quota, and goes with the process.
"""

import os
import threading
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from engines.errors import UserError, explained

GZIP = b"\x1f\x8b"
_LARGEST = 64 << 30  # bytes, unpacked
_MOST_KEPT = 8
_PIECE = 1 << 20


@dataclass
class _Copy:
    file: BinaryIO
    read_to: dict[Path, int] = field(default_factory=dict)  # of event files


_copies: dict[tuple[object, ...], _Copy] = {}
_lock = threading.Lock()


def of_gzip(path: Path, status: os.stat_result) -> int:
    """A descriptor, for the caller to close."""
    key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
    with _lock, explained(f"unpack {path} in the temporary folder"):
        copy = _copies.pop(key, None) or _gunzipped(path)
        return _keep(key, copy)


def of_events(path: Path) -> int:
    """The same. It grows by what has been added since the last call."""
    from engines.logs.io import tensorboard

    with _lock, explained(f"read {path}"):
        if not (files := tensorboard.files_of(path)):
            raise UserError(f"{path} is a folder with no logs of torchrun's or TensorBoard's")
        copy = _copies.pop((path,), None)
        sizes = {file: file.stat().st_size for file in files}
        if copy is None or any(sizes.get(file, -1) < end for file, end in copy.read_to.items()):
            copy = _empty()
        for file in (file for file in files if sizes[file] > copy.read_to.get(file, 0)):
            with file.open("rb") as events:
                events.seek(copy.read_to.get(file, 0))
                copy.read_to[file] = tensorboard.write_lines(events, copy.file)
        return _keep((path,), copy)


def _keep(key: tuple[object, ...], copy: _Copy) -> int:
    copy.file.flush()
    _copies[key] = copy
    while len(_copies) > _MOST_KEPT:
        _copies.pop(next(iter(_copies))).file.close()
    return os.dup(copy.file.fileno())


def _empty() -> _Copy:
    import tempfile  # with gzip, a twentieth of the time that a search takes

    return _Copy(tempfile.TemporaryFile())


def _gunzipped(path: Path) -> _Copy:
    import gzip

    copy = _empty()
    try:
        with gzip.open(path) as packed:
            while piece := packed.read(_PIECE):
                if copy.file.tell() + copy.file.write(piece) > _LARGEST:
                    raise UserError(f"{path} holds over {_LARGEST >> 30} GiB: unpack it yourself")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        copy.file.close()
        raise UserError(f"{path} is cut short or damaged: `gzip -dc` gives what is left") from error
    return copy
