"""Picks the cause from among a log's events, and says whose it is."""

import re
from dataclasses import replace

from engines.logs.diagnosis.events import UNMISTAKABLE, ErrorEvent
from engines.logs.diagnosis.rank_map import RankMap, real_host
from engines.logs.diagnosis.signatures import TASK_FAILURE, Priority

SLURMS_VERDICTS = ("time_limit", "preempted", "node_failure")
NEARBY = 16 << 10  # bytes: about what a buffer holds back
_QUOTE = 1 << 10  # bytes
_TRAPPED = re.compile(r"unspecified launch failure|an illegal (?:memory access|instruction)")
_WAITED = re.compile(r"Watchdog (?:caught|timeout)|RPC call to|RayChannelTimeout")
_SAID_TWICE = ("gpu_fault", "gpu_oom", "network", "killed")  # by a library, and then by torch


def cause(events: list[ErrorEvent], placement: RankMap) -> ErrorEvent | None:
    """`events` are in the order of the log."""
    if not any(event.is_fatal for event in events):
        return None
    events = _spelled_out(events)
    best = _strongest(
        [event for at, event in enumerate(events) if not _follows(event, events[:at])]
    )
    if _WAITED.search(best.text):  # every waiting rank says so; the silent one is at fault
        return replace(best, rank=None, host=None)
    rank = placement.rank_of(best)
    host = real_host(best.host)
    for other in _witnesses(best, events):
        rank = placement.rank_of(other) if rank is None else rank
        host = host or real_host(other.host)
    if rank is None and _is_alone(best, events):  # an older torch puts no rank on a traceback
        rank = placement.only_failed_rank(best)
    if best.kind in SLURMS_VERDICTS:  # the task that prints one is not at fault
        return replace(best, rank=None, host=host)
    host = host or placement.host_of(rank, best.task)
    if best.priority >= Priority.SIGNAL and (rank is not None or best.kind == "gpu_fault"):
        host = host or placement.only_failed_host(rank, best.task)
    return replace(best, rank=rank, host=host)


def _is_alone(best: ErrorEvent, events: list[ErrorEvent]) -> bool:
    """In start-up every rank fails alike, and torchrun ends those that are slower to say so."""
    others = (c for c in events if c.offset != best.offset and c.task == best.task)
    is_raised = best.priority == Priority.CAUSE and best.kind != "killed"
    return is_raised and best.steps > 0 and all(map(_is_launchers, others))


def _is_launchers(event: ErrorEvent) -> bool:
    return event.priority == Priority.AFTERMATH and event.kind in ("exception", "killed")


def _spelled_out(events: list[ErrorEvent]) -> list[ErrorEvent]:
    """With each vague event replaced by the detail that the same process printed next."""
    kept = []
    for at, event in enumerate(events):
        details = (later for later in events[at + 1 :] if _explains(later, event))
        if event.is_vague and (detail := next(details, None)):
            event = replace(detail, rank=detail.rank if event.rank is None else event.rank)
        kept.append(event)
    return kept


def _explains(later: ErrorEvent, vague: ErrorEvent) -> bool:
    return (
        not later.is_vague
        and later.priority > Priority.AFTERMATH
        and later.offset - vague.offset < NEARBY
        and later.task == vague.task
        and (later.rank == vague.rank or None in (later.rank, vague.rank))
        and (later.kind == "killed") == (vague.kind == "killed")
        and later.kind not in SLURMS_VERDICTS
        and not (later.is_plain_exception and later.frames and "function error" in vague.text)
    )


def _follows(event: ErrorEvent, earlier: list[ErrorEvent]) -> bool:
    """Whether what looks like a cause is only what an earlier event led to."""
    if event.kind == "killed" and "srun: error" in event.text:
        return any(TASK_FAILURE in other.text for other in earlier)
    if event.priority != Priority.CAUSE:
        return False
    if _TRAPPED.search(event.text):  # as DeepEP's kernels do when a wait times out
        return any("DeepEP" in other.text for other in earlier)
    if event.kind not in ("exception", "network"):
        return False
    if any(other.priority == Priority.SIGNAL for other in earlier):
        return True
    if event.is_vague and any(other.kind == "collective_timeout" for other in earlier):
        return True
    return event.is_plain_exception and any(_upsets(other, event) for other in earlier)


def _upsets(trouble: ErrorEvent, exception: ErrorEvent) -> bool:
    """A rank that is in trouble raises all sorts of things as it cleans up."""
    if trouble.priority == Priority.HINT:
        return trouble.kind in UNMISTAKABLE and trouble.rank in (None, exception.rank)
    is_same_rank = trouble.rank is not None and trouble.rank == exception.rank
    return is_same_rank and trouble.kind in ("network", "collective_timeout")


def _strongest(events: list[ErrorEvent]) -> ErrorEvent:
    if any(event.priority == Priority.TIMEOUT for event in events):  # so the program did start
        events = [event for event in events if not event.is_complaint]
    priority = max(event.priority for event in events)
    best, *others = (event for event in events if event.priority == priority)
    if priority == Priority.AFTERMATH:  # a rank that loses its peer says so before it aborts
        spoke = {event.rank for event in events if not _is_launchers(event)}
        silent = (c for c in events if "SIGABRT" in c.text and not spoke & {c.rank, None})
        # Slurm's notice says the least, and can overtake the line of the task that failed.
        telling = (c for c in events if TASK_FAILURE not in c.text and c.kind != "killed")
        best = next(silent, next(telling, best) if TASK_FAILURE in best.text else best)
    for other in others:
        is_lost_node = other.kind == "node_failure" and best.kind in ("network", "preempted")
        is_lost_peer = best.kind == "network" and other.kind in UNMISTAKABLE
        is_why_killed = best.kind == "killed" and other.kind in (*SLURMS_VERDICTS, "host_oom")
        # A step was logged after `best`, so the job may well have got over it.
        is_fresher = other.steps > best.steps and other.kind not in ("exception", "killed")
        is_fresher &= priority == Priority.CAUSE
        if is_lost_node or is_lost_peer or is_why_killed or is_fresher:
            best = other
    if best.kind in ("killed", "time_limit"):  # a hung job is killed in the end, but it hung first
        waits = (c for c in events if c.priority == Priority.TIMEOUT and c.offset < best.offset)
        return next((wait for wait in waits if not _is_echo(wait, best)), best)
    return best


def _is_echo(wait: ErrorEvent, ending: ErrorEvent) -> bool:
    """Peers lose their connections to a killed process sooner than torchrun reports it."""
    return wait.kind == "network" and ending.priority == Priority.SIGNAL


def _witnesses(best: ErrorEvent, events: list[ErrorEvent]) -> list[ErrorEvent]:
    """Other lines about the same event, which may name the rank or host that `best` does not."""
    if best.kind == "node_failure":
        return [event for event in events if event.kind == best.kind]
    same_task = [
        event for event in events if event.task == best.task or None in (event.task, best.task)
    ]
    if best.kind == "host_oom":
        return [c for c in same_task if c.priority == Priority.SIGNAL or c.kind == best.kind]
    if best.rank is not None:
        return []
    # What torch quotes as NCCL's last error is on a line of its own, without a prefix.
    quoting = [c for c in same_task if best.pid is None and 0 < best.offset - c.offset < _QUOTE]
    return [c for c in reversed(quoting) if c.kind == best.kind == "network"] + [
        event
        for event in same_task
        if 0 < event.offset - best.offset < NEARBY
        and ((event.kind == best.kind and event.kind in _SAID_TWICE) or "RankID:" in event.text)
    ]
