"""Which commit of the training code a job ran, and what had been changed since."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from engines.masking import MASK, Masker, is_secret

CHANGES = "changes.diff"
MOST_BYTES, _MOST_OF_A_FILE, _MOST_READ = 1 << 20, 256 << 10, 16 << 20
_TIMEOUT_S = 3  # a large checkout on NFS must not hold up a launch
_PRIVATE = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials"),
    *("*.pem", "*.key", "*.p12", "id_rsa*", "id_ed25519*", "id_ecdsa*", "*secret*", "*credential*"),
)
_DATA = ("*.jsonl", "*.csv", "*.tsv", "*.ipynb", "*.log")
_FILE = re.compile(r"^(?=diff --git )", re.MULTILINE)
# `api_key = "..."` in code, and `api_key: ...` in a configuration. The mask knows the shell's ways.
_QUOTED = re.compile(
    r"""(?<![\w-])([\w-]{1,99})["'\]]{0,2}(?:: \w+)? *[:=] *(["'])([^"'\n]{6,999})\2"""
)
_BARE = re.compile(
    r"^.[ \t-]{0,99}([\w-]{1,99}) *[:=] *()([\w+/=!@#%^&*~.-]{6,999})\r?$", re.MULTILINE
)
_CODE = re.compile(r"diff --git .*\.(?:py|cu|cpp|cc|h|c)\n")
_KEY = re.compile(r"-----(?:BEGIN|END) [A-Z ]*PRIVATE KEY")


def describe(code: Path) -> tuple[str | None, bool]:
    """The commit checked out around `code`, and whether tracked files differ from it."""
    commit = _git(code, "rev-parse", "--verify", "HEAD")
    changes = commit and _git(code, "status", "--porcelain", "--untracked-files=no")
    return commit and commit.strip(), bool(changes)


def changes(code: Path, mask: Masker) -> str:
    """A patch of tracked text files, without secrets. Its first lines say what it leaves out."""
    diff = ["diff", "HEAD", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames"]
    diff += ["--src-prefix=a/", "--dst-prefix=b/", "--submodule=short"]
    unwanted = [f"top,icase,glob)**/{name}" for name in (*_PRIVATE, *_DATA)]
    patch = _git(code, *diff, "--", ":/", *(f":(exclude,{each}" for each in unwanted))
    if patch is None:
        return f"# git gave no changes within {_TIMEOUT_S} s\n"
    names = _git(code, *diff, "--name-only", "--", *(f":({each}" for each in unwanted)) or ""
    notes = [f"# left out, as it may hold secrets or data: {name}\n" for name in names.splitlines()]
    kept, room, parts = [], MOST_BYTES, _FILE.split(patch)
    if len(os.fsencode(patch)) >= _MOST_READ:
        notes.insert(0, "# more files have changed than were looked at\n")
        del parts[-1]
    for part in filter(None, parts):
        name, size = part.partition("\n")[0].rpartition(" b/")[2], len(os.fsencode(part))
        if size > min(room, _MOST_OF_A_FILE):
            notes.append(f"# left out, as it is too large: {name}\n")
        elif _KEY.search(part):
            notes.append(f"# left out, as it holds a private key: {name}\n")
        else:
            kept.append(_without_secrets(part, mask))
            room -= size
    return "".join([*notes[:200], *kept])


def _without_secrets(part: str, mask: Masker) -> str:
    def hidden(match: re.Match[str]) -> str:
        head, _, tail = match[0].rpartition(match[3])
        return head + MASK + tail if is_secret(match[1]) else match[0]

    part = _QUOTED.sub(hidden, mask(part))
    return part if _CODE.match(part) else _BARE.sub(hidden, part)


def _git(code: Path, *words: str) -> str | None:
    folder = code if os.path.isdir(code) else code.parent  # noqa: PTH112
    command = ["git", "--no-optional-locks", "-c", "core.bigFileThreshold=8m", "-C", str(folder)]
    try:
        with tempfile.TemporaryFile() as said:
            subprocess.run(
                [*command, *words],
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=subprocess.DEVNULL,
                timeout=_TIMEOUT_S,
                check=True,
            )
            said.seek(0)
            return os.fsdecode(said.read(_MOST_READ))
    except (OSError, subprocess.SubprocessError):
        return None
