"""Reads a run's segments, their logs and their guards' journals as one row of attempts."""

import re
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from engines.errors import UserError
from engines.guard import goodput, journal
from engines.guard.goodput import Attempt, Span
from engines.guard.journal import Event
from engines.jobs import lookup, store
from engines.jobs.job import Job
from engines.logs.io.file import open_log
from engines.logs.io.keywords import line_at
from engines.logs.io.stamps import last_stamp
from engines.logs.parser import LogParser
from profiles.actions import checks
from profiles.core import outputs
from profiles.core.profile import profile_of

_SAVED = re.compile(rb"saving checkpoint at iteration +(\d{1,12})")
_SKEW_S = 5


def of(job: Job) -> list[Span]:
    """With the segments that have continued it since. It reads all of their logs."""
    if job.own_folder is None:
        raise UserError(f"moetui did not start {job.name}, so it has no record of its times")
    last = [job, *lookup.continuations(job, store.list_jobs())][-1]
    attempts: list[Attempt] = []
    for segment in lookup.segments(last):
        attempts += _attempts(segment, attempts[-1].ended if attempts else 0)
    return goodput.spans(attempts)


def events(spans: list[Span]) -> list[Event]:
    """What the guards of those segments noted."""
    segments = filter(None, map(store.find, dict.fromkeys(span.job for span in spans)))
    every = [event for each in segments for event in journal.read(each.folder)]
    # An ending, and the failure that it causes, only repeat the stall or NaN before them.
    pairs = zip(every, [None, *every], strict=False)
    return [e for e, before in pairs if "ending" not in (e.event, before and before.event)]


def _attempts(job: Job, free_since: float) -> list[Attempt]:
    created = max(job.record.created if job.record else 0, free_since)
    ended = time.time() if job.is_live else job.ended or job.started or created
    if job.started is None:
        return [Attempt(job.id, max(0, ended - created), ended, ended, 0)]
    events = journal.read(job.folder)
    firsts = [at for at, event in enumerate(events) if event.begins_an_attempt]
    first = _time_of(job.folder.path / "started.0") or job.started
    offsets = [0, *(journal.offset_of(events[at], job.log) for at in firsts), None]
    found: list[Attempt] = []
    requeues, gpus = 0, _gpus(job)
    for number, (low, high) in enumerate(pairwise([0, *firsts, len(events)])):
        started, end = events[low].time if number else first, ended
        if high < len(events):
            end = events[high].time
            if events[high].event == "requeued":
                end = _time_of(job.folder.path / f"exit.{requeues}") or end
                requeues += 1
        waited_s = max(0, started - (found[-1].ended if found else created))
        attempt = Attempt(job.id, waited_s, started, max(started, end), gpus)
        attempt.began_after = events[low].checkpoint if number else None
        with suppress(UserError):
            _read(job, attempt, offsets[number] or 0, offsets[number + 1])
        _note_stalls(attempt, events[low:high])
        found.append(attempt)
    return found


def _read(job: Job, attempt: Attempt, start: int, end: int | None) -> None:
    parser = outputs.of_job(job).scan(keep_rows=True).parser
    rows: list[tuple[int, float]] = []
    saves: set[bytes] = set()
    first_stamp = None
    with open_log(job.log) as log:
        for offset, whole in log.blocks(start, finished=True):
            if end is not None and offset >= end:
                break
            block = whole[: None if end is None else end - offset]
            good = parser.feed(offset, block).good
            if not rows and len(good):
                first_stamp = last_stamp(line_at(block, good[0], 4096))
            new = parser.tables().get("iterations", [])
            rows += [(int(row["iteration"]), row.get("step_s") or 0) for row in new]
            new.clear()
            saves.update(_SAVED.findall(block))
    if rows:
        _take_steps(attempt, parser, rows)
        attempt.first_step_at = _within(attempt, first_stamp)
        attempt.last_step_at = _within(attempt, parser.timing.stamp)
        attempt.saving_s = len(saves) * (parser.timing.checkpoint.longest_s or 0)
    if saves and end is None and job.state in ("failed", "lost"):
        attempt.kept_until = max(map(int, saves))


def _take_steps(attempt: Attempt, parser: LogParser, rows: list[tuple[int, float]]) -> None:
    """A logged step stands for those since the one before it."""
    stride = parser.timing.log_interval or parser.timing.stride or 1
    if attempt.began_after is None:
        attempt.began_after = max(0, rows[0][0] - stride)
    befores = [attempt.began_after, *(step for step, _ in rows)]
    attempt.steps = [
        (step, step_s * (step - before if 0 < step - before <= stride else stride))
        for before, (step, step_s) in zip(befores, rows, strict=False)
    ]


def _within(attempt: Attempt, stamp: float | None) -> float | None:
    """A log's times are taken to be in this machine's zone, and are dropped if they do not fit."""
    if stamp is None:
        return None
    moment = stamp - time.localtime(attempt.started).tm_gmtoff
    return moment if attempt.started - _SKEW_S <= moment <= attempt.ended + _SKEW_S else None


def _note_stalls(attempt: Attempt, events: list[Event]) -> None:
    since = None
    for event in events:
        if event.event == "stalled":
            since = event.since
        elif event.event == "recovered" and since:
            attempt.stalled_s, since = attempt.stalled_s + event.time - since, None
    if since:
        attempt.is_stalled, attempt.last_step_at = True, attempt.last_step_at or since


def _gpus(job: Job) -> int | None:
    with suppress(UserError):
        spec = checks.training_of(profile_of(job))
        return spec.world_size if spec else None
    return None


def _time_of(path: Path) -> float | None:
    with suppress(OSError):
        return path.stat().st_mtime
    return None
