"""One TOML file. An edit gives a new document, with comments and order kept."""

import re
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError
from tomlkit.items import InlineTable

from engines.errors import UserError, explained
from profiles.document import sources
from profiles.document.fields import require_text
from profiles.document.values import (
    Key,
    Number,
    Value,
    Values,
    canonical,
    dotted,
    dumps,
    leaves,
    to_toml,
)

FORMAT = 1
MAX_BYTES = 256 << 10


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    on_disk: bytes | None = field(default=None, compare=False)  # as last read or written
    is_for_a_script: bool = False  # `path` is the script, and the text is nowhere on disk

    @cached_property
    def values(self) -> Values:
        """Raises UserError if the text is not TOML, or is from a newer release."""
        found = list(leaves(self._parse()))
        values = {canonical(key): value for key, value in found}
        if len(values) < len(found):
            spellings: dict[Key, Key] = {}
            for key, _ in found:
                if (first := spellings.setdefault(canonical(key), key)) != key:
                    twins = f"{dotted(first)} and {dotted(key)} are the same key"
                    raise UserError(f"{self.where(canonical(key))}: {twins}")
        version = str(values.get(("format",), FORMAT)).strip()
        if version != str(FORMAT):
            newer = re.fullmatch(r"[1-9][0-9]*", version)
            cause = "is from a newer moetui: upgrade to open it" if newer else "is not valid"
            raise UserError(
                f"{self.where(('format',))}: format {version} {cause}. This one reads {FORMAT}."
            )
        return values

    def with_value(self, key: Key, value: Value) -> "Document":
        # A `[table]` added among dotted keys would swallow the keys after it; an inline one cannot.
        for new_table in (tomlkit.table, tomlkit.inline_table):
            edited = self._assign(key, value, new_table)
            with suppress(UserError):
                if _apart_from(edited.values, key) == _apart_from(self.values, key):
                    return edited
        raise UserError(f"cannot set {dotted(key)} as {self.path} is laid out: edit the file")

    def without(self, key: Key) -> "Document":
        root = self._parse()
        table: Any = root
        for depth in range(1, len(key)):
            table = table.get(_as_typed(table, key[:depth]))
            if not isinstance(table, MutableMapping):
                return self
        if (name := _as_typed(table, key)) in table:
            del table[name]
        return replace(self, text=tomlkit.dumps(root))

    def where(self, key: Key) -> str:
        """`file:line` of a key. The parser keeps no positions, so see where a change would show."""
        if self.is_for_a_script:
            return self.path.name
        changed = self._assign(key, "\0changed", tomlkit.inline_table).text
        pairs = zip(self.text.split("\n"), changed.split("\n"), strict=False)
        line = next((number for number, (old, new) in enumerate(pairs, 1) if old != new), 1)
        return f"{self.path}:{line}"

    def _assign(self, key: Key, value: Value, new_table: Callable[[], object]) -> "Document":
        root = self._parse()
        table: MutableMapping[str, Any] = root
        for depth in range(1, len(key)):
            name = _as_typed(table, key[:depth])
            if not isinstance(table.get(name), MutableMapping):
                table[name] = (
                    tomlkit.inline_table() if isinstance(table, InlineTable) else new_table()
                )
            table = table[name]
        table[_as_typed(table, key)] = to_toml(value)
        return replace(self, text=tomlkit.dumps(root))

    def _parse(self) -> tomlkit.TOMLDocument:
        try:
            return tomlkit.parse(self.text)
        except ParseError as error:
            cause = str(error).rpartition(" at line ")[0]
            line = _line_of_first_error(self.text) if "already exists" in cause else error.line
            if cause.startswith("Unexpected character"):
                cause += " (text needs quotes, true is lower case, and .5 is 0.5)"
            raise UserError(f"{self.path}:{line}: not valid TOML: {cause}") from error
        except TOMLKitError as error:
            raise UserError(f"{self.path}:{_line_of_first_error(self.text)}: {error}") from error


def of(path: Path) -> Document:
    """The profile in this file, or one with no edits yet if the file is a script."""
    if not sources.is_script(path):
        return read(path)
    require_text(str(path))
    text = dumps({("format",): Number(FORMAT), ("source",): str(path)})
    return Document(path, text, is_for_a_script=True)


def read(path: Path) -> Document:
    with explained(f"open {path}"):
        if path.exists() and not path.is_file():
            raise UserError(f"cannot open {path}: it is not a regular file")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 10} KiB, the limit for a profile")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from error
    return Document(path, re.sub(r"\r\n?", "\n", text), content)


def _apart_from(values: Values, key: Key) -> Values:
    """Without the key, and without those above and below it."""
    return {k: v for k, v in values.items() if k[: len(key)] != key[: len(k)]}


def _as_typed(table: Mapping[str, Any], key: Key) -> str:
    """How the table spells the last part of `key`."""
    return next((name for name in table if canonical((*key[:-1], name)) == key), key[-1])


def _line_of_first_error(text: str) -> str:
    """tomlkit gives no line for a repeated key, but Python's own reader does."""
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if match := re.search(r"at line (\d+)", str(error)):
            return match[1]
    return str(text.count("\n") + 1)
