"""A profile's content as a flat map from keys to values."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import tomlkit
from tomlkit import items

from engines.jobs.words import Expand
from engines.megatron.args import FLAGS


class Number(str):
    """A TOML number as it was spelled, so that `1e-4` reaches the job as `1e-4`."""


Key = tuple[str, ...]
Value: TypeAlias = bool | str | Expand | list["Value"] | dict[str, "Value"]
Values = dict[Key, Value]

_OPTION_TABLES = {("launch", "torchrun"), ("launch", "slurm"), ("launch", "srun")}


def dotted(key: Key) -> str:
    return ".".join(key)


def parse_key(text: str) -> Key:
    """`megatron.num-layers` as a key. A flag's or variable's own name may hold dots."""
    table, _, rest = text.strip().partition(".")
    if table.lower() in ("megatron", "env", "vars"):
        return canonical((table, rest) if rest else (table,))
    return canonical(tuple(text.strip().split(".", 2)))


def canonical(key: Key) -> Key:
    """One spelling for the keys that people type in several. Names we do not know stay as typed."""
    result: Key = ()
    for part in map(str.strip, key):
        if result == ("megatron",):
            flag = part.lstrip("-").lower().replace("_", "-")
            part = flag if flag in FLAGS else part.lstrip("-")
        elif result in _OPTION_TABLES:
            part = part.lstrip("-").lower().replace("_", "-")
        elif result not in (("env",), ("vars",)):
            part = part.lower().replace("-", "_")
        result += (part,)
    return result


def leaves(table: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Value]]:
    """Every value in a parsed TOML table, under its key as typed."""
    for name, item in table.items():
        if isinstance(item, Mapping) and not _is_expand(item):
            yield from leaves(item, (*above, name))
        else:
            yield (*above, name), from_toml(item)


def from_toml(item: Any) -> Value:
    if isinstance(item, bool | items.Bool):
        return bool(item)
    if isinstance(item, items.Integer | items.Float):
        return Number(item.as_string())
    if isinstance(item, list):
        return [from_toml(element) for element in item]
    if isinstance(item, Mapping):
        if _is_expand(item):
            return Expand(str(item["expand"]))
        return {name: from_toml(element) for name, element in item.items()}
    return str(item) if isinstance(item, str) else str(item.as_string())  # a date is its text


def to_toml(value: Value) -> Any:
    if isinstance(value, Number):
        return tomlkit.value(value)
    if isinstance(value, str):
        # Spelled for TOML 1.0, which has no \e: Python's own reader must open what we write.
        escaped = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: _escape(match[0]), value)
        return tomlkit.value(f'"{escaped}"')
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(to_toml, value))
        return array
    if isinstance(value, Expand | dict):
        table = tomlkit.inline_table()
        fields = {"expand": value.template} if isinstance(value, Expand) else value
        table.update({name: to_toml(field) for name, field in fields.items()})
        return table
    return value


def as_text(value: Value) -> str:
    if isinstance(value, list):
        return " ".join(map(as_text, value))
    return value.template if isinstance(value, Expand) else str(value)


def nested(values: Mapping[Key, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        table = tree
        for part in key[:-1]:
            if not isinstance(table.get(part), dict):
                table[part] = {}
            table = table[part]
        table[key[-1]] = value
    return tree


def dumps(values: Values) -> str:
    """Line by line, as tomlkit takes time by the square of a table's length."""
    tree = nested({key: tomlkit.item(to_toml(value)).as_string() for key, value in values.items()})
    return "\n".join(_tables(tree, ()))


def _tables(tree: dict[str, Any], path: Key) -> Iterator[str]:
    lines = [f"{_key(name)} = {text}\n" for name, text in tree.items() if isinstance(text, str)]
    if lines:
        yield f"[{'.'.join(map(_key, path))}]\n" * bool(path) + "".join(lines)
    for name, table in tree.items():
        if isinstance(table, dict):
            yield from _tables(table, (*path, name))


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else str(to_toml(name).as_string())


def _is_expand(table: Mapping[str, Any]) -> bool:
    return list(table) == ["expand"] and isinstance(table["expand"], str)


def _escape(character: str) -> str:
    short = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\t": r"\t", "\r": r"\r"}
    return short.get(character) or f"\\u{ord(character):04x}"
