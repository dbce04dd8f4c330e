"""How long a running job may be silent. Times are the caller's, so no two clocks are compared."""

import re
from dataclasses import dataclass, field, replace

from engines.logs.metrics.timing import Pause, StepTiming

OUTSIDE_TRAINING_S = 1800  # while it starts or finishes: compiling, or indexing its data
_LEAST_LEARNED_S, _LEARNED_GAPS, _FEWEST_GAPS = 30, 3, 3
_SAVING, _SAVED = re.compile(rb"saving checkpoint"), re.compile(rb"(?i)saved checkpoint")
_EVALUATING, _EVALUATED = re.compile(rb"(?i)evaluating"), re.compile(rb"validation\S* loss")
_COMPILING = re.compile(rb"(?i)compiling|autotun|building .{0,40}(?:index|extension)")
_COMPILED = re.compile(rb"(?i)done with|compiled|finished")
_COUNTS = re.compile(rb"(?i)\b(?:step|iter\w*|epoch|batch)\W{0,3}\d")
_UNSEEN_PAUSE_S, _ALIKE = 240, 3


@dataclass
class Stalls:
    stall_s: float | None  # as the user gives it
    is_a_trainer: bool  # known to log steps that moetui can read
    active: float  # when it last showed a sign of life
    stepped: float | None = None
    _marks: tuple[object, ...] = ()
    _gaps: list[float] = field(default_factory=list)
    _growths: int = 0
    _saved: float = 0
    _limit_s: float | None = None

    def see(
        self, now: float, timing: StepTiming | None, tail: bytes, size: int, saved: float | None
    ) -> None:
        """`timing` is None before this attempt's first step, and `tail` is what follows its last.

        `saved` is when a checkpoint was last written to, if that was just now.
        """
        if saved and saved != self._saved:
            self._saved, self.active = saved, now
        is_over = timing is not None and (0 < timing.total <= timing.done or not timing.is_training)
        if timing is None or is_over:
            self._growths += self._note(now, (None, size))
            self._limit_s = self._without_steps(tail, has_trained=is_over)
            return
        if timing.offset != next(iter(self._marks), None):
            self._gaps = [*self._gaps[-99:], now - self.stepped] if self.stepped else []
            self.stepped = now
        said = (len(each.findall(tail)) for each in (_SAVING, _SAVED, _EVALUATING, _EVALUATED))
        self._note(now, (timing.offset, *said))
        self._limit_s = self._between_steps(timing, tail)

    @property
    def limit_s(self) -> float | None:
        """None if no silence would be a stall."""
        return self._limit_s

    def _note(self, now: float, marks: tuple[object, ...]) -> bool:
        if is_new := marks != self._marks:
            self._marks, self.active = marks, now
        return is_new

    def _without_steps(self, tail: bytes, *, has_trained: bool) -> float | None:
        is_trainer = self.is_a_trainer or has_trained
        if self.stall_s and not has_trained and self._counts_steps(tail):
            return self.stall_s
        return max(self.stall_s or 0, OUTSIDE_TRAINING_S) if self.stall_s or is_trainer else None

    def _counts_steps(self, tail: bytes) -> bool:
        """In a format that no parser knows, a line that comes again and again stands for a step."""
        lines = tail.replace(b"\r", b"\n").split(b"\n")
        last = [*filter(bytes.strip, lines)][-_ALIKE:]
        shapes = {re.sub(rb"[\d\s.e+-]+", b"", line) for line in last}
        is_rhythmic = not self.is_a_trainer and self._growths > _ALIKE
        return (
            len(last) == _ALIKE
            and len(shapes) == 1
            and (is_rhythmic or bool(_COUNTS.search(last[0])))
        )

    def _between_steps(self, timing: StepTiming, tail: bytes) -> float | None:
        usual = self.stall_s or self._learned(timing)
        if usual is None:
            return OUTSIDE_TRAINING_S
        if _is_open(tail, _COMPILING, _COMPILED):
            return max(usual, OUTSIDE_TRAINING_S)
        stride = timing.log_interval or timing.stride or 1
        pauses = (
            (
                timing.evaluation,
                _EVALUATING,
                _EVALUATED,
                (timing.evaluation_steps or 0) * (timing.step_s or 0),
            ),
            (timing.checkpoint, _SAVING, _SAVED, 0),
        )
        for pause, began, ended, least_s in pauses:
            is_due = replace(pause, is_under_way=False).is_due(timing.done, stride)
            is_past = ended.search(tail) and timing.done % (pause.every or 1) == 0
            # Megatron announces a save, but not an evaluation.
            is_awaited = is_due and not is_past and (pause is timing.evaluation or stride > 1)
            if is_awaited or _is_open(tail, began, ended):
                usual += _allowance(pause, least_s)
        return usual

    def _learned(self, timing: StepTiming) -> float | None:
        """Output that is buffered comes in bursts, which only the gaps between arrivals show."""
        stride = timing.log_interval or timing.stride
        by_gaps = _LEARNED_GAPS * max(self._gaps) if len(self._gaps) >= _FEWEST_GAPS else None
        by_steps = _LEARNED_GAPS * stride * timing.step_s if timing.step_s and stride else None
        if by_steps is None:
            return by_gaps and by_gaps + _LEAST_LEARNED_S
        bursts = sorted(self._gaps)[len(self._gaps) // 2] * _LEARNED_GAPS if self._gaps else 0
        return max(by_steps, bursts, by_steps / _LEARNED_GAPS + _LEAST_LEARNED_S)


def _is_open(tail: bytes, began: re.Pattern[bytes], ended: re.Pattern[bytes]) -> bool:
    starts = [found.end() for found in began.finditer(tail)]
    return bool(starts) and not ended.search(tail, starts[-1])


def _allowance(pause: Pause, least_s: float) -> float:
    """Ample, as a file system's pace varies and a job that is ended for nothing costs more."""
    return max(
        _UNSEEN_PAUSE_S if pause.longest_s is None else 3 * pause.longest_s + 60, 2 * least_s
    )
