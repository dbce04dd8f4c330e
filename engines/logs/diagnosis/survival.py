"""Sets aside the errors that a job lived through, where no step of training shows that it did."""

from engines.logs.diagnosis.events import UNMISTAKABLE, ErrorEvent
from engines.logs.diagnosis.root_cause import SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority

_LINES_TO_OUTLIVE = 100  # more than a program prints as it exits


def not_survived(events: list[ErrorEvent], lines: int, labelled_at: int) -> list[ErrorEvent]:
    """The log has `lines` lines, and srun last put a task's label on one at `labelled_at`."""
    kept = [
        event
        for at, event in enumerate(events)
        if not (event.is_the_scripts and _script_went_on(event, events[at + 1 :], labelled_at))
    ]
    if kept and all(map(_may_be_logged_only, kept)) and lines - kept[-1].line > _LINES_TO_OUTLIVE:
        return []
    return kept


def ends_a_program(event: ErrorEvent) -> bool:
    """A launcher's, a peer's or the system's word that something died."""
    return event.priority in (Priority.AFTERMATH, Priority.SIGNAL, Priority.TIMEOUT)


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
