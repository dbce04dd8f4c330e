"""Looks inside a live job, and says which rank holds it up."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engines.errors import UserError
from engines.guard import answers, blame, journal
from engines.guard.answers import Answer
from engines.guard.blame import Blame
from engines.jobs.job import Job
from engines.megatron import checkpoints, groups
from engines.megatron.flags.spec import Undecided
from profiles.actions import checks
from profiles.actions.save_conflicts import save_folder_of
from profiles.core import monitoring, outputs
from profiles.core.profile import profile_of

Places = Callable[[int], dict[str, int]]
_AXES: tuple[groups.Axis, ...] = ("TP", "CP", "EP", "PP", "DP")
_WINDOW_S, _LONGEST_WINDOW_S, _STEPS, _OF_A_STALL_S = 3.0, 30.0, 4, 1.0
_SAVING_S, _PATIENCE_S, _NAMED = 10, 15, 8
_DOES = {
    "stopped": "is stopped by a signal",
    "gone": "is gone, or its node does not answer",
    "gil": "holds the GIL",
    "stuck": "is stuck",
    "device": "waits for its own GPU",
    "mismatch": "has called another collective than the others",
    "slow": "is slow",
}


@dataclass(frozen=True)
class Inspection:
    ranks: list[dict[str, Any]]
    blame: Blame
    message: str

    @property
    def culprit(self) -> dict[str, Any]:
        """The first, or nothing."""
        first = next(iter(self.blame.culprits), None)
        return next((row for row in self.ranks if row["rank"] == first), {"rank": first})

    def described(self) -> dict[str, Any]:
        found = self.blame
        facts = {"culprits": found.culprits, "suspects": found.suspects, "fault": found.fault}
        return {"ranks": self.ranks, **facts, "message": self.message}

    def groups(self) -> list[list[dict[str, Any]]]:
        """Of the ranks that are at one place, with the culprits' first and then the smallest."""
        by_place: dict[object, list[dict[str, Any]]] = {}
        culprits = {*self.blame.culprits}
        for row in self.ranks:
            key = row["rank"] not in culprits, row["state"], row["where"], row["waits_in"]
            by_place.setdefault(key, []).append(row)
        return sorted(
            by_place.values(), key=lambda rows: (rows[0]["rank"] not in culprits, len(rows))
        )


def of(job: Job) -> Inspection:
    """Takes some seconds. Raises UserError."""
    if job.is_only_a_log or job.state != "running":
        what = "is only a log" if job.is_only_a_log else "is queued" if job.is_live else "has ended"
        saved = sorted(job.own_folder.guard.glob("stall-*.json")) if job.own_folder else []
        evidence = f"; what its ranks were doing at its stall is in {saved[-1]}" if saved else ""
        raise UserError(f"{job.name} {what}, and only a running job can be inspected{evidence}")
    monitor = monitoring.JobMonitor(job)
    while (snapshot := monitor.poll()).is_behind:
        pass
    is_stalled = any(alert.kind == "stall" for alert in snapshot.alerts) or bool(
        journal.stall(job.own_folder)
    )
    step_s = monitor.parser.timing.step_s
    deadline = time.monotonic() + _PATIENCE_S
    while True:  # ranks that stand still may have stopped only just now
        found = look(job, is_stalled=is_stalled, step_s=step_s)
        is_still = not found.blame.is_moving and any(r["state"] == "waiting" for r in found.ranks)
        if found.blame.fault != "none" or not is_still:
            return found
        if time.monotonic() > deadline:
            free = [row["rank"] for row in found.ranks if row["state"] != "waiting"]
            said = "Cannot tell yet: ranks wait" + f" for {ranges(free)}" * bool(free)
            said += ", but not for longer than this job's start or its pace may explain."
            return Inspection(found.ranks, Blame("unknown", [], free), said)


def look(job: Job, *, is_stalled: bool, step_s: float | None = None) -> Inspection:
    window_s = min(max(_WINDOW_S, _STEPS * (step_s or 0)), _LONGEST_WINDOW_S)
    found = answers.ask(job, _OF_A_STALL_S if is_stalled else window_s)
    folder = save_folder_of(job) if job.own_folder else None
    is_saving = folder is not None and time.time() - checkpoints.last_write(folder) < _SAVING_S
    mask = outputs.of_job(job).masker()
    places = _places(job, max([len(found), *(each.world for each in found)]))
    return analysed(found, places, mask, is_stalled=is_stalled, is_saving=is_saving)


def analysed(
    found: Sequence[Answer],
    places: Places,
    mask: Callable[[str], str],
    *,
    is_stalled: bool,
    is_saving: bool = False,
) -> Inspection:
    verdict = blame.blame(found, is_stalled=is_stalled, stage_of=lambda r: places(r).get("PP", 0))
    if is_saving and not is_stalled and verdict.fault in ("stuck", "gil", "slow", "unknown"):
        verdict = Blame("pause", [], verdict.culprits, verdict.waits)
    shown = {*verdict.culprits[:_NAMED], *verdict.suspects[:_NAMED]}
    rows = [
        _row(each, verdict, places, mask, has_stack=each.rank in shown or len(found) <= 64)
        for each in found
    ]
    return Inspection(rows, verdict, _message(verdict, {row["rank"]: row for row in rows}, found))


def _places(job: Job, world: int) -> Places:
    with suppress(UserError, Undecided, ZeroDivisionError):
        if (
            (run := checks.config_of(profile_of(job)))
            and "num-layers" in run.given
            and run.ranks == world
        ):
            axes = {axis: groups.stride_and_size(run, axis) for axis in _AXES}
            axes = {axis: each for axis, each in axes.items() if axis != "CP" or each[1] > 1}
            if all(stride and size for stride, size in axes.values()):
                return lambda rank: {axis: rank // by % size for axis, (by, size) in axes.items()}
    return lambda _: {}


def _row(
    answer: Answer, verdict: Blame, places: Places, mask: Callable[[str], str], *, has_stack: bool
) -> dict[str, Any]:
    call, frame = verdict.waits.get(answer.rank), answer.own_frame
    purpose = answer.groups.get(call[0], {}).get("purpose") if call else None
    group = {None: None, "default_pg": "all ranks", "undefined": call and f"group {call[0]}"}
    row = {
        "rank": answer.rank,
        "host": answer.host,
        "pid": answer.pid,
        "state": _state(answer),
        "where": answer.where,
        "waits_in": call and " of ".join(filter(None, [call[2], group.get(purpose, purpose)])),
        "busy": round(sum(answer.busy) / 2, 2) if answer.busy else None,
        "layout": places(answer.rank),
    }
    if has_stack:
        row["code"] = frame and mask(frame[3])
        stacks = ([f"{f[0]}:{f[1]} in {f[2]}" for f in s] for s in (answer.stack, *answer.threads))
        row["stack"], *row["threads"] = stacks
    return row


def _state(answer: Answer) -> str:
    if answer.process in ("T", "D", "Z", "X"):
        return {"T": "stopped", "D": "in I/O"}.get(answer.process, "gone")
    if answer.is_probed and not answer.has_answered:
        return "holds the GIL"
    if blame.is_waiting(answer):
        return "waiting"
    return "running" if answer.process == "R" else "sleeping"


def _message(verdict: Blame, rows: dict[int, dict[str, Any]], found: Sequence[Answer]) -> str:
    if not rows:
        return "No rank was found: the job has no Python process on its nodes just now."
    if verdict.culprits:
        return _accusation(verdict, rows, found)
    among = f"rank{'s' * (len(verdict.suspects) > 1)} {ranges(verdict.suspects)}"
    if verdict.fault == "none":
        how = "are making progress" if verdict.is_moving else "show no long wait for each other"
        return (
            f"All is well: the {len(rows):,} ranks {how}."
            if len(rows) > 1
            else "Its one rank waits for no other."
        )
    if verdict.fault == "pause":
        return "The ranks wait for a checkpoint, a compilation or a data index: this is not a hang."
    if verdict.fault == "mismatch":
        return f"Cannot tell which is wrong: {among} have called different collectives."
    if problem := next((each.problem for each in found if each.problem), None):
        return f"Cannot tell who waits for whom: the probe {problem}."
    if not any(each.is_probed for each in found):
        return (
            "Cannot tell what the ranks are doing: none is stopped, and they have no probe."
            " That takes guard.probe = true, and a PYTHONPATH that no wrapper replaces."
        )
    return "Cannot tell which rank holds the others up" + (
        f": see {among}." if verdict.suspects else "."
    )


def _accusation(verdict: Blame, rows: dict[int, dict[str, Any]], found: Sequence[Answer]) -> str:
    first, *more = verdict.culprits
    row = rows.get(first, {})
    layout = ", ".join(f"{axis} {at}" for axis, at in row.get("layout", {}).items())
    said = f"Rank {first}" + (f" on {row['host']}" if row else "") + f" ({layout})" * bool(layout)
    said += f" {_DOES[verdict.fault]}"
    if verdict.fault == "slow":
        others = sorted(r["busy"] for r in rows.values() if r["busy"] is not None and r is not row)
        said += (
            f": busy {row['busy']:.0%} of the time, and the others {others[len(others) // 2]:.0%}"
        )
    elif row.get("where"):
        said += f", at {row['where']}" + (f": {row['code']}" if row.get("code") else "")
    said += "."
    if more:
        said += f" The same goes for {ranges(more)}."
    waiting = sum(
        blame.is_waiting(each) and each.rank not in verdict.culprits[:64] for each in found
    )
    if waiting and verdict.fault != "slow":
        said += " 1 rank waits for it." if waiting == 1 else f" {waiting:,} ranks wait for it."
    return said


def ranges(ranks: Sequence[int]) -> str:
    """As in 0-3, 8, and cut short if there are many."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    parts = [str(low) if low == high else f"{low}-{high}" for low, high in runs[:_NAMED]]
    return ", ".join(parts) + f", … ({len(ranks):,} in all)" * (len(runs) > _NAMED)
