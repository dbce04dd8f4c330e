"""Writes an import's profiles: all of them, or none."""

import itertools
import os
import re
from pathlib import Path

from engines.errors import UserError
from profiles.document import store
from profiles.document.document import MAX_BYTES
from profiles.document.fields import require_text
from profiles.document.values import dumps
from profiles.importing.results import Import, Imported


def names_for(path: Path, count: int) -> list[str]:
    """Names that sort in the order of the launches."""
    stem = re.sub(r"[^\w.+-]+", "-", path.stem).lstrip(".+-")[:50].rstrip("-") or "imported"
    if count == 1:
        return [stem]
    return [f"{stem}-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def write(found: Import, folder: Path) -> list[Path]:
    """Never overwrites. Raises UserError if a value is unresolved."""
    if found.unresolved:
        raise UserError("\n".join(each.request for each in found.unresolved))
    texts = list(map(_text, found.launches))
    written: list[Path] = []
    try:
        for path, text in zip(_free_paths(found, folder), texts, strict=True):
            written.append(store.create(path, text).path)
    except BaseException:
        for path in written:
            path.unlink(missing_ok=True)
        raise
    return written


def _text(launch: Imported) -> str:
    origin = "".join(filter(str.isprintable, Path(launch.where).name))
    text = f"# Imported from {origin}\n{dumps(launch.values)}"
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise UserError(f"{launch.where}: the profile would be larger than {MAX_BYTES >> 10} KiB")
    for line in text.split("\n"):
        require_text(line)
    return text


def _free_paths(found: Import, folder: Path) -> list[Path]:
    """With one suffix for all, so that they still sort together."""
    suffixes = ("" if number == 1 else f"-{number}" for number in itertools.count(1))
    choices = ([f"{launch.name}{suffix}.toml" for launch in found.launches] for suffix in suffixes)
    names = next(
        names
        for names in choices
        if not any(
            os.path.lexists(where / name) for where in (folder, store.BUNDLED) for name in names
        )
    )
    return [folder / name for name in names]
