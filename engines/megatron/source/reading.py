"""A checkout's own flags and checks, set beside those of its release."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from engines.megatron import releases
from engines.megatron.flags.spec import Flag
from engines.megatron.releases import Release
from engines.megatron.source import checks, files, imports
from engines.megatron.source.flags import Declarations
from engines.megatron.version import MegatronVersion

_PARSERS = (
    *checks.VALIDATORS[:2],
    "megatron/training/config/*.py",
    "megatron/training/*_config.py",
    "megatron/core/transformer/enums.py",
    "megatron/core/enums.py",
    *checks.VALIDATORS[2:],
)


def with_source(
    megatron: MegatronVersion, root: Path, script: Path | None, roots: Sequence[Path]
) -> tuple[MegatronVersion, list[Path]]:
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
    kept = checks.of_checkout(root).keys()
    # With so few, the validator is elsewhere, and nothing tells which checks it has changed.
    hides_checks = len(kept) < len(release.checks) // 10
    kept = release.checks.keys() if hides_checks else kept
    is_fork = differs or not release.checks.keys() <= kept
    major, minor = release.version
    earlier, later = (releases.nearest((major, minor + step)) for step in (-1, 1))
    is_before = not release.checks.keys() - earlier.checks.keys() <= kept
    neighbours = [*megatron.neighbours, *[earlier] * is_before]
    neighbours += [later] * bool(added & later.lines.keys())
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
        hides_checks=hides_checks and is_fork,
        lost_checks=_lost(kept, release, earlier, later) if is_fork else (),
        neighbours=tuple(dict.fromkeys(neighbours)),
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


def _lost(
    kept: Collection[str], release: Release, earlier: Release, later: Release
) -> tuple[frozenset[str], ...]:
    """The flags of each of the release's checks that the checkout has changed.

    A commit between two releases lacks some checks, and has others as its neighbour words them.
    """
    by_setting = defaultdict(list)
    for flag in filter(None, map(release.flag, release.lines)):
        by_setting[flag.setting].append(flag.name)

    def flags_of(settings: set[str]) -> frozenset[str]:
        return frozenset(f for name in settings for f in by_setting[_RENAMED.get(name, name)])

    reworded = [
        names
        for other in (earlier, later)
        for digest, names in other.checks.items()
        if digest in kept and digest not in release.checks
    ]
    gone = [flags_of(names) for digest, names in earlier.checks.items() if digest not in kept]
    lost = (
        flags_of(names)
        for digest, names in release.checks.items()
        if digest not in kept and not any(names <= other for other in reworded)
    )
    return tuple(own for own in lost if any(own & old in (own, old) for old in gone if old))
