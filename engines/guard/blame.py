"""Follows who waits for whom, to a rank that waits for nobody. It would rather name none."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from engines.guard.answers import Answer, Call

Fault = Literal[
    "none", "unknown", "pause", "stopped", "gone", "gil", "stuck", "device", "mismatch", "slow"
]
_LEAST_WAIT_S, _USUAL_GAPS = 3, 2
_SLOWER, _LEAST_LEAD, _FEWEST_COLLECTIVES = 1.7, 0.15, 4
_HABIT = 4  # calls in a row
_FOR_A_RANK = re.compile(
    r"\.(?:wait|recv|send|barrier)\(|\bdist(?:ributed)?\.\w+\(|(?:dispatch|combine)\("
)
_FOR_THE_DEVICE = re.compile(r"\.(?:item|cpu|tolist|numpy|nonzero|synchronize)\(|_synchronize\(")
_PAUSES = re.compile(
    r"/torch/_(?:inductor|dynamo)/(?!eval_frame|output_code|runtime|utils)|/triton/compiler/"
    r"|cpp_extension|/dist_checkpointing/|/distributed/checkpoint/|/torch/serialization"
    r"|/datasets/\w+\.py:(?:_build_\w*ind|compile_helpers)"
)


@dataclass(frozen=True)
class Blame:
    fault: Fault
    culprits: list[int] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)  # among whom it cannot tell
    waits: dict[int, Call] = field(default_factory=dict)  # what each rank is stuck in
    is_moving: bool = False


def blame(
    answers: Sequence[Answer], *, is_stalled: bool, stage_of: Callable[[int], int] = lambda _: 0
) -> Blame:
    """`is_stalled` says that the job is known to be overdue, so any wait is too long."""
    waits = {each.rank: each.pending[0] for each in answers if each.pending}
    if stopped := [each.rank for each in answers if each.process == "T"]:
        is_suspended = len(stopped) == len(answers) > 1
        return (
            Blame("unknown", [], stopped) if is_suspended else Blame("stopped", stopped, [], waits)
        )
    if not any(each.is_probed for each in answers) or any(each.problem for each in answers):
        return Blame("unknown")
    if any(each.advanced > len(each.pending) for each in answers):
        slow = _slow(answers, stage_of)
        return Blame("slow" if slow else "none", slow, is_moving=True)
    if not (is_stalled or any(map(_has_waited_long, answers))):
        silent = [each.rank for each in answers if not each.has_answered]
        return Blame("unknown", [], silent) if len(silent) == len(answers) else Blame("none")
    found = _Waits(answers).blame()
    stacks = (each.stack for each in answers if each.rank in found[1] or not found[1])
    if any(_PAUSES.search(f"{frame[0]}:{frame[2]}") for stack in stacks for frame in stack[:6]):
        return Blame("pause", [], found[1], waits)
    return Blame(*found, waits)


def is_waiting(answer: Answer) -> bool:
    """For another rank. Flight Recorder lacks gloo's sends and receives, and all of DeepEP."""
    if answer.pending or not answer.stack:
        return bool(answer.pending)
    path, _, _, line = answer.stack[0]
    return "/torch/distributed/" in path or "/deep_ep/" in path or bool(_FOR_A_RANK.search(line))


def _waits_for_its_device(answer: Answer) -> bool:
    return bool(answer.stack and _FOR_THE_DEVICE.search(answer.stack[0][3]))


def _has_waited_long(answer: Answer) -> bool:
    long_s = max(_LEAST_WAIT_S, _USUAL_GAPS * answer.usual_gap_s)
    return is_waiting(answer) and (answer.waited_s or 0) > long_s


def _slow(answers: Sequence[Answer], stage_of: Callable[[int], int]) -> list[int]:
    """Those that work while their equals wait, all through the window. Stages may differ."""
    stages: dict[int, list[Answer]] = {}
    for each in answers:
        if each.advanced >= _FEWEST_COLLECTIVES:
            stages.setdefault(stage_of(each.rank), []).append(each)
    slow = []
    for equals in stages.values():
        # The lower half, so that a slow rank does not raise its own bar.
        halves = zip(*(each.busy for each in equals), strict=True)
        usual = [median(sorted(half)[: len(half) // 2 + 1 - (len(half) == 2)]) for half in halves]
        found = [
            each.rank
            for each in equals
            if all(
                own >= max(_SLOWER * others, others + _LEAST_LEAD)
                for own, others in zip(each.busy, usual, strict=True)
            )
        ]
        slow += found if 2 * len(found) <= len(equals) else []
    return sorted(slow)


class _Waits:
    """A job in which no collective has begun for a while."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self.by_rank = {each.rank: each for each in answers}
        self.world = max(len(answers), *(each.world for each in answers))
        self.members: dict[tuple[str, int], list[int]] = {}  # of each collective that is waited in
        for each in answers:
            for group, number, _, _ in each.pending:
                if (
                    number is not None
                    and (group, number) not in self.members
                    and group in each.groups
                ):
                    ranges = each.groups[group]["ranks"]
                    self.members[group, number] = [r for part in ranges for r in range(*part)]

    def blame(self) -> tuple[Fault, list[int], list[int]]:
        """The fault, and then either its culprits or its suspects."""
        absent = {
            rank
            for (group, number), members in self.members.items()
            for rank in members
            if rank not in self.by_rank or self._last(rank, group) < number
        }
        if gone := sorted(absent - self.by_rank.keys()):
            return ("gone", gone, []) if 2 * len(gone) < self.world else ("unknown", [], gone)
        if sides := self._mismatch():
            return self._odd_side(sides)
        free = [each for each in self.by_rank.values() if not is_waiting(each)]
        # Under NCCL, one that waits for its device may be waiting for a rank by way of it.
        on_host = [each for each in free if not _waits_for_its_device(each)]
        for roots in ([each for each in on_host if each.rank in absent], on_host):
            if roots:
                return self._of_roots(roots)
        if len(free) == 1 and free[0].rank in absent:
            return "device", [free[0].rank], []
        if not free and (strays := self._strays(absent)):
            return "mismatch", strays, []
        return "unknown", [], sorted(each.rank for each in free) or sorted(absent)

    def _last(self, rank: int, group: str) -> int:
        return int(self.by_rank[rank].groups.get(group, {}).get("last", 0))

    def _of_roots(self, roots: list[Answer]) -> tuple[Fault, list[int], list[int]]:
        """Of several at different places, one may be waiting for another in a way of its own."""
        ranks = [each.rank for each in roots]
        is_one_cause = len({each.where for each in roots}) == 1 and 2 * len(roots) <= self.world
        if self.world > 1 and not (is_one_cause and all(each.is_probed for each in roots)):
            return "unknown", [], ranks
        return "stuck" if roots[0].has_answered or roots[0].process == "D" else "gil", ranks, []

    def _mismatch(self) -> list[list[int]] | None:
        """The members of a group by what they call, if they disagree. The earliest counts."""
        found = []
        for (group, number), members in self.members.items():
            sides: dict[tuple[str, str], list[int]] = {}
            for each in (self.by_rank[rank] for rank in members):
                for call in (*each.pending, *reversed(each.recent)):
                    if call[1] == number and call[0] == group:
                        sides.setdefault((call[2], call[3]), []).append(each.rank)
                        break
            if len(sides) > 1:
                found.append((len(members), number, sorted(sides.values(), key=len)))
        return min(found)[2] if found else None

    def _odd_side(self, sides: list[list[int]]) -> tuple[Fault, list[int], list[int]]:
        everyone = sorted(rank for side in sides for rank in side)
        if strays := self._strays(everyone):
            return "mismatch", strays, []
        if 2 * len(sides[-1]) > len(everyone):
            return "mismatch", sorted(rank for side in sides[:-1] for rank in side), []
        return "mismatch", [], everyone

    def _strays(self, suspects: Iterable[int]) -> list[int]:
        """Those whose last calls are in an order that neither they nor any other rank has made."""
        unusual = [each for each in self.by_rank.values() if not each.is_habitual]
        if not unusual:
            return []
        seen: Counter[tuple[object, ...]] = Counter()
        for each in self.by_rank.values():
            seen.update({*_runs(each, each.recent)})
        strays = [each.rank for each in unusual if any(seen[run] < 2 for run in _last_runs(each))]
        is_clear = 2 * len(strays) < self.world and {*strays} <= {*suspects}
        return strays if is_clear and len(strays) == 1 else []


def _runs(answer: Answer, calls: Sequence[Call]) -> list[tuple[object, ...]]:
    """With each group known by its shape, so that ranks of different groups can be compared."""
    shapes = {
        name: (group["purpose"], len(range(*group["ranks"][0])), group["ranks"][0][2])
        for name, group in answer.groups.items()
    }
    names = [(shapes.get(group), name) for group, _, name, _ in calls]
    return [tuple(names[max(0, at - _HABIT) : at]) for at in range(1, len(names) + 1)]


def _last_runs(answer: Answer) -> list[tuple[object, ...]]:
    """Up to the first call that it waits in."""
    runs = _runs(answer, answer.recent)
    first = answer.pending[0] if answer.pending else None
    return [runs[answer.recent.index(first)]] if first in answer.recent and first else runs[-1:]
