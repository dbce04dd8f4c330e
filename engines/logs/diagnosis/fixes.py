"""What to try about a failure, from a team's own tables and the one in `fixes.toml`."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import re2  # type: ignore[import-untyped]

from engines import home

Settings = dict[str, str | bool]  # as `--set` takes them; false takes one away

BASES = {
    "maintainer": "the project's maintainers or documents",
    "user": "a user who had the same failure",
    "program": "the program's own message",
    "inferred": "inference; nobody has confirmed it",
}
_OWN = Path(__file__).with_suffix(".toml")
_LARGEST = 1 << 20  # bytes in a team's file
_SHAPES: dict[str, type] = {"kinds": list, "programs": list, "settings": dict}
_SHAPE_NAMES: dict[type, str] = {list: "a list", dict: "a table", str: "text"}
_TEXTS = ("line", "frames", "cause", "advice", "basis", "source")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)(?:([-+*/])(\d{1,9}(?:\.\d{1,9})?))?\}")
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,9})?")


@dataclass(frozen=True)
class Remedy:
    advice: str
    cause: str | None = None
    basis: str | None = None  # a key of BASES
    source: str | None = None
    settings: Settings = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Symptom:
    kind: str
    line: str
    frames: str = ""
    program: str | None = None
    values: Mapping[str, str] = field(default_factory=dict)  # the job's own, and `host`


class _Unfit(Exception):
    """An entry needs a value that the log does not give."""


def advice(kind: str, line: str) -> str:
    return for_kind(kind) if (found := known(Symptom(kind, line))) is None else found.advice


def for_kind(kind: str, host: str = "the host that failed") -> str:
    return str(_table(_OWN, 0)["kinds"][kind]).replace("{host}", host)


def known(symptom: Symptom) -> Remedy | None:
    for entry in _entries():
        if (groups := _match(entry, symptom)) is not None:
            with suppress(_Unfit):
                return _filled(entry, {"uid": str(os.getuid()), **symptom.values, **groups})
    return None


def complaint() -> str | None:
    """About a team's table that is left out. It must not keep anyone from their diagnosis."""
    for path in _teams_files():
        try:
            _read(path)
        except (OSError, ValueError) as error:
            return f"{path} was not used: {getattr(error, 'strerror', None) or error}."
    return None


def _entries() -> Iterator[dict[str, Any]]:
    for path in _teams_files():
        with suppress(OSError, ValueError):
            yield from _read(path)
    yield from _table(_OWN, 0)["fix"]


def _teams_files() -> list[Path]:
    named = filter(None, os.environ.get("MOETUI_FIXES", "").split(os.pathsep))
    own = home.profiles_folder().with_name("fixes.toml")
    return [own] * os.path.exists(own) + [*map(home.typed_path, named)]  # noqa: PTH110


def _read(path: Path) -> list[dict[str, Any]]:
    status = path.stat()
    if not path.is_file() or status.st_size > _LARGEST:
        raise ValueError(f"it must be a file of at most {_LARGEST >> 20} MiB")
    return _checked(path, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _table(path: Path, _written: int) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@lru_cache(maxsize=8)
def _checked(path: Path, written: int) -> list[dict[str, Any]]:
    table = _table(path, written)
    entries = table.get("fix", [])
    is_a_list = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if not is_a_list or (path != _OWN and table.keys() - {"fix"}):
        raise ValueError("each entry must begin with [[fix]]")
    for number, entry in enumerate(entries, 1):
        if fault := _fault_in(entry):
            raise ValueError(f"fix {number} {fault}")
    return list(entries)


def _fault_in(entry: dict[str, Any]) -> str | None:
    shapes: dict[str, type] = {**dict.fromkeys(_TEXTS, str), **_SHAPES}
    for key, value in entry.items():
        if key not in shapes:
            return f"has {key!r}, which is none of {', '.join(shapes)}"
        if not isinstance(value, shapes[key]):
            return f"needs {_SHAPE_NAMES[shapes[key]]} for {key}"
    if "advice" not in entry or not entry.keys() & {"line", "frames", "kinds"}:
        return "needs advice, and one of line, frames and kinds"
    if entry.get("basis", "user") not in BASES:
        return f"needs one of {', '.join(BASES)} for basis"
    if odd := [k for k in entry.get("kinds", []) if str(k) not in _table(_OWN, 0)["kinds"]]:
        return f"names {odd[0]!r}, which is no kind of failure"
    try:
        _expression(entry.get("line", "")), _expression(entry.get("frames", ""))
    except re2.error as error:
        return f"has a bad expression: {error.args[0].decode(errors='replace')}"
    return None


@lru_cache(maxsize=1024)
def _expression(text: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(text, options)


def _match(entry: dict[str, Any], symptom: Symptom) -> dict[str, str] | None:
    fits = symptom.kind in entry.get("kinds", [symptom.kind])
    fits = fits and symptom.program in entry.get("programs", [symptom.program])
    found = fits and _expression(entry.get("line", "")).search(symptom.line)
    if not found or not _expression(entry.get("frames", "")).search(symptom.frames):
        return None
    return {name: text for name, text in found.groupdict().items() if text}


def _filled(entry: dict[str, Any], values: Mapping[str, str]) -> Remedy:
    def fill(text: str, known: Mapping[str, str] = values) -> str:
        return _PLACEHOLDER.sub(lambda match: _value(known, *match.groups()), text)

    # Anything can write to a log, so only its numbers get into a setting.
    numbers = {name: text for name, text in values.items() if _NUMBER.fullmatch(text)}
    settings: Settings = {
        key: value if isinstance(value, bool) else fill(str(value), numbers)
        for key, value in _flat(entry.get("settings", {}))
    }
    cause = fill(entry["cause"]) if "cause" in entry else None
    return Remedy(fill(entry["advice"]), cause, entry.get("basis"), entry.get("source"), settings)


def _flat(table: dict[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{above}{key}.")
        else:
            yield above + key, value


def _value(values: Mapping[str, str], name: str, operator: str | None, operand: str) -> str:
    if name not in values or (operator and not _NUMBER.fullmatch(values[name])):
        raise _Unfit
    if not operator:
        return values[name]
    given, by = float(values[name]), float(operand)
    result = {"-": given - by, "+": given + by, "*": given * by, "/": given / (by or 1)}[operator]
    is_a_count = values[name].isdigit()
    if result <= 0 or (is_a_count and not result.is_integer()):
        raise _Unfit
    return str(int(result)) if is_a_count else f"{result:.6g}"
