"""Tells a profile from a script, and both from a file that has to be imported."""

import re
from pathlib import Path

from engines.errors import explained

_PROFILE_LINE = re.compile(
    rb"^\s*(?:(?:format|kind|script|extends|source) +=|\[(?:megatron|launch|vars)\]\s*$)", re.M
)
SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".pbs", ".job")
_OTHER_SUFFIXES = (".json", ".jsonl", ".log", ".out", ".err", ".txt", ".csv", ".py", ".yaml")
_SHELL = re.compile(rb"\A#!.*\b(?:ba|da|z|k)?sh\b|^#SBATCH\s", re.M)
_LOOKED_AT = 64 << 10


def is_profile(path: Path) -> bool:
    """By its suffix or, failing that, by a line that TOML has and bash cannot."""
    if path.suffix.lower() in (".toml", ".json", *SCRIPT_SUFFIXES) or not path.is_file():
        return path.suffix.lower() == ".toml"
    start = _start_of(path)
    return bool(_PROFILE_LINE.search(start)) and not _SHELL.search(start)


def is_script(path: Path) -> bool:
    """By its suffix, its first line, its directives or its launcher."""
    suffix = path.suffix.lower()
    if suffix in (".toml", *_OTHER_SUFFIXES, *SCRIPT_SUFFIXES) or not path.is_file():
        return suffix in SCRIPT_SUFFIXES
    start = _start_of(path)
    return bool(_SHELL.search(start) or re.search(rb"^\s*(?:torchrun|srun|export) ", start, re.M))


def _start_of(path: Path) -> bytes:
    with explained(f"open {path}"), path.open("rb") as file:
        return file.read(_LOOKED_AT).removeprefix(b"\xef\xbb\xbf")
