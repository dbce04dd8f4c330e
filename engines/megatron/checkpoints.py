"""Megatron's checkpoint folder: a folder for each saved step, and a file that names the latest."""

from pathlib import Path

from engines.files import replace_file

TRACKER = "latest_checkpointed_iteration.txt"


def latest(folder: Path) -> int | None:
    """None also for `release`, which marks converted weights rather than a step."""
    try:
        with (folder / TRACKER).open("rb") as file:
            return int(file.read(32))
    except (OSError, ValueError):
        return None


def folder_of(folder: Path, step: int) -> Path:
    return folder / f"iter_{step:07d}"


def mark_latest(folder: Path, step: int) -> None:
    replace_file(folder / TRACKER, str(step).encode())
