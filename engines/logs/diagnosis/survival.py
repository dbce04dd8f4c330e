"""Sets aside the errors that a job lived through, where no step of training shows that it did."""

import re
from dataclasses import dataclass

from engines.logs.diagnosis import raised
from engines.logs.diagnosis.events import UNMISTAKABLE, ErrorEvent
from engines.logs.diagnosis.root_cause import SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority

_LABELLED = re.compile(rb"(?m)^ {0,6}\d{1,6}: \S")
_LINES_TO_OUTLIVE = 100  # more than a program prints as it exits
# vLLM and SGLang say these when a signal asks them to stop, and not when their engine dies.
STOPPING = (b"Shutting down FastAPI", b"API server: shutdown triggered", b"SIGTERM received. sig")
_STOPS_WITHIN = 64 << 10  # bytes


@dataclass
class Signs:
    """Where the log showed that an error did not end the job."""

    labelled_at: int = -1  # srun put a task's label on a line
    finished_at: int = -1  # a progress bar reached its end
    stopped_at: int = -1  # a server was asked to stop

    def note_stop(self, offset: int, line: bytes) -> None:
        if any(mark in line for mark in STOPPING):
            self.stopped_at = offset

    def look(self, offset: int, block: bytes, events: list[ErrorEvent]) -> None:
        if not (own := [event.offset for event in events if event.is_the_scripts]):
            return
        after = max(0, own[-1] - offset + 1)
        if label := _LABELLED.search(block, after):
            self.labelled_at = offset + label.start()
        if (bar := block.rfind(b"100%|", after)) >= 0:
            self.finished_at = offset + bar


def not_survived(events: list[ErrorEvent], lines: int, signs: Signs) -> list[ErrorEvent]:
    """The log has `lines` lines."""
    events = [event for event in events if not _is_of_a_stop(event, signs.stopped_at)]
    kept = [
        event
        for at, event in enumerate(events)
        if not (
            event.is_the_scripts and _script_went_on(event, events[at + 1 :], signs.labelled_at)
        )
    ]
    if kept and all(map(_may_be_logged_only, kept)) and lines - kept[-1].line > _LINES_TO_OUTLIVE:
        return []
    if kept and all(each.is_the_scripts or each.may_be_caught for each in kept):
        is_far = lines - kept[-1].line > _LINES_TO_OUTLIVE
        if is_far and signs.finished_at > kept[-1].offset:
            return []  # another program has done its work since
    return kept


def ends_a_program(event: ErrorEvent) -> bool:
    """A launcher's, a peer's or the system's word that something died."""
    return event.priority in (Priority.AFTERMATH, Priority.SIGNAL, Priority.TIMEOUT)


def _is_of_a_stop(event: ErrorEvent, stopped_at: int) -> bool:
    """A server's processes raise all sorts of things as they are taken down."""
    if stopped_at < 0 or abs(event.offset - stopped_at) > _STOPS_WITHIN:
        return False
    if "KeyboardInterrupt" in event.text:  # the terminal sends it to the workers first
        return True
    is_raised = event.priority == Priority.AFTERMATH and bool(raised.EXCEPTION.search(event.text))
    return event.offset > stopped_at and (is_raised or _may_be_logged_only(event))


def _script_went_on(error: ErrorEvent, later: list[ErrorEvent], labelled_at: int) -> bool:
    """A batch script goes on after a command that fails, unless it is told not to."""
    if labelled_at > error.offset and _is_no_launchers_verdict_next(later):
        return True
    # With no launcher there are no ranks, so the same script's next traceback is a new run's.
    has_ranks = any(each.priority == Priority.AFTERMATH and not each.script for each in later)
    for event in later:
        is_another = event.script != error.script or (not has_ranks and event.text != error.text)
        if event.script and is_another and event.priority >= Priority.SIGNAL:
            return True
        if event.priority == Priority.AFTERMATH:
            return False
        if event.kind in SLURMS_VERDICTS:
            return not any(ends_a_program(each) for each in later if each.offset < event.offset)
    return False


def _is_no_launchers_verdict_next(later: list[ErrorEvent]) -> bool:
    return not later or later[0].task is not None or not ends_a_program(later[0])


def _may_be_logged_only(event: ErrorEvent) -> bool:
    is_grave = event.kind in (*UNMISTAKABLE, *SLURMS_VERDICTS) or ends_a_program(event)
    return not event.is_fatal or (event.may_be_caught and not is_grave)
