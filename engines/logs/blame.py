"""Picks the cause from among a log's clues, and says whose it is."""

from dataclasses import replace

from engines.logs.clues import Clue
from engines.logs.placement import Placement
from engines.logs.signatures import Weight

SLURMS_VERDICTS = ("time_limit", "preempted", "node_failure")
NEARBY = 16 << 10  # bytes: about what a buffer holds back
_SAID_TWICE = ("gpu_fault", "gpu_oom", "network", "killed")  # by a library, and then by torch


def cause(clues: list[Clue], placement: Placement) -> Clue | None:
    """`clues` are in the order of the log."""
    if not any(clue.is_fatal for clue in clues):
        return None
    clues = _spelled_out(clues)
    best = _strongest(clues)
    if "Watchdog caught" in best.text:  # every waiting rank says so; the silent one is at fault
        return replace(best, rank=None, host=None)
    rank = placement.rank_of(best)
    host = best.host
    for other in _witnesses(best, clues):
        rank = placement.rank_of(other) if rank is None else rank
        host = host or other.host
    if best.kind in SLURMS_VERDICTS:  # the task that prints one is not at fault
        return replace(best, rank=None, host=host)
    return replace(best, rank=rank, host=host or placement.host_of(rank, best.task))


def _spelled_out(clues: list[Clue]) -> list[Clue]:
    """With each vague clue replaced by the detail that the same process printed next."""
    kept = []
    for at, clue in enumerate(clues):
        details = (later for later in clues[at + 1 :] if _explains(later, clue))
        if clue.is_vague and (detail := next(details, None)):
            clue = replace(detail, rank=detail.rank if clue.rank is None else clue.rank)
        kept.append(clue)
    return kept


def _explains(later: Clue, vague: Clue) -> bool:
    return (
        not later.is_vague
        and later.weight > Weight.AFTERMATH
        and later.offset - vague.offset < NEARBY
        and later.task == vague.task
        and (later.rank == vague.rank or None in (later.rank, vague.rank))
        and (later.kind == "killed") == (vague.kind == "killed")
        and later.kind not in SLURMS_VERDICTS
    )


def _strongest(clues: list[Clue]) -> Clue:
    weight = max(clue.weight for clue in clues)
    best, *rivals = (clue for clue in clues if clue.weight == weight)
    for rival in rivals:
        is_lost_node = rival.kind == "node_failure" and best.kind in ("network", "preempted")
        is_why_killed = best.kind == "killed" and rival.kind in (*SLURMS_VERDICTS, "host_oom")
        # A step was logged after `best`, so the job may well have got over it.
        is_fresher = rival.steps > best.steps and rival.kind not in ("exception", "killed")
        if is_lost_node or is_why_killed or (is_fresher and weight == Weight.CAUSE):
            best = rival
    if best.kind in ("killed", "time_limit"):  # a hung job is killed in the end, but it hung first
        waits = (c for c in clues if c.weight == Weight.TIMEOUT and c.offset < best.offset)
        return next((wait for wait in waits if not _is_echo(wait, best)), best)
    return best


def _is_echo(wait: Clue, ending: Clue) -> bool:
    """Peers lose their connections to a killed process sooner than torchrun reports it."""
    return wait.kind == "network" and ending.weight == Weight.SIGNAL


def _witnesses(best: Clue, clues: list[Clue]) -> list[Clue]:
    """Other lines about the same event, which may name the rank or host that `best` does not."""
    if best.kind == "node_failure":
        return [clue for clue in clues if clue.kind == best.kind]
    same_task = [clue for clue in clues if clue.task == best.task or None in (clue.task, best.task)]
    if best.kind == "host_oom":
        return [c for c in same_task if c.weight == Weight.SIGNAL or c.kind == best.kind]
    if best.rank is not None:
        return []
    return [
        clue
        for clue in same_task
        if 0 < clue.offset - best.offset < NEARBY
        and ((clue.kind == best.kind and clue.kind in _SAID_TWICE) or "RankID:" in clue.text)
    ]
