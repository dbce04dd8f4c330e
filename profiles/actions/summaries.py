"""What a row in a list of jobs tells. Only the end of a log is read, so that a list is cheap."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from engines.errors import UserError
from engines.guard import journal
from engines.jobs.job import Job
from engines.logs.diagnosis import log_tail
from engines.logs.diagnosis.failure import Failure
from engines.logs.io.file import open_log
from engines.logs.metrics.charts import Progress
from engines.logs.parser import LogParser
from engines.masking import Masker
from profiles.core import outputs
from profiles.core.outputs import Output
from profiles.core.registry import SCRIPT

_NEAR, _FAR = 64 << 10, 4 << 20  # bytes; the latter goes past what many failing ranks print


@dataclass(frozen=True)
class JobSummary:
    progress: Progress | None = None
    loss: float | None = None
    failure: Failure | None = None  # with its secrets masked
    is_unfinished: bool = False  # a step that was due is not in the log


def of_parser(parser: LogParser, failure: Failure | None = None) -> JobSummary:
    steps, progress = parser.losses.latest, parser.progress
    stride = parser.timing.log_interval or parser.timing.stride or parser.timing.done
    return JobSummary(
        progress,
        steps[-1][1] if steps else None,
        failure,
        is_unfinished=bool(steps and progress and progress.total - progress.done >= stride > 0),
    )


def of(job: Job, before: JobSummary | None = None) -> JobSummary:
    source = outputs.of_job(job)
    with suppress(UserError):
        with open_log(job.log) as log:
            size = log.size
            for reach in (_NEAR,) if before or size <= _NEAR else (_NEAR, _FAR):
                parser = source.parser()(keep_rows=False)
                parser.feed(start := max(0, size - reach), log.read(start, reach))
                if parser.progress:
                    break
        summary = of_parser(parser) if parser.progress or not before else before
        failure = _failure(source, size) if _may_have_failed(job, summary) else None
        return replace(summary, failure=failure and masked(failure, source.masker()))
    return JobSummary()


def of_each(jobs: Sequence[Job]) -> dict[str, JobSummary]:
    return {job.id: of(job) for job in jobs}


def masked(failure: Failure, mask: Masker) -> Failure:
    return replace(failure, text=mask(failure.text).strip())


def _may_have_failed(job: Job, summary: JobSummary) -> bool:
    if job.state == "succeeded":  # a script's status may hide it
        is_complete = summary.progress is not None and summary.progress.is_complete
        return job.record is not None and job.record.kind == SCRIPT.name and not is_complete
    return job.is_only_a_log or job.state in ("failed", "lost")


def _failure(source: Output, size: int) -> Failure | None:
    """The end of a long log counts only if it names a cause."""
    if size <= _FAR:
        scan = source.scan()
        scan.advance(finished=True)
        return source.failure(scan)
    if ended_for := journal.verdict(source.job.own_folder if source.job else None):
        return ended_for
    found = log_tail.finder_of(source.log, _FAR).failure
    has_failed = source.job is not None and source.job.state != "succeeded"
    return found if found and found.is_certain and has_failed else None
