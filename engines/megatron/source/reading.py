"""A checkout's own flags and checks, set beside those of its release."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from engines.megatron import releases
from engines.megatron.flags.spec import Flag
from engines.megatron.judge import Megatron
from engines.megatron.source import checks, files, imports
from engines.megatron.source.flags import Declarations

_PARSERS = (
    "megatron/training/arguments.py",
    "megatron/arguments.py",
    "megatron/training/config/*.py",
    "megatron/training/*_config.py",
    "megatron/core/transformer/enums.py",
    "megatron/core/enums.py",
    *checks.VALIDATORS[1:],
)


def with_source(
    megatron: Megatron, root: Path, script: Path | None, roots: Sequence[Path]
) -> tuple[Megatron, list[Path]]:
    """With the files that were read. It is unchanged if the checkout's parser cannot be read."""
    own = {path: files.text(path) for pattern in _PARSERS for path in root.glob(pattern)}
    reached = imports.of_launch(
        script, [path for path in own if path.name == "arguments.py"], [*roots, root]
    )
    sources = own | reached.sources
    found = Declarations(cache(lambda name: _class_named(name, sources, root)))
    for source in own.values():
        if "argparse_meta" in source and (tree := files.tree(source)):
            found.note_constants(tree)
    for source in own.values():
        _read(found, source)
    if "num-layers" not in found.flags:
        return megatron, [*sources]

    release = megatron.release
    stock = {name: flag for name in release.lines if (flag := release.flag(name))}
    differs = _differs(found.flags, stock)
    added = found.flags.keys() - stock.keys() if differs else set()
    for path in sorted(sources.keys() - own.keys()):
        _read(found, sources[path])
    for name in found.unseen_defaults & stock.keys():
        found.flags[name].default = stock[name].default
    kept = checks.of_checkout(root)
    lost = [names for digest, names in release.checks.items() if digest not in kept]
    is_fork = differs or bool(lost)
    major, minor = release.version
    earlier, later = (releases.nearest((major, minor + step)) for step in (-1, 1))
    # A commit between two releases has some checks as the other words them.
    reworded = [
        names
        for other in (earlier, later)
        if lost
        for digest, names in other.checks.items()
        if digest in kept and digest not in release.checks
    ]
    lost = [names for names in lost if not any(names <= other for other in reworded)]
    is_patched = any(
        re.search(r"validate_args *=|[\"'.]validate_args[\"']", source)
        for path, source in reached.sources.items()
        if not path.is_relative_to(root / "megatron")
    )
    return replace(
        megatron,
        is_open=is_patched or not (found.is_whole and reached.is_whole),
        source_flags=found.flags if is_fork else found.flags | stock,
        is_fork=is_fork,
        lost_checks=tuple(_flags_of(names, stock) for names in lost),
        neighbours=megatron.neighbours + (later,) * bool(added & later.lines.keys()),
    ), [*sources]


def _read(found: Declarations, source: str) -> None:
    is_the_factory = "class ArgumentGroupFactory" in source
    if ("add_argument(" in source or "ArgumentGroupFactory(" in source) and not is_the_factory:
        tree = files.tree(source)
        found.is_whole &= tree is not None
        found.read(tree or ast.Module([], []))


def _differs(own: Mapping[str, Flag[Any]], stock: Mapping[str, Flag[Any]]) -> bool:
    apart = [name for name in own.keys() ^ stock.keys() if not name.startswith(releases.OF_EXTRAS)]
    return bool(apart) or any(
        flag.choices and {*flag.choices} != {*stock.get(name, flag).choices}
        for name, flag in own.items()
    )


def _class_named(name: str, sources: Mapping[Path, str], root: Path) -> ast.ClassDef | None:
    """Among the files that have been read, or else in the module that one of them names."""
    imported = re.compile(rf"from (megatron[\w.]*) import (?:\([^)]*|.*)\b{name}\b")
    texts = [text for text in sources.values() if f"class {name}" in text]
    for text in sources.values() if not texts else []:
        if name in text and (module := imported.search(text)):
            path = root / module[1].replace(".", "/")
            texts += map(files.text, [path.with_suffix(".py"), *path.glob("*.py")])
    for text in texts:
        tree = files.tree(text) if f"class {name}" in text else None
        for node in tree.body if tree else []:
            if isinstance(node, ast.ClassDef) and node.name == name:
                return node
    return None


_RENAMED = {
    "num_moe_experts": "num_experts",
    "transformer_pipeline_model_parallel_size": "pipeline_model_parallel_size",
    "num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
    "num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
}


def _flags_of(settings: set[str], stock: Mapping[str, Flag[Any]]) -> frozenset[str]:
    wanted = {_RENAMED.get(name, name) for name in settings}
    return frozenset(name for name, flag in stock.items() if flag.setting in wanted)
