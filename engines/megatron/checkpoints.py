"""Megatron's checkpoint folder: a folder for each saved step, and a file that names the latest."""

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path

from engines.errors import UserError, explained
from engines.files import replace_file

TRACKER = "latest_checkpointed_iteration.txt"
BUILTIN_MARK = "builtin-trainer.json"
_STATE, _LATEST_STATE = "train_state.pt", "latest_train_state.pt"  # since 0.21, over the tracker
_OF_A_RANK = "model_optim_rng.pt"
_RANK_FOLDER = re.compile(r"mp_rank_\d{2}(?:_\d{3}){0,2}")
_MOST_FILES = 512  # that are opened: each is a trip to the file server
_INDEX_BYTES = 256 << 20
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22
_PICKLE_END = re.compile(rb"[abesuR\x94\])}]\.\Z")  # an object is completed, and then STOP
_QUIET_S = 120


@dataclass(frozen=True)
class Checkpoint:
    step: int
    path: Path
    size_bytes: int
    written: float
    damage: str | None

    @property
    def is_whole(self) -> bool:
        return self.damage is None


@dataclass(frozen=True)
class ResumePoint:
    """Makes `folder` load the checkpoint of `step`, which lies in `source`."""

    folder: Path
    step: int
    source: Path

    def arrange(self) -> None:
        with explained(f"make step {self.step} the latest in {self.folder}"):
            place = folder_of(self.folder, self.step)
            if not place.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                target = folder_of(self.source.resolve(), self.step)
                # Relative, so that it holds inside a container too.
                place.symlink_to(os.path.relpath(target, self.folder.resolve()))
            if latest(self.folder) != self.step:
                mark_latest(self.folder, self.step)
                with suppress(OSError):  # a team may share the run
                    shutil.copymode(self.source / TRACKER, self.folder / TRACKER)


def latest(folder: Path) -> int | None:
    """None also for `release`, which marks converted weights rather than a step."""
    try:
        with (folder / TRACKER).open("rb") as file:
            return int(file.read(32))
    except (OSError, ValueError):
        return None


def folder_of(folder: Path, step: int) -> Path:
    return folder / f"iter_{step:07d}"


def steps_in(folder: Path) -> list[int]:
    with suppress(OSError):
        names = (re.fullmatch(r"iter_(\d{7,12})", path.name) for path in folder.iterdir())
        return sorted(int(name[1]) for name in names if name)
    return []


def mark_latest(folder: Path, step: int) -> None:
    if (state := folder_of(folder, step) / _STATE).exists():
        replace_file(folder / _LATEST_STATE, state.read_bytes())
    else:
        (folder / _LATEST_STATE).unlink(missing_ok=True)
    replace_file(folder / TRACKER, str(step).encode())


def to_continue_from(folder: Path, before: int | None = None) -> int | None:
    """The newest whole one. If the tracker was set back, those after it are not wanted."""
    tracked, steps = latest(folder), steps_in(folder)
    if tracked is not None and not steps:
        return tracked  # a trainer that keeps its state in some other way
    if tracked is None and not _is_empty(
        folder / TRACKER
    ):  # as a kill during its rewrite leaves it
        return None
    wanted = (s for s in reversed(steps) if s <= (tracked or s) and (before is None or s < before))
    return next((step for step in wanted if _fault(folder, step, steps) is None), None)


def listed(folder: Path) -> list[Checkpoint]:
    found, steps = [], steps_in(folder)
    for step in steps:
        files = _files(place := folder_of(folder, step))
        size, written = sum(f.st_size for f in files), max((f.st_mtime for f in files), default=0)
        found.append(Checkpoint(step, place, size, written, _fault(folder, step, steps)))
    return found


def expendable(
    folder: Path, keep: int, needed: Collection[int], others: Iterable[Path]
) -> list[Checkpoint]:
    """All that are older than the newest `keep` whole ones, unless a run would load them.

    `others` are folders that may link to one.
    """
    every = listed(folder)
    kept = [each.step for each in every if each.is_whole][-max(1, keep) :]
    links = chain(folder.glob("*/iter_*"), *(other.glob("iter_*") for other in others))
    linked = {link.resolve() for link in links if link.is_symlink()}
    spared = {*needed, latest(folder), to_continue_from(folder)}
    return [
        each
        for each in every
        if kept and each.step < kept[0] and each.step not in spared
        if each.path.resolve() not in linked and not each.path.is_symlink()
    ]


def delete(checkpoint: Checkpoint) -> None:
    with explained(f"delete {checkpoint.path}"):
        # Renamed first, so that what an interruption leaves is not taken for a checkpoint.
        shutil.rmtree(checkpoint.path.rename(checkpoint.path.with_suffix(".deleted")))


def require_whole(folder: Path, step: int) -> None:
    if step not in (steps := steps_in(folder)):
        others = ", ".join(map(str, steps[-8:])) or "none"
        raise UserError(f"{folder} has no checkpoint of step {step}; its newest are: {others}")
    if fault := _fault(folder, step, steps):
        raise UserError(f"the checkpoint of step {step} is not whole: {fault}")


def is_being_written(folder: Path) -> bool:
    """Whether a step after the latest has a folder, which has changed just now."""
    return time.time() - last_write(folder) < _QUIET_S


def last_write(folder: Path) -> float:
    """To the next checkpoint. 0 if none is under way."""
    with suppress(OSError):
        tracked = latest(folder) or 0
        places = [folder_of(folder, step) for step in steps_in(folder) if step > tracked]
        paths = (chain([place], islice(place.rglob("*"), _MOST_FILES)) for place in places[-4:])
        return max((path.stat().st_mtime for path in chain(*paths)), default=0)
    return 0


def damage(folder: Path, step: int) -> str | None:
    """What shows that the checkpoint of a step is not whole, without loading it."""
    place = folder_of(folder, step)
    with suppress(OSError):
        names = {path.name for path in place.iterdir()}
        if missing := sorted(_expected(place, names) - names):
            return f"{place.name} lacks {missing[0]}"
        for name in sorted(names)[:_MOST_FILES]:
            if _RANK_FOLDER.fullmatch(name):
                files = [*(place / name).iterdir()]
                if not any(file.name in (_OF_A_RANK, "model_rng.pt") for file in files):
                    return f"{place.name}/{name} lacks {_OF_A_RANK}"
            else:
                files = [place / name]
            if any(map(_is_cut_short, files)):
                return f"{place.name}/{name} is cut short"
    return None


def _is_empty(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size == 0
    return False


def _fault(folder: Path, step: int, steps: list[int]) -> str | None:
    """With a file for each rank, nothing but its neighbours says how many there should be."""
    place, tracked = folder_of(folder, step), latest(folder)
    if not (names := _names(place)):
        return f"{place.name} is empty"
    if found := damage(folder, step):
        return found
    if names & {BUILTIN_MARK, ".metadata", "metadata.json"}:  # each is written last
        return None
    at = steps.index(step)
    before, after = (
        _names(folder_of(folder, steps[other])) if 0 <= other < len(steps) else set()
        for other in (at - 1, at + 1)
    )
    if tracked is not None and step <= tracked:  # a converted one has fewer files than later ones
        before = {name for name in before if name.startswith("mp_rank_")}
        after = {name for name in after if _RANK_FOLDER.fullmatch(name)}
        lacking = [
            *(before - names if before & names else ()),
            *(after - names if after & names else ()),
        ]
        return f"{place.name} lacks {min(lacking)}" if lacking else None
    if before and names >= before:
        return None
    return f"{place.name} was never recorded as saved"


def _names(place: Path) -> set[str]:
    with suppress(OSError):
        own = {path.name for path in place.iterdir()}
        ranks = [name for name in sorted(own) if _RANK_FOLDER.fullmatch(name)][:_MOST_FILES]
        return own | {f"{name}/{path.name}" for name in ranks for path in (place / name).iterdir()}
    return set()


def _files(place: Path) -> list[os.stat_result]:
    found = []
    for parent, _, names in os.walk(place):
        for name in names:
            with suppress(OSError):
                found.append(Path(parent, name).stat())
    return found


def _expected(place: Path, names: set[str]) -> set[str]:
    if BUILTIN_MARK in names:
        with suppress(ValueError, LookupError, TypeError):
            ranks = json.loads((place / BUILTIN_MARK).read_bytes())[0]
            return {f"rank_{rank:05d}.pt" for rank in range(min(ranks, 1 << 20))}
    if "rank_00000.pt" in names:
        return {BUILTIN_MARK}
    if ranks := [name.split("_")[2:] for name in names if _RANK_FOLDER.fullmatch(name)]:
        return _grid(ranks)
    if ".metadata" not in names:
        return {".metadata"} if any(name.endswith(".distcp") for name in names) else set()
    # The index is a pickle, which is never loaded. It spells out its files' names.
    with (place / ".metadata").open("rb") as index:
        return {*map(bytes.decode, re.findall(rb"__\d+_\d+\.distcp", index.read(_INDEX_BYTES)))}


def _grid(ranks: list[list[str]]) -> set[str]:
    """Every combination of TP, PP and EP ranks, up to the highest of each that is there."""
    if len({len(rank) for rank in ranks}) > 1:
        return set()
    axes = [
        [f"{number:0{len(axis[0])}d}" for number in range(int(max(axis)) + 1)]
        for axis in zip(*ranks, strict=True)
    ]
    return {"_".join(["mp_rank", *rank]) for rank in islice(product(*axes), 1 << 16)}


def _is_cut_short(path: Path) -> bool:
    """torch.save writes a zip file, and a .distcp is a row of those."""
    if path.suffix not in (".pt", ".distcp") and path.name != ".metadata":
        return False
    with path.open("rb") as file:
        start = file.read(2)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _ZIP_END_BYTES))
        end = file.read()
    if path.name == ".metadata":
        return not start or (start[:1] == b"\x80" and not _PICKLE_END.search(end))
    if path.suffix == ".distcp" and not start:  # a rank may have had nothing to write
        return path.name.encode() in (path.with_name(".metadata")).read_bytes()
    return start in (b"PK", b"P", b"") and not end.startswith(_ZIP_END)
