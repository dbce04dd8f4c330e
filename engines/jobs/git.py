"""Which commit of the training code a job ran."""

import os
import subprocess
from pathlib import Path

_TIMEOUT_S = 3  # a large checkout on NFS must not hold up a launch


def describe(code: Path) -> tuple[str | None, bool]:
    """The commit checked out around `code`, and whether tracked files differ from it."""
    folder = code if os.path.isdir(code) else code.parent  # noqa: PTH112
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    changes = commit and _git(folder, "status", "--porcelain", "--untracked-files=no")
    return commit, bool(changes)


def _git(folder: Path, *words: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
