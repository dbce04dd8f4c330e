"""A script's edits as a diff, and written back into its files."""

import codecs
import difflib
import os
from pathlib import Path

from engines.errors import UserError, explained
from engines.files import replace_file
from engines.shell import files
from engines.shell.script import Script
from profiles.core.schema import Spec
from profiles.kinds.script import edits
from profiles.kinds.script.spec import ScriptSpec


def originals(spec: ScriptSpec, edited: Script) -> dict[str, str]:
    """The text of each file before the edits."""
    known = spec.opened.script.texts
    return {path: known[path] if path in known else on_disk(path) or "" for path in edited.texts}


def on_disk(path: str) -> str | None:
    try:
        return files.with_unix_line_ends(files.read_text(Path(path)))
    except UserError:
        return None


def diff(spec: Spec) -> str:
    """Empty if nothing is edited. Raises UserError if an edit cannot be made."""
    script = _script_of(spec)
    return diff_of(script, edits.edited(script))


def diff_of(spec: ScriptSpec, edited: Script) -> str:
    lines: list[str] = []
    for path, before in originals(spec, edited).items():
        name = path.removeprefix(f"{Path.cwd()}/")
        old, new = (text.removesuffix("\n").split("\n") for text in (before, edited.texts[path]))
        lines += difflib.unified_diff(old, new, name, name, n=2, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def write_back(spec: Spec) -> list[str]:
    """Returns the files that changed. Each keeps its line ends and its permissions."""
    script = _script_of(spec)
    edited = edits.edited(script)
    changed = {p: text for p, text in originals(script, edited).items() if text != edited.texts[p]}
    for path, before in changed.items():  # all are checked before any is written
        if on_disk(path) != before:
            raise UserError(f"{path} has changed since it was read, so nothing was written")
        if not os.access(path, os.W_OK) or not os.access(Path(path).resolve().parent, os.W_OK):
            raise UserError(f"{path} or its folder is read-only for you, so nothing was written")
    for path in changed:
        with explained(f"write {path}"):
            old, new = Path(path).read_bytes(), edited.texts[path].encode()
            new = new.replace(b"\n", b"\r\n") if b"\r\n" in old else new
            replace_file(
                Path(path).resolve(), codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + new
            )
    return [*changed]


def _script_of(spec: Spec) -> ScriptSpec:
    if not isinstance(spec, ScriptSpec):
        raise UserError("this is a profile with no script of its own to change")
    return spec
