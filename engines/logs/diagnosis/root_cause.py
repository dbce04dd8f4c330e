"""Picks the cause from among a log's clues, and says whose it is."""

from dataclasses import replace

from engines.logs.diagnosis.events import UNMISTAKABLE, Clue
from engines.logs.diagnosis.rank_map import Placement
from engines.logs.diagnosis.signatures import Weight

SLURMS_VERDICTS = ("time_limit", "preempted", "node_failure")
NEARBY = 16 << 10  # bytes: about what a buffer holds back
_QUOTE = 1 << 10  # bytes
_SAID_TWICE = ("gpu_fault", "gpu_oom", "network", "killed")  # by a library, and then by torch


def cause(clues: list[Clue], placement: Placement) -> Clue | None:
    """`clues` are in the order of the log."""
    if not any(clue.is_fatal for clue in clues):
        return None
    clues = _spelled_out(clues)
    best = _strongest([clue for at, clue in enumerate(clues) if not _follows(clue, clues[:at])])
    if "Watchdog caught" in best.text:  # every waiting rank says so; the silent one is at fault
        return replace(best, rank=None, host=None)
    rank = placement.rank_of(best)
    host = best.host
    for other in _witnesses(best, clues):
        rank = placement.rank_of(other) if rank is None else rank
        host = host or other.host
    if rank is None and _is_alone(best, clues):  # an older torch puts no rank on a traceback
        rank = placement.only_failed_rank(best)
    if best.kind in SLURMS_VERDICTS:  # the task that prints one is not at fault
        return replace(best, rank=None, host=host)
    return replace(best, rank=rank, host=host or placement.host_of(rank, best.task))


def _is_alone(best: Clue, clues: list[Clue]) -> bool:
    """In start-up every rank fails alike, and torchrun ends those that are slower to say so."""
    others = (c for c in clues if c.offset != best.offset and c.task == best.task)
    is_raised = best.weight == Weight.CAUSE and best.kind != "killed"
    return is_raised and best.steps > 0 and all(map(_is_launchers, others))


def _is_launchers(clue: Clue) -> bool:
    return clue.weight == Weight.AFTERMATH and clue.kind in ("exception", "killed")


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


def _follows(clue: Clue, earlier: list[Clue]) -> bool:
    """Whether what looks like a cause is only what an earlier clue led to."""
    if clue.weight != Weight.CAUSE:
        return False
    if "unspecified launch failure" in clue.text:  # DeepEP's kernels trap when a wait times out
        return any("DeepEP" in other.text for other in earlier)
    if clue.kind not in ("exception", "network"):
        return False
    if any(other.weight == Weight.SIGNAL for other in earlier):
        return True
    if clue.is_vague and any(other.kind == "collective_timeout" for other in earlier):
        return True
    return clue.is_plain_exception and any(_upsets(other, clue) for other in earlier)


def _upsets(trouble: Clue, exception: Clue) -> bool:
    """A rank that is in trouble raises all sorts of things as it cleans up."""
    if trouble.weight == Weight.HINT:
        return trouble.kind in UNMISTAKABLE and trouble.rank in (None, exception.rank)
    is_same_rank = trouble.rank is not None and trouble.rank == exception.rank
    return is_same_rank and trouble.kind in ("network", "collective_timeout")


def _strongest(clues: list[Clue]) -> Clue:
    if any(clue.weight == Weight.TIMEOUT for clue in clues):  # so the program did start
        clues = [clue for clue in clues if not clue.is_complaint]
    weight = max(clue.weight for clue in clues)
    best, *rivals = (clue for clue in clues if clue.weight == weight)
    if weight == Weight.AFTERMATH:  # a rank that loses its peer says so before it aborts
        spoke = {clue.rank for clue in clues if not _is_launchers(clue)}
        silent = (c for c in clues if "SIGABRT" in c.text and not spoke & {c.rank, None})
        best = next(silent, best)
    for rival in rivals:
        is_lost_node = rival.kind == "node_failure" and best.kind in ("network", "preempted")
        is_lost_peer = best.kind == "network" and rival.kind in UNMISTAKABLE
        is_why_killed = best.kind == "killed" and rival.kind in (*SLURMS_VERDICTS, "host_oom")
        # A step was logged after `best`, so the job may well have got over it.
        is_fresher = rival.steps > best.steps and rival.kind not in ("exception", "killed")
        is_fresher &= weight == Weight.CAUSE
        if is_lost_node or is_lost_peer or is_why_killed or is_fresher:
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
    # What torch quotes as NCCL's last error is on a line of its own, without a prefix.
    quoting = [c for c in same_task if best.pid is None and 0 < best.offset - c.offset < _QUOTE]
    return [c for c in reversed(quoting) if c.kind == best.kind == "network"] + [
        clue
        for clue in same_task
        if 0 < clue.offset - best.offset < NEARBY
        and ((clue.kind == best.kind and clue.kind in _SAID_TWICE) or "RankID:" in clue.text)
    ]
