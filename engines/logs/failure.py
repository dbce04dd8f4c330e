"""Finds the line that says why a job failed, among the many that only follow from it."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engines.logs import signatures, text
from engines.logs.file import lines_holding
from engines.logs.signatures import Weight
from engines.logs.tracebacks import Traceback, Tracebacks

_MAX_TEXT = 16 << 10
_STEPS_TO_SURVIVE = 3  # other ranks may still log a step or two after one has failed
_REMEMBERED = 4096  # ranks and processes whose host is kept
_NEEDLES = (*signatures.NEEDLES, b"  host      : ", b"(local_rank: ")
_SUMMARY = re.compile(
    r"  host +: (?P<host>\S+)|  rank +: (?P<rank>\d+) \(|exitcode +: .*pid: (?P<pid>\d+)"
)
_RANK = re.compile(r"\[rank(\d{1,9})\]|\bon rank (\d{1,9})\b|\bRank (\d{1,9}), node")
_HOST = re.compile(r", node ([\w.-]+),| ON ([\w.-]+) CANCELLED|([\w.-]+):\d+:\d+ \[\d+\]")
_PID = re.compile(r"[\w.-]+:(\d+):\d+ \[\d+\]")


@dataclass(frozen=True)
class Failure:
    kind: str
    rank: int | None
    host: str | None
    line: int
    text: str
    offset: int  # of the line, in bytes
    weight: Weight

    @property
    def follows_a_stop(self) -> bool:
        """Whether stopping a healthy job prints this too."""
        return self.kind == "killed" or self.weight == Weight.AFTERMATH

    @property
    def advice(self) -> str:
        return signatures.ADVICE[self.kind]


class FailureFinder:
    def __init__(self) -> None:
        self._found: dict[Weight, Failure] = {}  # the first of each weight
        self._survived: Failure | None = None  # the last error that training went on after
        self._good_steps: deque[int] = deque(maxlen=_STEPS_TO_SURVIVE)
        self._tracebacks = Tracebacks()
        self._lines_before = 0
        self._host: str | None = None  # of the entry being read in torchrun's summary
        self._rank: int | None = None
        self._hosts: dict[int, str | None] = {}
        self._ranks_by_pid: dict[tuple[str | None, str], int | None] = {}

    def feed(self, offset: int, block: bytes, good_steps: Sequence[int]) -> None:
        """`good_steps` are the places in the block where the job showed healthy progress."""
        self._good_steps.extend(offset + at for at in good_steps)
        survived_to = self._good_steps[0] if len(self._good_steps) == _STEPS_TO_SURVIVE else 0
        for weight, earlier in list(self._found.items()):
            if earlier.offset < survived_to:
                self._survive(self._found.pop(weight))
        counted_to, number = 0, self._lines_before + 1
        endings = self._tracebacks.endings(offset, block)
        for start, raw in lines_holding(block, *_NEEDLES, also=endings):
            number += block.count(b"\n", counted_to, start)
            counted_to = start
            line = text.plain(text.decode(raw[-_MAX_TEXT:].rstrip(b"\r")).replace("\r", "\n"))
            self._read_summary(line)
            verdict = _classify(line, endings.get(start))
            if verdict:
                kind, weight, said = verdict
                found = Failure(kind, *self._whose(said), number, said, offset + start, weight)
                if found.offset < survived_to:
                    self._survive(found)
                else:
                    self._found.setdefault(weight, found)
        self._lines_before += block.count(b"\n")

    @property
    def failure(self) -> Failure | None:
        if not self._found:
            return None
        best = self._found[max(self._found)]
        if best.weight == Weight.AFTERMATH and best.kind != "killed" and self._survived:
            best = self._survived  # then the steps after it were only output that came late
        timeout, killed = self._found.get(Weight.TIMEOUT), self._found.get(Weight.SIGNAL)
        if timeout and timeout.line < best.line and best.kind in ("killed", "time_limit"):
            best = timeout  # a hung job is killed in the end, but it hung first
        if best.kind == "host_oom" and best.rank is None and killed:
            best = replace(best, rank=killed.rank)
        if best.rank is None and (pid := _PID.search(best.text)):
            best = replace(best, rank=self._ranks_by_pid.get((best.host, pid[1])))
        if best.host is None and best.rank is not None:
            best = replace(best, host=self._hosts.get(best.rank))
        return best

    def _survive(self, failure: Failure) -> None:
        if failure.weight == Weight.CAUSE:
            self._survived = failure

    def _read_summary(self, line: str) -> None:
        match = _SUMMARY.search(line)
        if match is None or len(self._ranks_by_pid) > _REMEMBERED:
            return
        if match["host"]:
            self._host = match["host"]
        elif match["rank"]:
            self._rank = int(match["rank"][:9])
            self._hosts[self._rank] = self._host
        else:
            self._ranks_by_pid[self._host, match["pid"]] = self._rank

    def _whose(self, line: str) -> tuple[int | None, str | None]:
        if _SUMMARY.search(line):
            return self._rank, self._host
        rank, host = _RANK.search(line), _HOST.search(line)
        if "Watchdog caught" in line:  # every waiting rank says so; the silent one is at fault
            rank = None
        return (
            int(rank[rank.lastindex or 0]) if rank else None,
            host[host.lastindex or 0] if host else None,
        )


def _classify(line: str, traceback: Traceback | None) -> tuple[str, Weight, str] | None:
    """The kind, weight and text of a failure that the line states. It may end a traceback."""
    for said in line.split("\n"):  # an error can be glued to the end of a progress bar
        exception = signatures.EXCEPTION.search(said)
        if signatures.HARMLESS.search(said, 0, exception.start() if exception else len(said)):
            continue
        is_exception = not traceback.is_handled if traceback else bool(exception)
        for signature in signatures.STANDALONE + signatures.EXCEPTIONS * is_exception:
            if signature.pattern.search(said):
                return signature.kind, signature.weight, said
        if is_exception:
            is_check = "AssertionError" in said or "ValueError" in said
            refused = is_check and traceback and signatures.VALIDATORS.search(traceback.last_frame)
            return "config" if refused else "exception", Weight.CAUSE, said
    return None
