"""Where profiles are kept: the user's own, a team's, and the read-only ones of moetui."""

import fcntl
import itertools
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines import home
from engines.errors import UserError, explained
from engines.files import create_file, make_private_folder, replace_file, why_missing
from profiles.document import sources
from profiles.document.document import Document

BUNDLED = Path(__file__).resolve().parents[1] / "examples"
_NAME = re.compile(r"\w[\w .+-]{0,99}")


class ChangedElsewhere(UserError):
    """The file is no longer what was read from it."""


def bundled() -> list[Path]:
    return sorted(BUNDLED.glob("*.toml"))


def saved() -> list[Path]:
    """The user's own, and then the team's."""
    folders = dict.fromkeys([home.profiles_folder(), *home.shared_profile_folders()])
    return [path for folder in folders for path in in_folder(folder)]


def in_folder(folder: Path) -> list[Path]:
    with explained(f"list the profiles in {folder}"):
        return sorted(
            (path for path in folder.glob("*.toml") if not path.name.startswith(".")), key=str
        )


def is_bundled(path: Path) -> bool:
    return Path(os.path.realpath(path)).parent == BUNDLED


def exists(path: Path) -> bool:
    # Unlike pathlib's, these say no rather than raise when a folder cannot be entered.
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def find(reference: str, *, beside: Path | None = None) -> Path:
    """A file, or the name of a saved, bundled or shared profile.

    With `beside`, the file that refers to it, relative paths and names start from that folder.
    """
    typed = home.typed_path(reference, beside.parent if beside else None)
    candidates = [typed]
    if "/" not in reference:
        name = reference.removesuffix(".toml") + ".toml"
        candidates += [typed.with_name(name)] if beside and reference.strip(".") else []
        candidates += [home.profiles_folder() / name, BUNDLED / name]
        candidates += [folder / name for folder in home.shared_profile_folders()]
    for path in candidates:
        if path != beside and exists(path):
            return Path(os.path.abspath(path))  # noqa: PTH100
    if "/" in reference:
        raise UserError(f"there is no profile at {typed}: it {why_missing(typed) or 'is a folder'}")
    names = ", ".join(path.stem for path in [*saved(), *bundled()])
    raise UserError(f"there is no file or profile named {reference!r}; the profiles are {names}")


def path_for(name: str, folder: Path | None = None) -> Path:
    """Where a new profile of this name goes."""
    name = name.strip().removesuffix(".toml")
    if not _NAME.fullmatch(name):
        raise UserError("a name has up to 100 letters, digits, spaces and . + - _")
    if exists(BUNDLED / f"{name}.toml"):
        raise UserError(f"{name} is a bundled profile: choose another name")
    return (folder or home.profiles_folder()) / f"{name}.toml"


def free_name(stem: str) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if not exists(home.profiles_folder() / f"{name}.toml"))


def create(path: Path, text: str) -> Document:
    content = text.encode()
    with explained(f"create {path}"):
        make_private_folder(path.parent)
        try:
            create_file(path, content)
        except FileExistsError:
            raise UserError(f"a profile named {path.stem} exists already") from None
    return Document(path, text, content)


def save(document: Document, *, overwrite: bool = False) -> Document:
    """Raises ChangedElsewhere, unless told to overwrite, if someone else wrote the file."""
    require_writable(document.path)
    path = document.path.resolve()  # write through a link, rather than replace it
    windows = b"\r\n" in (document.on_disk or b"")
    content = (document.text.replace("\n", "\r\n") if windows else document.text).encode()
    with explained(f"save {document.path}"):
        if not path.exists():
            if not overwrite:
                raise ChangedElsewhere(f"{document.path} was moved or deleted elsewhere")
            return create(document.path, document.text)
        with path.open("r+b") as locked:
            # Of two dashboards saving at once, the second must see what the first wrote.
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(locked, fcntl.LOCK_EX)
            if not overwrite and path.read_bytes() != document.on_disk:
                raise ChangedElsewhere(f"{document.path} was changed elsewhere")
            replace_file(path, content)
    return replace(document, on_disk=content)


def rename(path: Path, name: str) -> Path:
    require_writable(path)
    target = path_for(name, path.parent)
    with explained(f"rename {path}"):
        try:
            os.link(path, target, follow_symlinks=False)  # a rename would overwrite
        except FileExistsError:
            raise UserError(f"a profile named {target.stem} exists already") from None
        path.unlink()
    return target


def delete(path: Path) -> None:
    require_writable(path)
    with explained(f"delete {path}"):
        path.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    if sources.is_script(path):
        raise UserError(f"{path.name} is your script, and not a profile: moetui leaves it as it is")
    if is_bundled(path):
        raise UserError(f"{path.stem} is bundled and read-only: make a copy to change")
