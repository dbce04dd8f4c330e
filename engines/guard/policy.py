"""Whether a job that has failed is worth starting again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from engines.guard.journal import Event

# These come again, unless a person changes something.
_BEFORE_ANY_STEP = ("config", "missing_file", "gpu_oom")
# These are accidents, even if two of them happen to fall on one step.
_ACCIDENTS = frozenset(
    """
    killed hang network collective_timeout rendezvous gpu_fault node_failure preempted time_limit
    """.split()
)
_OF_THE_HARDWARE = ("gpu_fault", "node_failure")
_EXCEPTION = re.compile(r"\w*(?:Error|Exception)\b.*")
_PARTICULARS = re.compile(r"0x[0-9a-f]+|\d+\.\d+|\d\d:\d\d:\d\d|\d{5,}|(?i:rank|pid|gpu)\W{0,2}\d+")


@dataclass(frozen=True)
class Decision:
    refusal: str | None = None  # why it is not started again
    without_host: str | None = None


def decide(now: Event, earlier: Sequence[Event], max_restarts: int) -> Decision:
    """`now` is this failure, and `earlier` are all the run's events before it."""
    failures = [event for event in earlier if event.event == "failed"]
    before = failures[-1] if failures else None
    kind, host = _field(now, "kind"), _field(now, "host")
    if kind in _BEFORE_ANY_STEP and now.step is None:
        return Decision("it failed before its first step, in a way that would only repeat")
    if before and kind and kind not in _ACCIDENTS and _identity(before) == _identity(now):
        where = "before its first step" if now.step is None else f"after step {now.step}"
        return Decision(f"the same error came twice {where}")
    if refusal := without_progress(now.checkpoint, earlier, max_restarts):
        return Decision(refusal)
    is_blamed_again = any(_field(event, "host") == host for event in failures)
    is_at_fault = kind in _OF_THE_HARDWARE or (kind in _ACCIDENTS and is_blamed_again)
    return Decision(without_host=host if is_at_fault else None)


def without_progress(checkpoint: int | None, earlier: Sequence[Event], most: int) -> str | None:
    restarts = [event.checkpoint or 0 for event in earlier if event.event == "restarted"]
    count = 0
    while count < len(restarts) and restarts[-1 - count] >= (checkpoint or 0):
        count += 1
    if count < most:
        return None
    said = "1 restart" if count == 1 else f"{count} restarts in a row"
    return f"{said} led to no newer checkpoint" if count else "guard.max_restarts is 0"


def _field(event: Event, name: str) -> str | None:
    return (event.failure or {}).get(name)


def _identity(event: Event) -> tuple[object, ...]:
    kind, text = _field(event, "kind"), _field(event, "text") or ""
    said = found[0] if (found := _EXCEPTION.search(text)) else text
    return kind, event.step, "" if kind == "nan" else _PARTICULARS.sub("", said)
