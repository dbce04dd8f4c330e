"""What the guard has seen and done in one job. It keeps no other state, so it can start anew."""

import json
import os
import time
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from engines.jobs import store
from engines.jobs.folder import JobFolder
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from engines.logs.diagnosis.signatures import Priority
from engines.logs.metrics.alerts import Alert

Kind = Literal[
    "stalled", "slow", "nan", "failed", "restarted", "gave_up", "succeeded",  # these are sent
    "recovered", "ending", "limit", "requeued",
]  # fmt: skip
_BEGINNINGS = ("restarted", "requeued")
_SAMPLE = 256


@dataclass(frozen=True)
class Event:
    event: Kind
    message: str
    time: float = field(default_factory=time.time)
    step: int | None = None  # the last that was logged
    since: float | None = None  # when that was
    checkpoint: int | None = None  # the newest whole one
    failure: dict[str, Any] | None = None  # as `report` has it
    new_job: str | None = None  # that goes on in place of this one
    log_size: int = 0  # where a new attempt's output begins
    log_checksum: int = 0

    @property
    def begins_an_attempt(self) -> bool:
        return self.event in _BEGINNINGS and self.new_job is None


def read(folder: JobFolder) -> list[Event]:
    events, names = [], {each.name for each in fields(Event)}
    with suppress(OSError):
        for line in (folder.guard / "events.jsonl").read_bytes().splitlines():
            with suppress(ValueError, TypeError, AttributeError):  # a full disk cuts a line short
                events.append(Event(**{k: v for k, v in json.loads(line).items() if k in names}))
    return events


def append(folder: JobFolder, event: Event) -> None:
    """Raises OSError."""
    given = {name: value for name, value in asdict(event).items() if value is not None}
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with os.fdopen(os.open(folder.guard / "events.jsonl", flags, 0o600), "w") as file:
        file.write(f"\n{json.dumps(given)}" if _lacks_its_end(folder) else json.dumps(given))
        file.write("\n")


def _lacks_its_end(folder: JobFolder) -> bool:
    return (folder.guard / "events.jsonl").read_bytes()[-1:] not in (b"", b"\n")


def of_this_attempt(events: list[Event]) -> list[Event]:
    """From the one that began it, if any did."""
    return events[max((at for at, e in enumerate(events) if e.begins_an_attempt), default=0) :]


def last(events: list[Event], *kinds: Kind) -> Event | None:
    return next((event for event in reversed(events) if event.event in kinds), None)


def end_of(log: Path) -> dict[str, Any]:
    """The fields by which an event marks the present end of the log."""
    with suppress(OSError):
        return {"log_size": (size := log.stat().st_size), "log_checksum": _checksum(log, size)}
    return {}


def offset_of(event: Event | None, log: Path) -> int:
    """Where an attempt begins. 0 if its script has written over the log, or begun another."""
    with suppress(OSError):
        if (
            event
            and event.begins_an_attempt
            and _checksum(log, event.log_size) == event.log_checksum
        ):
            return event.log_size
    return 0


def offset_of_this_attempt(folder: JobFolder, log: Path) -> int:
    return offset_of(next(iter(of_this_attempt(read(folder))), None), log)


def _checksum(log: Path, size: int) -> int:
    with log.open("rb") as file:
        file.seek(max(0, size - _SAMPLE))
        return zlib.crc32(file.read(min(size, _SAMPLE)))


def described(failure: Failure) -> dict[str, Any]:
    names = ("kind", "rank", "host", "line", "text", "advice", "cause", "offset")
    return {name: getattr(failure, name) for name in names}


def verdict(folder: JobFolder | None) -> Failure | None:
    """Why the guard ended the latest attempt. The log shows only that it was killed."""
    ending = last(of_this_attempt(read(folder)), "ending") if folder else None
    with suppress(TypeError):
        if ending and ending.failure:
            return Failure(**ending.failure, priority=Priority.CAUSE)
    return None


def stall(folder: JobFolder | None) -> Event | None:
    """That the latest attempt has not got over."""
    event = last(of_this_attempt(read(folder)), "stalled", "recovered") if folder else None
    return event if event and event.event == "stalled" else None


def with_stall(alerts: list[Alert], job: Job | None) -> list[Alert]:
    """The guard knows the user's own limit, and may know the culprit."""
    if (event := stall(job.own_folder) if job and job.state == "running" else None) is None:
        return alerts
    own = Alert("stall", event.message, (event.failure or {}).get("offset"))
    return [own, *(alert for alert in alerts if alert.kind != "stall")]


def continuation(job: Job) -> Job | None:
    """The job that its guard has submitted to go on."""
    event = last(read(job.folder), "restarted")
    return store.find(event.new_job) if event and event.new_job else None
