"""The flags that Python source declares, by `add_argument` or by Megatron's dataclass factory."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

from engines.megatron.flags.spec import Flag, declared

_SWITCHES = {"store_true": False, "store_false": True, "store_const": None, "count": None}
_UNSEEN = object()  # a value that only running the code would give
Keywords = dict[str, ast.expr]


class Declarations:
    def __init__(self, find_class: Callable[[str], ast.ClassDef | None]) -> None:
        self.flags: dict[str, Flag[Any]] = {}
        self.unseen_defaults: set[str] = set()
        self.is_whole = True  # no name is computed, and no unknown flag is let through
        self._find_class = find_class
        self._constants: Keywords = {}
        self._module_constants: Keywords = {}

    def note_constants(self, tree: ast.Module) -> None:
        """Of a module whose dataclasses may name them."""
        for node in tree.body:
            if isinstance(node, ast.Assign) and _is_data(node.value):
                self._module_constants[_name(node.targets[0])] = node.value

    def read(self, tree: ast.Module) -> None:
        calls: list[tuple[ast.Call, Keywords]] = []
        for node in _statements(tree.body):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_data(value):
                    self._constants[name] = value
                case ast.Expr(value=ast.Tuple(elts=[ast.Call() as call])):  # a stray comma
                    calls.append((call, dict(self._constants)))
                case ast.Expr(value=call) | ast.Assign(value=call) | ast.Return(value=call):
                    while isinstance(call, ast.Call):
                        calls.append((call, dict(self._constants)))
                        call = getattr(call.func, "value", None)
        for call, self._constants in calls:
            keywords = {each.arg: each.value for each in call.keywords if each.arg}
            if _name(call.func) == "add_argument":
                self._declare([self._value(name) for name in call.args], keywords)
                self.is_whole &= bool(call.args)
            elif _name(call.func) == "add_config_arguments":  # DeepSpeed's, which is not read
                self._declare(["--deepspeed"], {"action": ast.Constant("store_true")})
                self._declare(["--deepspeed_config"], {})
            elif _name(call.func) == "ArgumentGroupFactory" and call.args:
                self._of_dataclass(_name(call.args[0]), keywords)

    def _declare(self, names: list[Any], keywords: Keywords) -> None:
        def given(key: str) -> Any:
            return self._value(keywords[key]) if key in keywords else None

        action, default = given("action"), given("default")
        options = [name[2:] for name in names if isinstance(name, str) and name.startswith("--")]
        self.is_whole &= all(isinstance(name, str) for name in names)
        setting = given("dest") if isinstance(given("dest"), str) else "".join(options[:1])
        count = "1" if given("nargs") is None else str(given("nargs"))
        if _name(keywords.get("action")) == "BooleanOptionalAction":
            options, count = [*options, *(f"no-{name}" for name in options)], "0"
        elif isinstance(action, str) and action in _SWITCHES:
            count, default = "0", default if "default" in keywords else _SWITCHES[action]
        elif _UNSEEN in (action, given("nargs")):
            count = "*"
        kind, choices = _name(keywords.get("type")), _words(given("choices")) or []
        for name in options:
            flag = declared(name, count, kind, _words(default) or [], choices, setting)
            if earlier := self.flags.get(name):  # either may be the one that counts
                both = flag.choices and earlier.choices and (*earlier.choices, *flag.choices)
                flag.choices = tuple(dict.fromkeys(both))
            self.flags[name] = flag
            if _words(default) is None:
                self.unseen_defaults.add(name)

    def _of_dataclass(self, class_name: str, keywords: Keywords) -> None:
        excluded = _words(self._value(keywords.get("exclude"))) or []
        prefix = "".join(f"{word}_" for word in _words(self._value(keywords.get("prefix"))) or [])
        for name, field in dict(self._fields(class_name, 0)).items():
            options = _field_keywords(field.value)
            if name in excluded or self._value(options.get("init")) is False:
                continue
            setting = prefix + name
            own = {"dest": ast.Constant(setting), **_of_annotation(field.annotation)}
            if default := options.get("default") or options.get("default_factory"):
                own["default"] = default.body if isinstance(default, ast.Lambda) else default
            names = [setting]
            if _name(own.get("type")) == "bool":
                is_off = self._value(own.get("default")) is False
                own["action"] = ast.Constant("store_true" if is_off else "store_false")
                names = names if is_off else [f"no_{setting}", f"disable_{setting}"]
            elif "choices" not in own and self._members(_name(own.get("type"))):
                own["choices"] = own["type"]
            own |= _entries(_entries(self._resolved(options.get("metadata"))).get("argparse_meta"))
            flags = [f"--{name.replace('_', '-')}" for name in names]
            self._declare(_words(self._value(own.get("arg_names"))) or flags, own)

    def _fields(self, class_name: str, depth: int) -> Iterator[tuple[str, ast.AnnAssign]]:
        found = self._find_class(class_name) if depth < 8 else None
        self.is_whole &= found is not None
        self._constants = {**self._module_constants, **self._constants}
        for base in found.bases if found else []:
            yield from self._fields(_name(base), depth + 1)
        for node in found.body if found else []:
            if isinstance(node, ast.AnnAssign) and _name(node.annotation) != "ClassVar":
                yield _name(node.target), node

    def _members(self, class_name: str) -> list[str]:
        """Of an enumeration."""
        found = self._find_class(class_name) if class_name[:1].isupper() else None
        if not found or not any(_name(base).endswith("Enum") for base in found.bases):
            return []
        return [_name(node.targets[0]) for node in found.body if isinstance(node, ast.Assign)]

    def _resolved(self, node: ast.expr | None) -> ast.expr | None:
        return self._constants.get(node.id) if isinstance(node, ast.Name) else node

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Name(id=name) | ast.Call(ast.Name(id="list"), args=[ast.Name(id=name)]):
                if name not in self._constants:
                    return self._members(name) or _UNSEEN
                node = self._constants[name]
            case ast.Attribute(value=ast.Name(id=owner), attr=name) if name in self._members(owner):
                return name
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, RecursionError):
            return _UNSEEN


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for part in ("body", "orelse", "handlers", "finalbody"):
            yield from _statements(getattr(node, part, []))


def _is_data(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple | ast.Dict)


def _name(node: ast.AST | None) -> str:
    """The last name of `a.b`, or the first of `a[b]`."""
    node = node.value if isinstance(node, ast.Subscript) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _words(value: Any) -> list[str] | None:
    if value is _UNSEEN:
        return None
    values = value if isinstance(value, list | tuple | set) else [value]
    return [str(each) for each in values if each not in (None, "")]


def _entries(node: ast.expr | None) -> Keywords:
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else []
    return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}


def _field_keywords(value: ast.expr | None) -> Keywords:
    if isinstance(value, ast.Call) and _name(value.func) == "field":
        return {each.arg: each.value for each in value.keywords if each.arg}
    return {"default": value} if value else {}


def _of_annotation(node: ast.expr) -> Keywords:
    match node:
        case ast.BinOp(left=ast.Constant(value=None), right=inner) | ast.BinOp(left=inner):
            return _of_annotation(inner)
        case ast.Subscript(slice=inner):
            parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            if _name(node) == "Literal":
                kind = type(getattr(parts[0], "value", "")).__name__
                return {"type": ast.Name(kind), "choices": ast.List(parts)}
            if parts and re.fullmatch("[Ll]ist|[Tt]uple", _name(node)):
                return {**_of_annotation(parts[0]), "nargs": ast.Constant("+")}
            return _of_annotation(parts[0]) if parts else {}
    return {"type": node}
