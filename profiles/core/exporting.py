"""The script that `moetui export` prints.

Import reads training and vLLM from a script's own commands. Any other profile is carried at the
end of its script, as comments.
"""

import re
import zlib
from pathlib import Path

from engines.errors import UserError
from profiles.core.profile import EXTENDS, Profile
from profiles.document.document import Document
from profiles.document.values import Values, dumps

_HEADING = "\n# For moetui import: the profile of the script above, whose checksum is "
_CARRIED = re.compile(rf"{re.escape(_HEADING)}(\w+)\n((?:#\|.*\n)+)\s*\Z")


def script(profile: Profile, text: str | None = None) -> str:
    text = text or profile.script()
    if profile.kind.hooks.importer:
        return text
    toml = dumps({key: value for key, value in profile.values.items() if key != EXTENDS})
    comments = "".join(f"#|{line}\n" for line in toml.rstrip("\n").split("\n"))
    return f"{text}{_HEADING}{_checksum(text)}\n{comments}"


def carried(path: Path, text: str) -> Values | None:
    if not (found := _CARRIED.search(text)):
        return None
    if found[1] != _checksum(text[: found.start()]):
        raise UserError(f"{path} was edited after its export, so the profile at its end is stale")
    return Document(path, re.sub(r"(?m)^#\|", "", found[2]), None).values


def _checksum(text: str) -> str:
    """Whatever its line ends have become since."""
    content = text.encode(errors="surrogateescape").translate(None, b"\r\n")
    return f"{zlib.crc32(content):08x}"
