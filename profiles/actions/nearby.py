"""The launch scripts and logs in the repository where moetui was started."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from engines.errors import UserError
from engines.jobs import external
from engines.jobs.job import Job
from engines.logs.formats import sweep_marks
from engines.logs.io.streams import other_stream
from profiles.actions import opening, summaries
from profiles.actions.summaries import JobSummary
from profiles.core import log_sources
from profiles.document import sources

# A repository may hold data sets and checkpoints, on a slow file system.
_DEEPEST, _MOST_FOLDERS, _MOST_IN_A_FOLDER = 4, 400, 2000
_MOST_READ, _MOST_SCRIPTS, _MOST_LOGS = 300, 30, 15
_SKIPPED = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|v?envs?|tests?|wandb|iter_\d+|.*\.egg-info"
)
_LOG = re.compile(r"(?i).*\.(?:log|out|err)")
_LAUNCH = re.compile(
    rb"^[^#\n]*(?:\btorchrun\b|torch\.distributed\.(?:run|launch)|\b(?:ft_launcher|msrun)\b"
    rb"|\b(?:deepspeed|accelerate launch|ray job submit|megatron (?:pt|sft|rlhf)) "
    rb"|train\w*\.py\b)",
    re.M,
)
_LOOKED_AT = 256 << 10


def working_folder() -> Path | None:
    """None if it has been deleted."""
    with suppress(OSError):
        return Path.cwd()
    return None


def scripts(folder: Path) -> list[Path]:
    """The newest first."""
    named = [path for path in _files(folder) if path.suffix.lower() in sources.SCRIPT_SUFFIXES]
    return [*islice(filter(_launches, _newest(named)), _MOST_SCRIPTS)]


def logs(folder: Path) -> list[tuple[Job, JobSummary]]:
    """Those that show a step or a failure. A `.out` stands for its `.err` too."""
    named = _newest([path for path in _files(folder) if _LOG.fullmatch(path.name)])
    runs: dict[frozenset[Path | None], Path] = {}
    for path in named[: 4 * _MOST_LOGS]:
        runs.setdefault(frozenset([path, other_stream(path)]), path)
    return [*islice(filter(None, map(_of_a_run, runs.values())), _MOST_LOGS)]


def _of_a_run(path: Path) -> tuple[Job, JobSummary] | None:
    with suppress(OSError, UserError):
        if _is_a_step(path):
            return None
        files = log_sources.of(path)
        job = external.of_log(files.main, files.main, files.others)
        summary = summaries.of(job)
        return (job, summary) if summary.progress or summary.failure else None
    return None


def _is_a_step(path: Path) -> bool:
    """Of one of moetui's own sweeps, whose job is in the list already."""
    with path.open("rb") as file:
        return sweep_marks.starts_a_step(file.read(64))


def _launches(path: Path) -> bool:
    with suppress(OSError, UserError), path.open("rb") as file:
        return bool(_LAUNCH.search(file.read(_LOOKED_AT))) and opening.is_a_training_script(path)
    return False


def _newest(paths: list[Path]) -> list[Path]:
    written = {}
    for path in paths[:_MOST_READ]:
        with suppress(OSError):
            written[path] = path.stat().st_mtime
    return sorted(written, key=lambda path: -written[path])


def _files(folder: Path) -> Iterator[Path]:
    """The nearest first. Outside a repository, such as in a home, only the folder's own."""
    above = [each for each in (folder, *folder.parents) if each != Path.home()]
    is_a_repository = any(os.path.exists(each / ".git") for each in above)  # noqa: PTH110
    waiting = deque([(folder, _DEEPEST if is_a_repository else 0)])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        here, depth = waiting.popleft()
        with suppress(OSError), os.scandir(here) as found:
            # Slurm numbers its logs, so the highest names are the newest.
            for entry in sorted(islice(found, _MOST_IN_A_FOLDER), key=lambda e: e.name)[::-1]:
                if entry.is_dir(follow_symlinks=entry.name in ("log", "logs")):
                    if depth and not _SKIPPED.fullmatch(entry.name):
                        waiting.append((Path(entry), depth - 1))
                elif entry.is_file():
                    yield Path(entry)
