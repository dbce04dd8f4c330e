"""Which jobs need a person, and why."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from engines.errors import UserError
from engines.guard import journal
from engines.jobs.job import Job
from engines.logs.metrics.alerts import Alert, Losses
from profiles.core import monitoring, outputs
from profiles.core.profile import profile_of

_NEWS_S = 3 * 24 * 3600  # a weekend
_STILL_HIGH = 1.1
_MOST_WATCHED = 100


@dataclass(frozen=True)
class Need:
    kind: str
    message: str


def needed(jobs: Sequence[Job]) -> list[tuple[Job, list[Need]]]:
    return [(job, needs) for job in not_seen_to(jobs) if (needs := [*_needs(job)])]


def not_seen_to(jobs: Collection[Job]) -> list[Job]:
    """A job that has been continued, or stopped by hand, has been seen to."""
    continued = {job.record.continues for job in jobs if job.record}
    return [
        job
        for job in jobs
        if job.state == "running"
        or (job.state not in ("queued", "stopped") and job.id not in continued and _is_news(job))
    ]


class Watcher:
    """Follows the running jobs for their lasting alerts. Each look reads only what is new."""

    def __init__(self) -> None:
        self._monitors: dict[str, monitoring.JobMonitor] = {}

    def look(self, jobs: Sequence[Job]) -> dict[str, Alert]:
        """The most urgent of each job."""
        running = [job for job in jobs if job.state == "running" and not job.is_only_a_log]
        self._monitors = {
            job.id: self._monitors.get(job.id) or monitoring.JobMonitor(job)
            for job in running[:_MOST_WATCHED]
        }
        return {
            job_id: alert
            for job_id, monitor in self._monitors.items()
            if (alert := lasting(monitor.poll().alerts, monitor.parser.losses))
        }


def lasting(alerts: Sequence[Alert], losses: Losses) -> Alert | None:
    return next((alert for alert in alerts if _lasts(alert, losses)), None)


def _is_news(job: Job) -> bool:
    last = job.ended or (job.record.created if job.record else None)
    return last is not None and time.time() - last < _NEWS_S


def _needs(job: Job) -> Iterator[Need]:
    monitor, mask = monitoring.JobMonitor(job), outputs.of_job(job).masker()
    while (snapshot := monitor.poll()).is_behind:
        pass
    if not job.is_live and (failure := snapshot.failure):
        yield Need("failed", mask(f"{failure.title}: {failure.text.strip()}"))
    elif job.state in ("failed", "lost"):
        yield Need(job.state, job.problem or job.reason or f"it exited with status {job.exit_code}")
    events = journal.of_this_attempt(journal.read(job.own_folder)) if job.own_folder else []
    if gave_up := journal.last(events, "gave_up"):
        yield Need("gave_up", gave_up.message)
    for alert in journal.with_stall(snapshot.alerts, job):
        if (job.is_live or alert.kind == "nan") and _lasts(alert, monitor.parser.losses):
            yield Need(alert.kind, alert.message)
    with suppress(UserError):
        if job.is_unguarded and profile_of(job).spec().guard.acts:
            yield Need("unguarded", f"its guard is not running: see {job.folder.guard}/guard.log")


def _lasts(alert: Alert, losses: Losses) -> bool:
    if alert.kind not in ("nan", "spike") or not losses.latest:
        return True
    last = losses.latest[-1][1]
    before = [loss for _, loss, offset in losses.latest if offset < (alert.offset or 0)][-10:]
    return (
        not math.isfinite(last)
        if alert.kind == "nan"
        else last > _STILL_HIGH * max(before, default=0)
    )
