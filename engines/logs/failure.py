"""Finds the line that says why a job failed, among the many that only follow from it."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engines.logs import signatures, text
from engines.logs.file import lines_holding
from engines.logs.signatures import Weight
from engines.logs.tracebacks import Traceback, Tracebacks

_MAX_TEXT = 16 << 10
_STEPS_TO_SURVIVE = 3  # other ranks may still log a step or two after one has failed
_LATE_OUTPUT = 16 << 10  # bytes: about what a buffer holds back
_REMEMBERED = 4096  # ranks and processes whose host is kept
_NEEDLES = (*signatures.NEEDLES, b"  host      : ", b"(local_rank: ")
_SUMMARY = re.compile(
    r"  host +: (?P<host>\S+)|  rank +: (?P<rank>\d+) \(|exitcode +: .*pid: (?P<pid>\d+)"
)
# Megatron appends "when instantiating ..." to whatever a layer raises.
_BARE_ASSERTION = re.compile(r"AssertionError(?:\s*$|: +when instantiating)")
_RANK = re.compile(r"\[rank(\d{1,9})\]|\bon rank (\d{1,9})\b|\bRank (\d{1,9}), node")
_NCCL_PREFIX = r"(?<![\w.-])([\w.-]+):(?P<pid>\d+):\d+ \[\d+\]"
_HOST = re.compile(rf", node ([\w.-]+),| ON ([\w.-]+) CANCELLED|{_NCCL_PREFIX}")
_PID = re.compile(_NCCL_PREFIX)


@dataclass(frozen=True)
class Failure:
    kind: str
    rank: int | None
    host: str | None
    line: int
    text: str
    offset: int  # of the line, in bytes
    weight: Weight
    source: str  # the line of code that raised it, if there is a traceback

    @property
    def follows_a_stop(self) -> bool:
        """Whether stopping a healthy job prints this too."""
        return self.kind == "killed" or self.weight == Weight.AFTERMATH

    @property
    def advice(self) -> str:
        if self.source and _BARE_ASSERTION.search(self.text):
            return f"This failed: {self.source}"
        return signatures.ADVICE[self.kind]


class FailureFinder:
    def __init__(self) -> None:
        # The first failure of each weight after each of the last few good steps.
        self._recent: dict[tuple[int, Weight], Failure] = {}
        self._survived: Failure | None = None  # the last error that the job went on after
        self._steps = 0
        self._tracebacks = Tracebacks()
        self._lines_before = 0
        self._host: str | None = None  # of the entry being read in torchrun's summary
        self._rank: int | None = None
        self._hosts: dict[int, str | None] = {}
        self._ranks_by_pid: dict[tuple[str | None, str], int | None] = {}

    def feed(self, offset: int, block: bytes, good_steps: Sequence[int]) -> None:
        """`good_steps` are the places in the block where the job showed healthy progress."""
        counted_to, number = 0, self._lines_before + 1
        endings = self._tracebacks.endings(offset, block)
        for start, raw in lines_holding(block, *_NEEDLES, also=endings):
            number += block.count(b"\n", counted_to, start)
            counted_to = start
            line = text.plain(text.decode(raw[-_MAX_TEXT:].rstrip(b"\r")).replace("\r", "\n"))
            steps, traceback = self._steps + bisect(good_steps, start), endings.get(start)
            self._read_summary(line)
            if "During handling of the above exception" in line:
                self._yield_to_next(steps, self._whose(line)[0])
            elif verdict := _classify(line, traceback):
                kind, weight, said = verdict
                source = text.plain_line(traceback.last_source).strip() if traceback else ""
                found = Failure(
                    kind, *self._whose(said), number, said, offset + start, weight, source
                )
                self._recent.setdefault((steps, weight), found)
        self._lines_before += block.count(b"\n")
        self._steps += len(good_steps)
        for steps, weight in list(self._recent):
            # An error in start-up is survived as soon as training begins.
            if self._steps - steps >= (_STEPS_TO_SURVIVE if steps else 1):
                self._set_aside(steps, weight)

    @property
    def failure(self) -> Failure | None:
        first = {found.weight: found for found in reversed(self._recent.values())}
        if not first:
            return None
        best, survived = first[max(first)], self._survived
        is_unexplained = best.weight == Weight.AFTERMATH and best.kind != "killed"
        if is_unexplained and survived and best.offset - survived.offset < _LATE_OUTPUT:
            best = survived  # the steps after it were only output that came late
        timeout, killed = first.get(Weight.TIMEOUT), first.get(Weight.SIGNAL)
        if timeout and timeout.line < best.line and best.kind in ("killed", "time_limit"):
            best = timeout  # a hung job is killed in the end, but it hung first
        if best.kind == "host_oom" and best.rank is None and killed:
            best = replace(best, rank=killed.rank)
        if best.rank is None and (pid := _PID.search(best.text)):
            best = replace(best, rank=self._ranks_by_pid.get((best.host, pid["pid"])))
        if best.host is None and best.rank is not None:
            best = replace(best, host=self._hosts.get(best.rank))
        return best

    def _set_aside(self, steps: int, weight: Weight) -> None:
        failure = self._recent.pop((steps, weight))
        if weight == Weight.CAUSE and failure.line > (self._survived.line if self._survived else 0):
            self._survived = failure

    def _yield_to_next(self, steps: int, rank: int | None) -> None:
        """The rank was handling its exception. Unless that says much, the next is the cause."""
        caught = self._recent.get((steps, Weight.CAUSE))
        if caught and caught.kind == "exception" and caught.rank == rank:
            self._set_aside(steps, Weight.CAUSE)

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
            next(filter(None, host.groups())) if host else None,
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
