"""Megatron's checkpoint folder: a folder for each saved step, and a file that names the latest."""

import json
import re
import time
import zipfile
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from engines.files import replace_file

TRACKER = "latest_checkpointed_iteration.txt"
BUILTIN_MARK = "builtin-trainer.json"
_OF_A_RANK = "model_optim_rng.pt"
_MOST_FILES = 512  # that are looked at: each is a trip to the file server
_INDEX_BYTES = 256 << 20
_QUIET_S = 120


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


def is_being_written(folder: Path) -> bool:
    """Whether a step after the latest has a folder, which has changed just now."""
    with suppress(OSError):
        newest = max(folder.glob("iter_*"), default=None)
        if newest and newest.name > folder_of(folder, latest(folder) or 0).name:
            files = islice(newest.rglob("*"), _MOST_FILES)
            return any(time.time() - p.stat().st_mtime < _QUIET_S for p in chain([newest], files))
    return False


def damage(folder: Path, step: int) -> str | None:
    """What shows that the checkpoint of a step is not whole, without loading it."""
    place = folder_of(folder, step)
    with suppress(OSError):
        names = {path.name for path in place.iterdir()}
        if missing := sorted(_expected(place, names) - names):
            return f"{place.name} lacks {missing[0]}"
        for name in sorted(names)[:_MOST_FILES]:
            is_a_ranks = name.startswith("mp_rank_")
            if is_a_ranks and not (place / name / _OF_A_RANK).exists():
                return f"{place.name}/{name} lacks {_OF_A_RANK}"
            if _is_cut_short(place / name / _OF_A_RANK if is_a_ranks else place / name):
                return f"{place.name}/{name} is cut short"
    return None


def _expected(place: Path, names: set[str]) -> set[str]:
    if BUILTIN_MARK in names:
        with suppress(ValueError, LookupError, TypeError):
            ranks = json.loads((place / BUILTIN_MARK).read_bytes())[0]
            return {f"rank_{rank:05d}.pt" for rank in range(min(ranks, 1 << 20))}
    if not any(name.endswith(".distcp") for name in names):
        return set()
    if ".metadata" not in names:
        return {".metadata"}
    # The index is a pickle, which is never loaded. It spells out its files' names.
    with (place / ".metadata").open("rb") as index:
        return {*map(bytes.decode, re.findall(rb"__\d+_\d+\.distcp", index.read(_INDEX_BYTES)))}


def _is_cut_short(path: Path) -> bool:
    """torch.save writes a zip file, which ends with its table of contents."""
    if path.suffix != ".pt":
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"PK", b"") and not zipfile.is_zipfile(file)
