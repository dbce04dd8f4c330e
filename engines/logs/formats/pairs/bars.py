"""The step of a line that names none, from the progress bar. The Hugging Face Trainer does that."""

import re
from dataclasses import dataclass, field

KEYWORD = b"%|"
COUNT = re.compile(r"%\|[^|\r]{0,400}\| *(\d{1,12})/(\d{1,12}) \[")
# Training's bar has no title, and no cursor movement after it as an evaluation's has. tqdm wipes
# it with spaces before it lets a line through.
_OF_TRAINING = re.compile(
    rf"(?:^|\r|\]:|\d: )(?:Train(?:ing)?: )? {{0,3}}\d{{1,3}}{COUNT.pattern}([^\]\r]{{0,200}})\]"
    r"(?! *\x1b\[A)( *\r {10,}\r)?"
)
_RATE = re.compile(r"(\d{1,9}\.\d\d)(s/it|it/s)")
_MOST_WAITING = 100_000


def step_s(drawing: str) -> float | None:
    if (rate := _RATE.search(drawing)) and float(rate[1]):
        return float(rate[1]) if rate[2] == "s/it" else round(1 / float(rate[1]), 6)
    return None


@dataclass
class Bar:
    done: int = 0
    total: int = 0
    step_s: float | None = None
    went_back: bool = False  # since the last line, as at a restart
    # The steps at which it made room for a line. Buffered output brings the lines much later.
    waiting: list[int] = field(default_factory=list)

    def read(self, line: str) -> None:
        for done, total, times, wiped in _OF_TRAINING.findall(line):
            if done == "0":
                continue
            if int(total) != self.total and self.waiting == [] and int(total) < self.done:
                continue  # an evaluation's
            self.went_back |= int(done) < self.done
            self.done, self.total = int(done), int(total)
            self.step_s = step_s(times) or self.step_s
            if wiped and len(self.waiting) < _MOST_WAITING:
                self.waiting.append(self.done)

    def step_of_next_line(self, last: int, stride: int) -> int:
        """With no bar in sight, lines are counted."""
        step = self.waiting.pop(0) if self.waiting else self.done
        is_restart = self.went_back and step < last
        self.went_back &= bool(self.waiting) and not is_restart
        return step if step > last or is_restart else last + stride
