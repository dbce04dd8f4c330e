"""Finds the files that a job's script has sent its output to."""

import glob
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines.jobs.plan import Outputs

KEPT = "kept.log"
_CLOCKS_DIFFER_S = 2
_ARRIVES_S = 60  # NFS may write a file's end this long after the job's
_RECENT_S = 24 * 3600
_MOST_TAKEN = 200
_LARGEST_KEPT = 256 << 20


def with_taken(outputs: Outputs) -> Outputs:
    """A name with a date in it also fits the files of the jobs that are running now."""
    patterns = [each for each in (*outputs.main, *outputs.others) if "*" in each]
    found = [path for each in patterns for path in _written(each, time.time() - _RECENT_S, None)]
    return replace(outputs, taken=tuple(sorted(found)[-_MOST_TAKEN:]))


def logs(
    outputs: Outputs,
    folder: Path,
    own: Path,
    slurm_id: str,
    started: float | None,
    ended: float | None,
) -> list[Path]:
    """The one with the training's output first. A file that a later job wrote is not this one's."""
    if started is None or not (outputs.main or outputs.others):
        return [own]

    def first(pattern: str) -> list[str]:
        pattern = pattern.replace(Outputs.SLURM_ID, slurm_id or "*")
        found = _written(pattern, started - _CLOCKS_DIFFER_S, ended and ended + _ARRIVES_S)
        return sorted(path for path in found if path not in outputs.taken)[:1]

    kept = folder / KEPT
    main = [str(kept)] if ended and kept.exists() else [p for e in outputs.main for p in first(e)]
    # Of several launches, the latest is the one to watch.
    paths = [*main[::-1], str(own), *(path for each in outputs.others for path in first(each))]
    by_file = {os.path.realpath(path): Path(path) for path in reversed(paths)}
    return sorted(by_file.values(), key=lambda path: paths.index(str(path)))


def keep(log: Path, folder: Path) -> None:
    """Before another job writes over it, unless it would fill the home."""
    with suppress(OSError):
        if log.name != KEPT and log.stat().st_size <= _LARGEST_KEPT:
            staged = folder / f".{KEPT}"
            staged.touch(mode=0o600)
            shutil.copyfile(log, staged)
            staged.rename(folder / KEPT)


def _written(pattern: str, since: float, until: float | None) -> list[str]:
    found = []
    for path in glob.glob(pattern):  # noqa: PTH207
        with suppress(OSError):
            if since <= (written := os.stat(path).st_mtime) and written <= (until or written):  # noqa: PTH116
                found.append(path)
    return found
