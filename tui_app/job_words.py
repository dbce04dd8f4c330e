"""How both front ends sum a job up in a row."""

import math
import re
import time
from dataclasses import dataclass

from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from profiles.actions.summaries import JobSummary
from tui_app import wording

_SHORTER = {"collective_timeout": "timeout", "config": "bad setting"}
_ALERTS = {
    "stall": "stalled",
    "nan": "loss is NaN",
    "spike": "loss spiked",
    "slowdown": "slowed down",
    "drift": "drifting",
    "routing": "routing collapsed",
}
_EXCEPTION = re.compile(r"\b\w{0,40}(?:Error|Exception)\b")
_SECONDS = re.compile(r" \d+s$")
_LONGEST_COUNTS = 13
_HALF_A_YEAR_S = 182 * 24 * 3600


@dataclass(frozen=True)
class Status:
    words: str
    look: str  # a state, or "alert", "early" or "log"
    why: str = ""

    @property
    def is_trouble(self) -> bool:
        return self.look in ("failed", "lost", "alert")


def status(job: Job, summary: JobSummary, alert: Alert | None = None) -> Status:
    """The state, with the cause or alert in place of what says less."""
    plain, failure, progress = wording.state(job), summary.failure, summary.progress
    if failure and (job.is_only_a_log or not job.is_live):
        lead = {"running": "log", "succeeded": "exit 0"}.get(job.state, job.state)
        return Status(f"{lead}: {_cause(failure)}", "failed", failure.text)
    if job.is_only_a_log:
        return Status(plain, "log", alert.message if alert else "")
    if job.state == "running" and not job.stop_requested:
        if alert:
            return Status(_ALERTS[alert.kind], "alert", alert.message)
        if progress and progress.left_s and plain == "running":
            plain += f", {_SECONDS.sub('', wording.duration(progress.left_s))} left"
    if job.state == "succeeded" and summary.is_unfinished:
        return Status("ended early", "early", "It exited with 0 before its last step.")
    return Status(plain, job.state, job.problem or "")


def _cause(failure: Failure) -> str:
    if failure.kind == "exception" and (named := _EXCEPTION.search(failure.text)):
        return named[0]
    return _SHORTER.get(failure.kind, failure.title)


def counts(progress: Progress | None) -> str:
    if progress is None or not progress.total:
        return str(progress.done) if progress else ""
    both = f"{progress.done}/{progress.total}"
    return both if len(both) <= _LONGEST_COUNTS else f"{min(1, progress.done / progress.total):.1%}"


def loss(summary: JobSummary) -> str:
    if summary.loss is None:
        return ""
    return wording.number(summary.loss) if math.isfinite(summary.loss) else "NaN"


def started(job: Job, *, is_brief: bool) -> str:
    """Briefly, it is today's time or another day's date."""
    if not (created := job.record.created if job.record else 0):
        return ""
    then = time.localtime(created)
    if abs(time.time() - created) > _HALF_A_YEAR_S:
        return time.strftime("%Y-%m" if is_brief else "%Y-%m-%d", then)
    brief = "%H:%M" if then[:3] == time.localtime()[:3] else "%b %d"
    return time.strftime(brief if is_brief else "%b %d %H:%M", then)
