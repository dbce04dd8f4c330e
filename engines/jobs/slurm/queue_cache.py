"""The latest answer of the controller, shared through the home by every moetui of the user's.

Administrators ban tools that poll. So there is one query for all jobs, and it is repeated only
after 30 seconds, or when a job's own files show that something has happened.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from engines import home
from engines.errors import UserError
from engines.files import make_private_folder, replace_file
from engines.jobs.slurm import client, queries
from engines.jobs.slurm.queries import Entry

STEADY_S = 30
_SOONEST_S = 3  # however much happens
_SLOWEST_S = 300
_asking = threading.Lock()
_latest: dict[Path, "QueueCache"] = {}  # for a home that is full, and to spare parsing


class QueueCache(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    asked: float = 0  # by the file server's clock, like the times of the jobs' files
    answered: float = 0  # the same, for the last query that did not fail
    clock_lead: float = 0  # of this machine's clock over the file server's
    entries: dict[str, Entry] = {}
    misses: dict[str, int] = {}  # answers in a row that lacked a job which was expected
    failures: int = 0
    problem: str | None = None

    @property
    def complaint(self) -> str | None:
        return self.problem and f"Slurm does not answer: {self.problem}"

    def is_due(self, event: float) -> bool:
        age = abs(time.time() - self.clock_lead - self.asked)
        if self.failures:
            return age >= min(STEADY_S * 2 ** min(self.failures - 1, 9), _SLOWEST_S)
        return age >= (_SOONEST_S if event >= self.asked else STEADY_S)


def current(event: float = 0) -> QueueCache:
    """`event` is the time of a file that the last answer may not account for. Never raises."""
    with _asking:
        known = _latest.get(_folder())
        if known and not known.is_due(event) and event < known.answered:
            return known
        known = max(known or QueueCache(), _stored(), key=lambda cache: cache.asked)
        if known.is_due(event) and not _is_being_asked(known):
            known = _ask(known)
        _latest[_folder()] = known
        return known


def was_ever_asked() -> bool:
    return os.access(_folder() / "survey.json", os.F_OK)


def expect(slurm_id: str) -> None:
    """Until `forget`, the job is looked up in the accounts if it is not in the queue."""
    with suppress(OSError):
        make_private_folder(_folder())
        (_folder() / f"job-{slurm_id}").touch(mode=0o600)


def forget(slurm_id: str) -> None:
    with suppress(OSError):
        (_folder() / f"job-{slurm_id}").unlink()


def _folder() -> Path:
    """Clusters may share a home."""
    return home.jobs_folder() / ".slurm" / client.cluster_name()


def _stored() -> QueueCache:
    try:
        return QueueCache.model_validate_json((_folder() / "survey.json").read_bytes())
    except (OSError, ValidationError):
        return QueueCache()


def _is_being_asked(known: QueueCache) -> bool:
    try:
        began = (_folder() / "asking").stat().st_mtime
    except OSError:
        return False
    return (
        began > known.asked and abs(time.time() - known.clock_lead - began) < 2 * client.TIMEOUT_S
    )


def _ask(known: QueueCache) -> QueueCache:
    asked, expected = time.time(), []
    with suppress(OSError):
        make_private_folder(_folder())
        (_folder() / "asking").touch(mode=0o600)
        asked = (_folder() / "asking").stat().st_mtime
        expected = [path.name.removeprefix("job-") for path in _folder().glob("job-*")]
    lead = time.time() - asked
    try:
        entries = _entries(expected)
        misses = {job: known.misses.get(job, 0) + 1 for job in expected if job not in entries}
        cache = QueueCache(asked=asked, answered=asked, entries=entries, misses=misses)
    except UserError as error:
        changes = {"asked": asked, "failures": known.failures + 1, "problem": str(error)}
        cache = known.model_copy(update=changes)
    cache = cache.model_copy(update={"clock_lead": lead})
    with suppress(OSError):
        replace_file(_folder() / "survey.json", cache.model_dump_json().encode())
    return cache


def _entries(expected: list[str]) -> dict[str, Entry]:
    by_cluster: dict[str, list[str]] = {"": []}
    for slurm_id in expected:
        by_cluster.setdefault(slurm_id.partition(";")[2], []).append(slurm_id)
    entries: dict[str, Entry] = {}
    for cluster, ids in by_cluster.items():
        entries |= queries.queue(cluster)
        if gone := [slurm_id for slurm_id in ids if slurm_id not in entries]:
            with suppress(UserError):  # many clusters keep no accounts
                entries |= queries.accounts(gone)
    return entries
