"""Finds the line that says why a job failed, among the many that only follow from it."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engines.logs.diagnosis import events, raised, rank_map, root_cause, signatures
from engines.logs.diagnosis.events import MAX_TEXT, ErrorEvent
from engines.logs.diagnosis.fixes import advice
from engines.logs.diagnosis.rank_map import RankMap
from engines.logs.diagnosis.root_cause import NEARBY, SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority
from engines.logs.diagnosis.tracebacks import Traceback, Tracebacks
from engines.logs.io.keywords import Keywords, line_at

_STEPS_TO_SURVIVE = 2  # another rank may still log a step after one has failed
_STEPS_TO_OUTLIVE = 3  # a verdict of Slurm's, which allows some grace
_MOST_ALIKE = 64  # when more ranks than this fail at once, they say the same
_PARTICULARS = b"0123456789abcdef "  # ranks, times and addresses, in which their lines differ
_LAUNCHED, _STARTED = b"Setting OMP_NUM_THREADS", b"- arguments -"
_TRAINING, _DONE = b"[before the start of training step]", b"[after training is done]"
_MILESTONE = re.compile(b"|".join(map(re.escape, (_LAUNCHED, _STARTED, _TRAINING, _DONE))))
_PLACES = Keywords(*rank_map.KEYWORDS, _STARTED)
_TELLS_A_PLACE = re.compile(
    b"|".join(map(re.escape, (*rank_map.KEYWORDS, b"exitcode", b"srun: ", b"forcefully")))
)
_EVERYTHING = Keywords(
    *signatures.KEYWORDS, *rank_map.KEYWORDS, _LAUNCHED, _STARTED, _TRAINING, _DONE
)


@dataclass(frozen=True)
class Failure:
    kind: str
    rank: int | None
    host: str | None
    line: int
    text: str
    offset: int  # of the line, in bytes
    priority: Priority
    advice: str
    file: Path | None = None  # if it is not the job's main log

    @property
    def follows_a_stop(self) -> bool:
        """Whether stopping a healthy job prints this too."""
        return self.kind == "killed" or self.priority == Priority.AFTERMATH

    @property
    def suspect_host(self) -> str | None:
        """The host, if running without it may help. One that only lost its peer is innocent."""
        is_hardware = self.kind in ("gpu_fault", "network", "node_failure", "nan", "killed")
        is_accused = self.priority == (Priority.SIGNAL if self.kind == "killed" else Priority.CAUSE)
        return self.host if is_hardware and is_accused else None


@dataclass(frozen=True)
class Steps:
    """Where in a block the lines that report a step start."""

    good: Sequence[int] = ()
    first_broken: int | None = None  # of the NaN steps that no good one follows
    line_ends: int | None = None  # in the block, if the reader has counted them anyway


@dataclass
class FailureFinder:
    recent: list[ErrorEvent] = field(default_factory=list)  # that the job has not yet got over
    survived: ErrorEvent | None = None  # the last error that the job went on after
    earlier: ErrorEvent | None = None  # what ended the last attempt, until this one takes a step
    broken: ErrorEvent | None = None  # the step from which on the loss is NaN
    places: RankMap = field(default_factory=RankMap)
    is_training: bool = False  # this attempt has taken a step
    steps: int = 0
    lines: int = 0

    def __post_init__(self) -> None:
        self.tracebacks = Tracebacks()
        self._alike: Counter[tuple[int, bytes]] = Counter()

    def feed(self, offset: int, block: bytes, steps: Steps) -> None:
        before, settled = self.steps, _settled(block, steps.good)
        traced = self.tracebacks.follow(offset, block, settled)
        for start in _PLACES.lines(block, 0, settled):
            self._learn_places(line_at(block, start, MAX_TEXT))
        counted_to, number = 0, self.lines + 1
        for start in sorted({*_EVERYTHING.lines(block, settled), *traced.endings} - traced.sources):
            self._go_on_to(before + bisect(steps.good, start))
            if event := self._read(line_at(block, start, MAX_TEXT), traced.endings.get(start)):
                number += _newlines(block[counted_to:start])
                counted_to = start
                event.line, event.offset, event.steps = number, offset + start, self.steps
                self.recent.append(event)
        self._go_on_to(before + len(steps.good))
        self._note_broken(offset, block, steps)
        self.lines += _newlines(block) if steps.line_ends is None else steps.line_ends

    @property
    def failure(self) -> Failure | None:
        best = root_cause.cause(self.recent, self.places)
        if best is None or best.priority == Priority.AFTERMATH:
            best = self._explanation(best) or best
        # A NaN that the run never got over matters more than how the run was ended.
        if self.broken and (
            best is None or best.priority < Priority.SIGNAL or best.kind in ("killed", "time_limit")
        ):
            best = self.broken
        if best is None:
            return None
        hint = advice(best.kind, best.text, best.rank, best.host)
        if best.assertion:
            hint = f"This failed: {best.assertion}"
        return Failure(
            best.kind, best.rank, best.host, best.line, best.text, best.offset, best.priority, hint
        )

    def restore_texts(self, line_at_offset: Callable[[int], bytes]) -> None:
        for event in filter(None, [*self.recent, self.survived, self.earlier, self.broken]):
            event.text = events.drawings(line_at_offset(event.offset)[-MAX_TEXT:])[event.drawing]

    def _explanation(self, aftermath: ErrorEvent | None) -> ErrorEvent | None:
        survived = self.survived
        if aftermath and survived and aftermath.offset - survived.offset < NEARBY:
            is_signal = aftermath.kind == "killed"
            if not is_signal or survived.kind in SLURMS_VERDICTS:
                # The steps after it were only output that came late.
                return root_cause.cause([survived, *self.recent], self.places)
        return self.earlier

    def _read(self, raw: bytes, traceback: Traceback | None) -> ErrorEvent | None:
        if milestone := _MILESTONE.search(raw):
            self._pass(milestone[0])
        wording = (self.steps, raw[-400:].translate(None, _PARTICULARS))
        if len(self._alike) > 4096:  # lines that are all different must not hide the repeats
            self._alike = Counter(dict(self._alike.most_common(512)))
        self._alike[wording] += 1
        is_repeat = self._alike[wording] > _MOST_ALIKE
        if is_repeat and not _TELLS_A_PLACE.search(raw):
            return None
        parts = events.drawings(raw)
        self.places.learn(parts[-1])
        if b"During handling of the above exception" in raw:
            self._yield_to_next(parts[-1])
        elif not is_repeat and (event := events.classify(parts, traceback)):
            if event.kind == "config" and self.is_training and raised.EXCEPTION.search(event.text):
                event.kind = "exception"  # the settings had been accepted
            alike = (c.kind == event.kind and c.priority == event.priority for c in self.recent)
            if sum(alike) < _MOST_ALIKE:
                self.places.sign(event)
                return event
        return None

    def _learn_places(self, raw: bytes) -> None:
        if _STARTED in raw:
            self._pass(_STARTED)
        else:
            self.places.learn(events.drawings(raw)[-1])

    def _pass(self, milestone: bytes) -> None:
        """Whatever went wrong before one is over: it was survived, or in an earlier attempt."""
        if milestone == _LAUNCHED and not any(c.kind in SLURMS_VERDICTS for c in self.recent):
            self.recent = [event for event in self.recent if not event.is_complaint]
            self.is_training = False
            return  # this may be only a slow node of the same attempt
        ended = root_cause.cause(self.recent, self.places)
        has_ended = any(
            c.priority == Priority.AFTERMATH or c.kind in SLURMS_VERDICTS for c in self.recent
        )
        if milestone == _DONE:
            self.earlier = None
        elif has_ended:
            self.earlier = ended
        if milestone in (_LAUNCHED, _STARTED):  # it may be on other hosts now
            self.places, self.is_training = RankMap(), False
        self.recent, self.survived = [], None
        self._alike.clear()

    def _go_on_to(self, steps: int) -> None:
        if steps == self.steps:
            return
        self.steps, self.earlier, self.is_training = steps, None, True
        over = [event for event in self.recent if steps - event.steps >= _steps_to_survive(event)]
        if causes := [event for event in over if event.priority == Priority.CAUSE]:
            self.survived = next(event for event in causes if event.steps == causes[-1].steps)
        if any(event.priority == Priority.AFTERMATH for event in over):
            self.survived = None  # it did end the job, which then started again
        self.recent = [c for c in self.recent if steps - c.steps < _steps_to_survive(c)]

    def _note_broken(self, offset: int, block: bytes, steps: Steps) -> None:
        if steps.good:
            self.broken = None
        if self.broken is None and (start := steps.first_broken) is not None:
            parts = events.drawings(line_at(block, start, MAX_TEXT))
            drawing = max(range(len(parts)), key=lambda at: "iteration" in parts[at])
            self.broken = ErrorEvent(
                "nan",
                Priority.CAUSE,
                line=self.lines + 1 + _newlines(block[:start]),
                offset=offset + start,
                drawing=drawing,
                text=parts[drawing],
            )

    def _yield_to_next(self, said: str) -> None:
        """The rank was handling its exception. Unless that says much, the next is the cause."""
        handler = ErrorEvent("exception", Priority.CAUSE, text=said)
        self.places.sign(handler)
        own = [c for c in self.recent if (c.rank, c.task) == (handler.rank, handler.task)]
        if own and own[-1].is_plain_exception:
            self.survived = own[-1]
            self.recent.remove(own[-1])


def _settled(block: bytes, good_steps: Sequence[int]) -> int:
    """The job got over whatever the block holds before this line, so that needs no search."""
    if len(good_steps) < _STEPS_TO_OUTLIVE:
        return 0
    return block.rfind(b"\n", 0, max(0, good_steps[-_STEPS_TO_OUTLIVE] - 2 * NEARBY)) + 1


def _steps_to_survive(event: ErrorEvent) -> int:
    if event.steps == 0:
        return 1  # an error in start-up is survived as soon as training begins
    return _STEPS_TO_OUTLIVE if event.kind in SLURMS_VERDICTS else _STEPS_TO_SURVIVE


def _newlines(block: bytes) -> int:
    return len(block) - len(block.replace(b"\n", b""))  # three times as fast as `count`
