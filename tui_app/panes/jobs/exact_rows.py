"""What the whole of the chosen job's log tells, which overrules a glance at its end."""

from dataclasses import replace

from engines.jobs.job import Job
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from engines.masking import Masker
from profiles.actions import attention, summaries
from profiles.actions.summaries import JobSummary
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.job_feed import JobFeed


class ExactRows:
    """Each `take` returns whether the list has to be drawn again."""

    def __init__(self) -> None:
        self._lasting: dict[str, JobSummary] = {}  # of logs that the feed does not read again
        self._chosen: tuple[str, JobSummary, Alert | None] | None = None
        self._progress: dict[str, Progress | None] = {}

    def take(self, monitor: JobMonitor, snapshot: JobSnapshot, mask: Masker) -> bool:
        job, failure, before = snapshot.job, snapshot.failure, self._chosen
        self._chosen = None
        if type(monitor) is JobMonitor and not snapshot.is_behind:  # a kind's own counts otherwise
            summary = summaries.of_parser(
                monitor.parser, failure and summaries.masked(failure, mask)
            )
            self._chosen = (
                job.id,
                summary,
                attention.lasting(snapshot.alerts, monitor.parser.losses),
            )
            if snapshot.is_final or job.is_only_a_log:
                self._lasting[job.id] = summary
        return self._chosen != before

    def take_progress(self, job: Job, progress: Progress | None) -> bool:
        before, self._progress = self._progress, {job.id: progress}
        return self._progress != before

    def summaries(self, feed: JobFeed) -> dict[str, JobSummary]:
        every = (
            {job.id: summary for job, summary in feed.logs} | feed.index.summaries | self._lasting
        )
        if self._chosen:
            every[self._chosen[0]] = self._chosen[1]
        for job_id, progress in self._progress.items():
            every[job_id] = replace(every.get(job_id, JobSummary()), progress=progress)
        return every

    def alerts(self, feed: JobFeed) -> dict[str, Alert]:
        if self._chosen is None:
            return feed.alerts
        job_id, _, alert = self._chosen
        others = {key: each for key, each in feed.alerts.items() if key != job_id}
        return others | {job_id: alert} if alert else others
