"""Follows the lines with which `sweep.sh` marks its steps."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import mean
from typing import ClassVar, Literal

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.io import text
from engines.logs.io.keywords import Keywords, line_at
from engines.logs.metrics.alerts import Losses
from engines.logs.metrics.charts import Progress
from engines.logs.metrics.timing import StepTiming
from engines.logs.parser import Headings
from engines.masking import hide_credentials

KEYWORDS = (b"[step ", b"[sweep] ")
_LONGEST_LINE = 64 << 10
StepState = Literal["running", "succeeded", "failed", "stopped"]

_OPENING = re.compile(r"\[sweep\] (\d{1,9}) steps, with results in (.*)")
_MARK = r"\[step (?P<number>\d{1,9})/(?P<total>\d{1,9})\] "
_START = re.compile(_MARK + r"(?P<how>started|kept): (?P<label>.*)")
_END = re.compile(_MARK + r"(?P<state>succeeded|failed|stopped) after (?P<s>\d{1,9}) s:? ?(.*)")
_ENDINGS: dict[str, StepState] = {"succeeded": "succeeded", "failed": "failed"}


def starts_a_step(head: bytes) -> bool:
    return bool(_START.match(text.decode(head)))


@dataclass
class LoggedStep:
    number: int
    label: str
    start: int  # offsets of its first and last lines
    end: int | None = None
    state: StepState = "running"
    seconds: int | None = None
    cause: str = ""
    is_kept: bool = False  # it ran before this sweep was resumed


@dataclass
class SweepLog:
    folder: str | None = None
    total: int = 0
    done: int = 0
    steps: dict[int, LoggedStep] = field(default_factory=dict)  # the latest attempt at each
    number: int | None = None  # of the step whose output this is

    @property
    def current(self) -> LoggedStep | None:
        return None if self.number is None else self.steps.get(self.number)

    @property
    def failed(self) -> list[LoggedStep]:
        return [step for step in self.steps.values() if step.state == "failed"]

    @property
    def progress(self) -> Progress | None:
        times = [step.seconds or 0 for step in self.steps.values() if step.state == "succeeded"]
        step_s = mean(times) if times else None
        return Progress(self.done, self.total, step_s) if self.total else None

    def read(self, offset: int, line: str) -> bool:
        """Returns whether the line was one of the runner's."""
        if opening := _OPENING.search(line):
            self.total, self.done, self.folder = int(opening[1]), 0, opening[2]
            self.steps, self.number = {}, None
        elif start := _START.search(line):
            self.number, self.total = int(start["number"]), int(start["total"])
            self.done = self.number - 1
            is_kept = start["how"] == "kept"
            self.steps[self.number] = LoggedStep(
                self.number, start["label"], offset, is_kept=is_kept
            )
        elif end := _END.search(line):
            number, state = int(end["number"]), _ENDINGS.get(end["state"], "stopped")
            self.total, self.done = int(end["total"]), number - (state == "stopped")
            step = self.steps.setdefault(number, LoggedStep(number, "", offset))
            step.end, step.state, step.seconds = offset, state, int(end["s"])
            step.cause, self.number = hide_credentials(end[5]), None
        else:
            return False
        return True


@dataclass(kw_only=True)
class SweepParser(ABC):
    """What the readers of jobs that may be sweeps, and are no training, have in common."""

    keywords: ClassVar[Keywords]
    headings: ClassVar[Headings]
    keep_rows: bool
    sweep: SweepLog = field(default_factory=SweepLog)
    expert_load: None = None
    timing: StepTiming = field(default_factory=StepTiming)
    losses: Losses = field(default_factory=Losses)

    @property
    def progress(self) -> Progress | None:
        return self.sweep.progress

    @abstractmethod
    def _read(self, offset: int, line: str) -> bool:
        """Returns whether the line shows the job at work."""

    def _read_drawings(self, offset: int, block: bytes) -> StepOffsets:
        """Every drawing of a line, since figures are glued to progress bars that then move on."""
        good = []
        for start in self.keywords.lines(block):
            drawings = text.decode(line_at(block, start, _LONGEST_LINE)).split("\r")
            if sum(self._read(offset + start, text.plain(each)) for each in drawings):
                good.append(start)
        return StepOffsets(good)
