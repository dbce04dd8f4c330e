"""The part of yq's language that turns a YAML file into flags.

As in yq, a scalar keeps its spelling and is compared as text. What is not modelled raises
ValueError, and so leaves the output unknown.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from engines.shell.commands.filters import Read
from engines.shell.expanding import patterns
from engines.shell.shell import Shell
from engines.shell.unknowns import MARK

Filter = Callable[[Any], list[Any]]
_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf'\s*(\.\.\.\s+comments\s*=\s*""|{_STRING}|\.(?:[\w-]+|{_STRING})?|\w+|[=!|]=|//|\S)'
)
_BY_PRECEDENCE = (("|",), (",",), ("=", "|="), ("or",), ("and",), ("==", "!="), ("//",), ("+",))
_NULLS = ("", "~", "null")
_HARMLESS_OPTIONS = ("e", "eval", "-r", "--raw-output", "-N", "-M", "--unwrapScalar")
_STAND_IN = "moetui-unknown-"


def run(shell: Shell, arguments: list[str], read: Read) -> str:
    expression, *names = (word for word in arguments if word not in _HARMLESS_OPTIONS)
    marks: list[str] = []

    def stand_in(mark: re.Match[str]) -> str:  # YAML cannot hold a mark
        marks.append(mark[0])
        return f"{_STAND_IN}{len(marks) - 1}-"

    text = MARK.sub(stand_in, read(names))
    shell.budget.spend(len(text) / 20)
    try:
        document = yaml.load(text, yaml.BaseLoader)
        results = _Parser(shell, expression).whole()(document)
        output = "".join(f"{_scalar(result)}\n" for result in results)
    except (yaml.YAMLError, TypeError, AttributeError, KeyError) as error:
        raise ValueError(expression) from error
    return re.sub(rf"{_STAND_IN}(\d+)-", lambda match: marks[int(match[1])], output)


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_scalar, value)) + "]"
    return "null" if value is None else value + ""


def _truth(holds: object) -> str:
    return "true" if holds else "false"


def _is_true(value: Any) -> bool:
    return value not in (None, "false", "null")


def _members(value: Any) -> list[Any]:
    return [*value.values()] if isinstance(value, dict) else [] if value is None else value + []  # noqa: RUF005


class _Parser:
    def __init__(self, shell: Shell, expression: str) -> None:
        self._shell, self._left = shell, _TOKEN.findall(expression)[::-1]

    def whole(self) -> Filter:
        result = self._binary(0)
        if self._left:
            raise ValueError(self._left[-1])
        return result

    def _skip(self, *tokens: str) -> str | None:
        return self._left.pop() if self._left and self._left[-1] in tokens else None

    def _closed_by(self, closer: str) -> Filter:
        inside = self._binary(0)
        if not self._skip(closer):
            raise ValueError(closer)
        return inside

    def _binary(self, level: int) -> Filter:
        if level == len(_BY_PRECEDENCE):
            return self._path()
        name = self._left[-1][1:]
        result = self._binary(level + 1)
        while operator := self._skip(*_BY_PRECEDENCE[level]):
            result = self._counted(_joined(operator, result, self._binary(level + 1), name))
        return result

    def _counted(self, inner: Filter) -> Filter:
        def counted(value: Any) -> list[Any]:
            results = inner(value)
            self._shell.budget.spend(len(results) / 10)
            return results

        return counted

    def _path(self) -> Filter:
        with self._shell.budget.deeper():
            result = self._term(self._left.pop())
        while self._left and (self._left[-1] == "[" or self._left[-1][0] == "."):
            step = self._index() if self._skip("[") else self._term(self._left.pop())
            result = self._counted(_joined("|", result, step))
        return result

    def _index(self) -> Filter:
        if self._skip("]"):
            return _members
        (key,) = self._closed_by("]")(None)
        return lambda value: [value[int(key)] if isinstance(value, list) else value.get(key)]

    def _term(self, token: str) -> Filter:
        if token == "." or token.startswith("..."):
            return lambda value: [value]
        if token[0] == ".":
            key = token[1:].strip('"')
            return lambda value: [None if value is None else value.get(key)]
        if token[0] == '"':
            return self._string(token)
        if token == "(":
            return self._closed_by(")")
        if token == "[":
            items = self._closed_by("]")
            return lambda value: [items(value)]
        if token in ("true", "false", "null") or token.isdecimal():
            return lambda _: [token]
        return self._function(token)

    def _string(self, token: str) -> Filter:
        pieces = re.split(r"\\\(([^()]*)\)", token[1:-1])
        texts = [json.loads(f'"{piece}"') for piece in pieces[::2]]
        fills = [_Parser(self._shell, piece).whole() for piece in pieces[1::2]]

        def filled(value: Any) -> list[Any]:
            values = [_scalar(fill(value)[0]) for fill in fills]
            return ["".join(a + b for a, b in zip(texts, [*values, ""], strict=True))]

        return filled

    def _function(self, name: str) -> Filter:
        given: list[Filter] = []
        if self._skip("("):
            given.append(self._binary(0))
            while self._skip(";"):
                given.append(self._binary(0))
            if not self._skip(")"):
                raise ValueError(name)

        def constants() -> list[Any]:
            return [result for argument in given for result in argument(None)]

        def substituted(text: str) -> str:
            expression, replacement = constants()
            if not (regex := patterns.regular(expression, text, self._shell.budget)):
                raise ValueError(expression)
            return regex.sub(lambda _: replacement, text)

        functions: dict[str, Filter] = {
            "select": lambda v: [v] * any(map(_is_true, given[0](v))),
            "map": lambda v: [[result for item in _members(v) for result in given[0](item)]],
            "with": lambda v: given[1](v) if given[0](v) == [v] else [v],
            "to_entries": lambda v: [[_entry(*pair) for pair in (v or {}).items()]],
            "keys": lambda v: [[*v.keys()]],
            "join": lambda v: [constants()[0].join(map(_scalar, v))],
            "sub": lambda v: [substituted(v)],
            "tostring": lambda v: [_scalar(v)],
            "length": lambda v: [str(len(v or ""))],
            "not": lambda v: [_truth(not _is_true(v))],
        }
        if name not in functions:
            raise ValueError(name)
        return functions[name]


def _entry(key: str, value: Any) -> dict[str, Any]:
    return {"key": key, "value": value}


def _joined(operator: str, left: Filter, right: Filter, name: str = "") -> Filter:
    """`name` is the key that the left side looks up, for an assignment."""

    def pairs(value: Any) -> Iterable[tuple[Any, Any]]:
        return ((a, b) for a in left(value) for b in right(value))

    def are_equal(a: Any, b: Any) -> bool:
        return bool(a == b or (b == "null" and (a is None or a in _NULLS)))

    joined: dict[str, Filter] = {
        "|": lambda v: [result for each in left(v) for result in right(each)],
        ",": lambda v: left(v) + right(v),
        "=": lambda v: [{**v, name: result} for result in right(v)],
        "|=": lambda v: [{**v, name: result} for result in right(v[name])],
        "or": lambda v: [_truth(_is_true(a) or _is_true(b)) for a, b in pairs(v)],
        "and": lambda v: [_truth(_is_true(a) and _is_true(b)) for a, b in pairs(v)],
        "==": lambda v: [_truth(are_equal(a, b)) for a, b in pairs(v)],
        "!=": lambda v: [_truth(not are_equal(a, b)) for a, b in pairs(v)],
        "//": lambda v: [*filter(_is_true, left(v))] or right(v),
        "+": lambda v: [_sum(a, b) for a, b in pairs(v)],
    }
    return joined[operator]


def _sum(a: Any, b: Any) -> Any:
    if isinstance(a, str) and re.fullmatch(r"[-\d.]+", a) and a.strip("-."):
        raise ValueError(a)  # yq would add numbers
    return b if a is None else a if b is None else a + b
