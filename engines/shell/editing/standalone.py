"""A script as one file that can be saved anywhere, with its edited files written in."""

import re
import shlex
from collections.abc import Collection

from engines.errors import UserError
from engines.shell.editing import copies
from engines.shell.editing import text as texts
from engines.shell.script import Script

_OWN_NAME = re.compile(r"(?<!\\)\$(?:0|\{0(?=\W))")
_VARIABLE = "moetui_script"


def text_of(script: Script, changed: Collection[str], is_batch: bool) -> str:
    inlined = copies.Copies(script, None, is_batch)
    text = inlined.redirect({*changed} - {script.file})
    if inlined.missed:
        raise UserError(
            f"the edits to {inlined.missed[0]} cannot be put into one script."
            " Write them back to the file, with `moetui diff --write`."
        )
    runs_itself = any(each.path == script.file for each in script.read().report.includes)
    return text if is_batch or runs_itself else _in_its_old_place(text, script.file)


def _in_its_old_place(text: str, path: str) -> str:
    """Its neighbours stay where they are, and it finds them through $0."""

    def renamed(match: re.Match[str]) -> str:
        if texts.context(text, match.start()).opener in ("'", "<<'", "#"):
            return match[0]
        return f"${{{_VARIABLE}" + "}" * (match[0] == "$0")

    changed = _OWN_NAME.sub(renamed, text)
    if changed != text:
        changed = copies.before_first_command(changed, f"{_VARIABLE}={shlex.quote(path)}\n")
    return copies.with_own_source(changed, (path,))
