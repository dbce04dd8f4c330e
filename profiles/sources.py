"""Tells a profile from a file that has to be imported."""

import re
from pathlib import Path

from engines.errors import explained

_PROFILE_LINE = re.compile(
    rb"^\s*(?:(?:format|kind|script|extends) +=|\[(?:megatron|launch)\]\s*$)", re.M
)
_LOOKED_AT = 64 << 10


def is_profile(path: Path) -> bool:
    """By its suffix or, failing that, by a line that TOML has and bash cannot."""
    if path.suffix.lower() in (".toml", ".sh", ".sbatch", ".slurm", ".json") or not path.is_file():
        return path.suffix.lower() == ".toml"
    with explained(f"open {path}"), path.open("rb") as file:
        return bool(_PROFILE_LINE.search(file.read(_LOOKED_AT).removeprefix(b"\xef\xbb\xbf")))
