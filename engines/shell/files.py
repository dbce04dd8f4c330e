"""The only place that looks at the disk."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal

from engines.errors import UserError, explained
from engines.shell import limits
from engines.shell.parsing.words import Origin
from engines.shell.shell import Include, Shell
from engines.shell.state import Sink

_KINDS = {"d": stat.S_ISDIR, "f": stat.S_ISREG, "p": stat.S_ISFIFO, "S": stat.S_ISSOCK}
_KINDS |= {"b": stat.S_ISBLK, "c": stat.S_ISCHR}
_ACCESS = {"r": os.R_OK, "w": os.W_OK, "x": os.X_OK}
_OF_THIS_MACHINE = ("/proc/", "/sys/", "/dev/")  # the job's node has others
_HOLDS_FLAGS = re.compile(r"^\s*--[a-z][\w-]+(?:[ =:]|$)", re.MULTILINE)
FOLDER = "\0"  # in `State.files`, for one that the script makes


def read_text(path: Path) -> str:
    with explained(f"open {path}"):
        if not stat.S_ISREG(path.stat().st_mode):
            raise UserError(f"cannot open {path}: it is not a regular file")
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    if len(content) > limits.FILE_BYTES:
        size = f"{limits.FILE_BYTES >> 20} MiB"
        raise limits.PastLimit(str(path), f"the file is larger than {size}")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text: it holds a NUL character")
    return text


def with_unix_line_ends(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def text_of(shell: Shell, name: str) -> str | None:
    """What the script would find in this file, or None if that cannot be known."""
    path = shell.path(name)
    if path == "/dev/null":
        return ""
    if path is None or path in shell.state.files:
        return shell.state.files.get(path or "")
    if path in shell.assumptions.texts:
        return shell.assumptions.texts[path]
    if not path.startswith(_OF_THIS_MACHINE):
        shell.report.inputs[path] = None
        with suppress(UserError):
            text = with_unix_line_ends(read_text(Path(path)))
            shell.budget.spend(5 + len(text) / 1000)
            return text
    return None


def data_of(shell: Shell, name: str) -> str | None:
    """Like `text_of`. Settings are part of the job, unlike a list of hosts or the latest step."""
    text = text_of(shell, name)
    if text and (name.endswith((".yaml", ".yml")) or _HOLDS_FLAGS.search(text)):
        _include(shell, name, text, "data")
    return text


def script_of(
    shell: Shell, name: str, how: Literal["source", "shell", "program", "sbatch"]
) -> tuple[str, Origin] | None:
    """Like `text_of`, but a file that is there and unreadable is an error."""
    text, path = text_of(shell, name), shell.path(name)
    need(shell, name)
    if text is None and path and not path.startswith(_OF_THIS_MACHINE) and _is(path, "f"):
        try:
            read_text(Path(path))
        except UserError as error:
            raise shell.error(str(error)) from None
    if text is None:
        return None
    return text, Origin(label(shell, name), path=_include(shell, name, text, how))


def _include(
    shell: Shell, name: str, text: str, how: Literal["source", "shell", "program", "sbatch", "data"]
) -> str:
    """Its path, unless the script has written it itself."""
    path, state = shell.path(name), shell.state
    if path is None or path in state.files or path == os.devnull:
        return ""
    shell.report.texts[path] = text
    sourcing = (*map(shell.assuming, (state.file, *state.sourcing)),) if how == "source" else ()
    include = Include(path, shell.assuming(name), how, shell.callers, state.placement, sourcing)
    shell.report.includes.append(include)
    return path


def need(shell: Shell, name: str) -> None:
    if (path := shell.path(name)) and path not in shell.state.files:
        shell.report.needed[path] = None


def sink(shell: Shell, name: str) -> Sink:
    """Of output that goes to this file."""
    if name.startswith("/dev/") or not name:
        return []
    path = name if shell.is_absolute(name) else f"{shell.state.cwd}/{name}"
    return [shell.state.placement.on_host(path)]


def store(shell: Shell, name: str, text: str) -> None:
    """Remember what the script would write, since it may go on to read or submit it."""
    if path := shell.path(name):
        shell.budget.copied(len(shell.state.files))
        kept = text if len(text) <= limits.VALUE_LENGTH else shell.unknowns.output
        shell.state.files = {**shell.state.files, path: kept}


def passes(shell: Shell, test: str, path: str) -> bool:
    """`test` is the letter of a test such as `-d`."""
    if (written := shell.state.files.get(path)) is not None:
        return test in ("adersxw" if written == FOLDER else "aefrwx" + "s" * bool(written))
    shell.guesses += 1
    if path in shell.assumptions.supposed or path in shell.assumptions.texts:
        return test not in "dhL" or path in shell.assumptions.supposed
    if not (found := _is(path, test)):
        shell.report.doubts.append(path)
    return found


def is_folder(shell: Shell, path: str) -> bool:
    return shell.state.files.get(path) == FOLDER or _is(path, "d")


def _is(path: str, test: str) -> bool:
    try:
        status = os.stat(path, follow_symlinks=test not in "hL")  # noqa: PTH116
    except (OSError, ValueError):
        return False
    if test in _ACCESS:
        return os.access(path, _ACCESS[test])
    if test in "hL":
        return stat.S_ISLNK(status.st_mode)
    return status.st_size > 0 if test == "s" else _KINDS.get(test, bool)(status.st_mode)


def names_in(shell: Shell, folder: str) -> list[str]:
    names = []
    shell.budget.spend(2)
    with suppress(OSError, ValueError), os.scandir(shell.path(folder or ".") or "") as entries:
        for entry in entries:
            shell.budget.spend(0.5)
            names.append(entry.name)
    return sorted(name for name in names if name.isprintable())


def exists(shell: Shell, name: str) -> bool:
    path = shell.path(name)
    return path is not None and _is(path, "d" if name.endswith("/") else "e")


def label(shell: Shell, name: str) -> str:
    """How messages name a file: as the user would, from where they are."""
    path = shell.path(name) or shell.unknowns.shown(name)
    return path.removeprefix(f"{Path.cwd()}/")
