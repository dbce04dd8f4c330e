"""The conditions that a checkout's validator asserts, to tell which of them a fork has changed."""

import ast
import zlib
from collections.abc import Iterator
from pathlib import Path

from engines.megatron.source import files

VALIDATORS = (
    "megatron/training/arguments.py",
    "megatron/arguments.py",  # up to 0.5
    "megatron/core/transformer/transformer_config.py",
    "megatron/core/model_parallel_config.py",
)
_HOLDERS = ("args", "self")


def of_checkout(root: Path) -> dict[str, set[str]]:
    """By a digest of each check and of the conditions around it, the settings that they read."""
    found: dict[str, set[str]] = {}
    for name in VALIDATORS:
        if tree := files.tree(files.text(root / name)):
            found.update(_checks(tree.body, 0, set()))
    return found


def _checks(body: list[ast.stmt], digest: int, read: set[str]) -> Iterator[tuple[str, set[str]]]:
    for node in body:
        if isinstance(node, ast.If | ast.Assert):
            inner, names = _digested(node.test, digest)
            if isinstance(node, ast.If):
                yield from _checks(node.body, inner, read | names)
                yield from _checks(node.orelse, inner ^ 1, read | names)
            elif read | names:
                yield f"{inner:08x}", read | names
        elif isinstance(node, ast.Raise) and read:
            yield f"{digest:08x}", read
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.For | ast.With | ast.Try):
            yield from _checks(node.body, digest, read)


def _digested(condition: ast.expr, digest: int) -> tuple[int, set[str]]:
    """Layout and comments do not count, and nor does the Python that parsed it."""
    words, names = [], set()
    for node in ast.walk(condition):
        match node:
            case ast.Attribute(value=ast.Name(id=holder), attr=name) if holder in _HOLDERS:
                words.append(name)
                names.add(name)
            case ast.Attribute(attr=word) | ast.Name(id=word) | ast.Constant(value=word):
                words.append(str(word))
            case ast.cmpop() | ast.operator() | ast.boolop() | ast.unaryop():
                words.append(type(node).__name__)
    return zlib.crc32(" ".join(words).encode(errors="replace"), digest), names
