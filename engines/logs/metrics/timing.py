"""How long a job's next step may take before it counts as stalled."""

from dataclasses import dataclass, field
from statistics import median

from engines.logs.metrics.alerts import Alert

RECENT = 20  # logged steps that set the pace
MARKS = 2000  # checkpoints and restarts that are kept, for the plots
_LEAST_SLACK_S = 30
_UNSEEN_PAUSE_S = 240  # for the first checkpoint, or an evaluation of unknown length
_WARM_UP_S = 60  # the first evaluation starts its data loaders
_ZONE_S = 15 * 60  # any two time zones differ by a multiple of this
_SKEW_S = 120  # between a node's clock and the file server's
_DAY_S = 24 * 3600


@dataclass
class Pause:
    """Evaluation, or saving a checkpoint."""

    every: int | None = None  # iterations, as the arguments announce
    seen_at: list[int] = field(default_factory=list)  # iterations
    longest_s: float | None = None
    is_under_way: bool = False  # it has shown since the last step

    def see(self, iteration: int) -> None:
        if iteration not in self.seen_at[-2:]:
            self.seen_at.append(iteration)
            del self.seen_at[:-MARKS]

    def took(self, seconds: float) -> None:
        self.longest_s = max(seconds, self.longest_s or 0)

    def is_due(self, done: int, stride: int) -> bool:
        """Whether one comes between the step that is done and the next that is logged."""
        before, last = [0, 0, *self.seen_at[-2:]][-2:]
        every = self.every or last - before
        return self.is_under_way or (every > 0 and -done % every < stride)


@dataclass
class StepTiming:
    done: int = 0
    total: int = 0
    stride: int | None = None  # iterations from one logged step to the next
    log_interval: int | None = None  # the same, as the arguments announce it
    step_times: list[float] = field(default_factory=list)
    offset: int | None = None  # of the last step's line
    end: int = 0  # of that line
    stamp: float | None = None  # the time on it, read as if in UTC
    is_training: bool = False
    evaluation: Pause = field(default_factory=Pause)
    checkpoint: Pause = field(default_factory=Pause)
    evaluation_steps: int | None = None
    restarts: list[int] = field(default_factory=list)  # the first iteration after each
    timeout_s: float = 600

    @property
    def step_s(self) -> float | None:
        # The median, since first steps are far slower than the rest.
        return median(self.step_times) if self.step_times else None

    def stall(self, silent_s: float) -> Alert | None:
        step_s, stride = self.step_s, self.log_interval or self.stride
        if not (self.is_training and step_s and stride) or 0 < self.total <= self.done:
            return None
        usual = stride * step_s
        slack = max(min(2 * usual, self.timeout_s / 4), usual / 4, _LEAST_SLACK_S)
        if silent_s <= usual + slack + self._pauses_s(stride, step_s):
            return None
        message = (
            f"No step for {_span(silent_s)} since iteration {self.done};"
            f" one is usually logged every {_span(usual)}"
        )
        return Alert("stall", message, self.offset)

    def written_before(self, modified: float, last_stamp: float | None) -> float:
        """How long at least other lines went on after the last step, until `modified`.

        The log's time zone is unknown, so its clock is compared with itself, or with the file's
        up to a whole number of zones.
        """
        if self.stamp is None:
            return 0
        by_the_log = last_stamp - self.stamp if last_stamp else 0
        by_the_file = (modified - self.stamp + _SKEW_S) % _ZONE_S - _SKEW_S
        if abs(modified - self.stamp) > _DAY_S:  # a copy
            by_the_file = 0
        return max(0, by_the_log or by_the_file)

    def _pauses_s(self, stride: int, step_s: float) -> float:
        unseen_evaluation_s: float = _UNSEEN_PAUSE_S
        if self.evaluation_steps is not None:
            unseen_evaluation_s = self.evaluation_steps * step_s + _WARM_UP_S
        pauses = ((self.evaluation, unseen_evaluation_s), (self.checkpoint, _UNSEEN_PAUSE_S))
        return sum(
            unseen_s if pause.longest_s is None else 1.5 * pause.longest_s
            for pause, unseen_s in pauses
            if pause.is_due(self.done, stride)
        )


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
