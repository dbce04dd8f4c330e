"""Keeps a dashboard's unsaved edits on disk, so that they outlive it.

Each dashboard writes only files of its own, `OWNER.PROFILE.json`, and holds a lock on `OWNER.lock`
while it has any. So the edits whose lock is free are those of a dashboard that has ended.
"""

import fcntl
import hashlib
import json
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from engines import home
from engines.errors import UserError, explained
from engines.files import make_private_folder, replace_file
from profiles.actions.draft import Edits

_FORMAT = 1
_RECHECK_S = 10  # where locks do not reach other hosts, another dashboard may take our files


@dataclass(frozen=True)
class Kept:
    file: Path
    edits: Edits
    holder: str  # the host and process that wrote it
    is_held: bool  # that dashboard is still open


class UnsavedEdits:
    """A thread does the writing, so that no edit waits for the disk."""

    def __init__(self, complain: Callable[[str], object]) -> None:
        self._complain = complain
        self._folder = home.jobs_folder().with_name("unsaved")
        self._owner = secrets.token_hex(8)
        self._wanted: tuple[Edits, ...] = ()
        self._taken: list[Path] = []
        self._written: dict[Path, Edits] = {}
        self._lock: int | None = None
        self._is_closed = self._has_failed = False
        self._changed = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)

    def of_others(self) -> list[Kept]:
        """Newest first. A file that cannot be read is left alone."""
        found = []
        with suppress(OSError):
            for file in self._folder.glob("*.json"):
                if not file.name.startswith(self._owner):
                    with suppress(OSError, ValueError, TypeError, KeyError):
                        found.append((file.stat().st_mtime_ns, _read(file)))
        return [kept for _, kept in sorted(found, key=lambda pair: pair[0], reverse=True)]

    def keep(self, edits: Iterable[Edits], taken: Iterable[Kept] = ()) -> None:
        """These, and no others. The files of `taken` go once ours are written."""
        wanted, files = tuple(edits), [kept.file for kept in taken]
        if self._is_closed or (wanted == self._wanted and not files):
            return
        self._wanted = wanted
        self._taken += files
        self._changed.set()
        if self._writer.ident is None:
            self._writer.start()

    def close(self, within_s: float) -> None:
        """What is kept stays, for the next dashboard."""
        self._is_closed = True
        self._changed.set()
        if self._writer.is_alive():
            self._writer.join(within_s)

    def _write_until_closed(self) -> None:
        is_last = False
        while not is_last:
            if not self._changed.wait(_RECHECK_S):
                with suppress(OSError):
                    self._written = {f: e for f, e in self._written.items() if f.exists()}
            self._changed.clear()
            is_last = self._is_closed
            try:
                with explained(f"keep unsaved edits in {self._folder}"):
                    self._write()
                self._has_failed = False
            except UserError as error:
                if not (self._has_failed or is_last):
                    self._complain(str(error))
                self._has_failed = True
        self._unlock()

    def _write(self) -> None:
        taken = [*self._taken]  # first: `keep` sets what replaces them before it adds to these
        wanted = {self._file_for(edits): edits for edits in self._wanted}
        for file, edits in wanted.items():
            if self._written.get(file) != edits:
                self._hold_lock()
                holder = f"{socket.gethostname()}, process {os.getpid()}"
                fields = {"format": _FORMAT, "holder": holder, "edits": asdict(edits)}
                replace_file(file, json.dumps(fields).encode())
                self._written[file] = edits
        for file in self._written.keys() - wanted.keys():
            file.unlink(missing_ok=True)
            del self._written[file]
        for file in taken:
            file.unlink(missing_ok=True)
            _lock_of(file).unlink(missing_ok=True)
            self._taken.remove(file)
        if not wanted:
            self._unlock()

    def _file_for(self, edits: Edits) -> Path:
        name = hashlib.sha256(os.fsencode(edits.path)).hexdigest()[:16]
        return self._folder / f"{self._owner}.{name}.json"

    def _hold_lock(self) -> None:
        make_private_folder(self._folder)
        if self._lock is None:
            self._lock = os.open(
                self._folder / f"{self._owner}.lock", os.O_RDWR | os.O_CREAT, 0o600
            )
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(self._lock, fcntl.LOCK_EX)

    def _unlock(self) -> None:
        if (lock := self._lock) is not None:
            self._lock = None
            with suppress(OSError):
                os.close(lock)
                (self._folder / f"{self._owner}.lock").unlink()


def _read(file: Path) -> Kept:
    fields = json.loads(file.read_bytes())
    if fields["format"] != _FORMAT:
        raise ValueError("from another release")
    edits = Edits(**fields["edits"])
    texts = (edits.path, edits.text, edits.saved_text, edits.on_disk or "")
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("damaged")
    return Kept(file, edits, str(fields["holder"]), _is_held(_lock_of(file)))


def _lock_of(file: Path) -> Path:
    return file.with_name(f"{file.name.partition('.')[0]}.lock")


def _is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
