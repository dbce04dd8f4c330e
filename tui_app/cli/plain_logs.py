"""Tells a log that needs nothing of a job's, whose modules are slow to load."""

from contextlib import suppress
from pathlib import Path

from engines import home

_LOG_SUFFIXES = (".log", ".out", ".err", ".txt")


def is_no_jobs_log(path: Path) -> bool:
    """For certain: a job's log has the job's id in its name, or in its folder's."""
    with suppress(OSError):
        folder = home.jobs_folder()
        ids = [entry.name for entry in folder.iterdir()] if folder.exists() else []
        is_named = any(job_id.endswith((path.stem, path.parent.name)) for job_id in ids)
        return path.suffix in _LOG_SUFFIXES and path.is_file() and not is_named
    return False
