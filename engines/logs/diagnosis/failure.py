"""Finds the line that says why a job failed, among the many that only follow from it."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engines.logs.diagnosis import events, fixes, rank_map, root_cause, signatures, survival
from engines.logs.diagnosis.events import MAX_TEXT, ErrorEvent
from engines.logs.diagnosis.program import Program
from engines.logs.diagnosis.rank_map import RankMap
from engines.logs.diagnosis.root_cause import NEARBY, SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority
from engines.logs.diagnosis.tracebacks import Traceback, Tracebacks
from engines.logs.io import text
from engines.logs.io.keywords import Keywords, line_at

_STEPS_TO_SURVIVE = 2  # another rank may still log a step after one has failed
_STEPS_TO_OUTLIVE = 3  # a verdict of Slurm's, which allows some grace
MOST_ALIKE = 64  # when more ranks than this fail at once, they say the same
_PARTICULARS = b"0123456789abcdef "  # ranks, times and addresses, in which their lines differ
_LAUNCHED, _STARTED = b"Setting OMP_NUM_THREADS", b"- arguments -"
_TRAINING, _DONE = b"[before the start of training step]", b"[after training is done]"
_SERVER_LAUNCHED = b"vLLM API server version"
_LAST_WORD = re.compile(
    r"ChildFailedError|See root cause above|Engine process failed|EngineDead|got signal: "
)
_SERVING = (b"The server is fired up and ready", b"Application startup complete")
_MILESTONE = re.compile(
    b"|".join(map(re.escape, (_LAUNCHED, _STARTED, _TRAINING, _DONE, *_SERVING, _SERVER_LAUNCHED)))
)
PLACES = Keywords(*rank_map.KEYWORDS, _STARTED)
_TELLS_A_PLACE = re.compile(
    b"|".join(map(re.escape, (*rank_map.KEYWORDS, b"exitcode", b"srun: ", b"forcefully")))
)
_EVERYTHING = Keywords(
    *signatures.KEYWORDS, *rank_map.KEYWORDS, _LAUNCHED, _STARTED, _TRAINING, _DONE
)
_MORE = Keywords(*signatures.MORE_KEYWORDS, *_SERVING, _SERVER_LAUNCHED, *survival.STOPPING)
_BARE = re.compile(r"(?:Error|Exception|Empty):?\s*$")
# Slurm writes on the end of a progress bar or a step's line, which would hide it on screen.
_GLUED_NOTICE = re.compile(r"(?<=[^\s:])slurmstepd[\w.-]{0,100}: error: ")
_TITLES = {"gpu_oom": "GPU OOM", "host_oom": "host OOM", "gpu_fault": "GPU fault", "nan": "NaN"}
_START_UP = 16 << 20  # bytes within which a program has printed its settings
_UNTOLD = "This line only follows from the failure, and the log does not name the cause."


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
    cause: str | None = None  # what is known to lie behind such a line
    basis: str | None = None  # how well founded the advice is: a key of `fixes.BASES`
    source: str | None = None
    settings: fixes.Settings = field(default_factory=dict, hash=False)  # that carry out the advice

    @property
    def title(self) -> str:
        return _TITLES.get(self.kind) or self.kind.replace("_", " ")

    @property
    def is_certain(self) -> bool:
        """Whether the line says why the job failed, and not only that it did."""
        return self.priority == Priority.CAUSE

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
class StepOffsets:
    """Where in a block the lines that report a step start."""

    good: Sequence[int] = ()
    first_broken: int | None = None  # of the NaN steps that no good one follows
    line_ends: int | None = None  # in the block, if the reader has counted them anyway
    marked: Sequence[int] | None = None  # lines, with all that hold one of PLACES, likewise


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
    program: Program = field(default_factory=Program)
    signs: survival.Signs = field(default_factory=survival.Signs)

    def __post_init__(self) -> None:
        self.tracebacks = Tracebacks()
        self._alike: Counter[tuple[int, bytes]] = Counter()

    def feed(
        self, offset: int, block: bytes, steps: StepOffsets, *, is_outlived: bool = False
    ) -> None:
        """`is_outlived` is what `outlives` says of the next block, if that is known."""
        before, settled = self.steps, len(block) if is_outlived else _settled(block, steps.good)
        traced = self.tracebacks.follow(offset, block, settled)
        for start in PLACES.lines(block, 0, settled) if steps.marked is None else steps.marked:
            if start < settled and PLACES.are_in(line := line_at(block, start, MAX_TEXT)):
                self._learn_places(line)
        self.program.recognise(block, settled if offset else 0)
        if offset < _START_UP and not self.is_training:
            self.program.read_settings(block)
        counted_to, number = 0, self.lines + 1
        telling = {*_EVERYTHING.lines(block, settled), *_MORE.lines(block, settled)}
        for start in sorted((telling - traced.sources) | traced.endings.keys()):
            self._go_on_to(before + bisect(steps.good, start))
            line = line_at(block, start, MAX_TEXT)
            self.signs.note_stop(offset + start, line)
            if event := self._read(line, traced.endings.get(start)):
                number += _newlines(block[counted_to:start])
                counted_to = start
                event.line, event.offset, event.steps = number, offset + start, self.steps
                self.recent.append(event)
        self._go_on_to(before + len(steps.good))
        self._note_broken(offset, block, steps)
        self.signs.look(offset, block, self.recent)
        self.lines += _newlines(block) if steps.line_ends is None else steps.line_ends

    def learn_start_up(self, block: bytes) -> None:
        """For a reader that goes straight to the end of the log."""
        self.program.recognise(block)
        self.program.read_settings(block)
        for start in PLACES.lines(block):
            self._learn_places(line_at(block, start, MAX_TEXT))

    @property
    def standing(self) -> list[ErrorEvent]:
        """The errors that nothing shows the job to have got over."""
        return survival.not_survived(self.recent, self.lines, self.signs)

    @property
    def failure(self) -> Failure | None:
        best = root_cause.cause(self.standing, self.places)
        if best is None or best.priority == Priority.AFTERMATH:
            best = self._explanation(best) or best
        elif best.kind == "rendezvous" and best.priority == Priority.TIMEOUT:
            best = self.earlier or best  # what seemed a new attempt was a slow node
        # A NaN that the run never got over matters more than how the run was ended.
        if self.broken and (
            best is None or best.priority < Priority.SIGNAL or best.kind in ("killed", "time_limit")
        ):
            best = self.broken
        return _described(best, self.program) if best else None

    def restore_texts(self, line_at_offset: Callable[[int], bytes]) -> None:
        for event in filter(None, [*self.recent, self.survived, self.earlier, self.broken]):
            event.text = events.drawings(line_at_offset(event.offset)[-MAX_TEXT:])[event.drawing]

    def _explanation(self, aftermath: ErrorEvent | None) -> ErrorEvent | None:
        survived = self.survived
        if aftermath and survived and aftermath.offset - survived.offset < NEARBY:
            is_signal = aftermath.kind == "killed"
            if not is_signal or survived.kind in SLURMS_VERDICTS:
                # The steps after it were only output that came late.
                return root_cause.cause([survived, *self.standing], self.places)
        return self.earlier

    def _read(self, raw: bytes, traceback: Traceback | None) -> ErrorEvent | None:
        if milestone := _MILESTONE.search(raw):
            self._pass(milestone[0])
        wording = (self.steps, raw[-400:].translate(None, _PARTICULARS))
        if len(self._alike) > 4096:  # lines that are all different must not hide the repeats
            self._alike = Counter(dict(self._alike.most_common(512)))
        self._alike[wording] += 1
        is_repeat = self._alike[wording] > MOST_ALIKE
        if is_repeat and not _TELLS_A_PLACE.search(raw):
            return None
        parts = events.drawings(raw)
        self.places.learn(parts[-1])
        if b"During handling of the above exception" in raw:
            self._yield_to_next(parts[-1])
        elif b"was the direct cause of the following" in raw:
            self._yield_to_next(parts[-1], if_bare=True)
        elif not is_repeat and (event := events.classify(parts, traceback)):
            event = event.once_training() if self.is_training else event
            alike = (c.kind == event.kind and c.priority == event.priority for c in self.recent)
            if sum(alike) < MOST_ALIKE:
                heading = text.plain_line(traceback.heading) if traceback else ""
                self.places.sign(event, heading, self.program.tensor_parallel_size)
                return event
        return None

    def _learn_places(self, raw: bytes) -> None:
        if _STARTED in raw:
            self._pass(_STARTED)
        else:
            self.places.learn(events.drawings(raw)[-1])

    def _pass(self, milestone: bytes) -> None:
        """Whatever went wrong before one is over: it was survived, or in an earlier attempt."""
        milestone = _LAUNCHED if milestone == _SERVER_LAUNCHED else milestone
        is_over = any(c.kind in SLURMS_VERDICTS or _LAST_WORD.search(c.text) for c in self.recent)
        if milestone == _LAUNCHED and not is_over:
            has_ended = any(map(survival.ends_a_program, self.recent))
            self.recent = [
                event
                for event in self.recent
                if not event.is_complaint
                and (has_ended or not (event.is_the_scripts and event.script))
            ]
            self.is_training = False
            return  # this may be only a slow node of the same attempt
        ended = root_cause.cause(self.recent, self.places)
        has_ended = any(
            c.priority == Priority.AFTERMATH or c.kind in SLURMS_VERDICTS for c in self.recent
        )
        if milestone == _DONE:
            self.earlier = None
        elif has_ended:
            was_stopped = ended and ended.kind == "killed" and ended.priority == Priority.AFTERMATH
            self.earlier = None if was_stopped and milestone == _LAUNCHED else ended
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

    def _note_broken(self, offset: int, block: bytes, steps: StepOffsets) -> None:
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

    def _yield_to_next(self, said: str, *, if_bare: bool = False) -> None:
        """The rank was handling its exception. Unless that says much, the next is the cause."""
        handler = ErrorEvent("exception", Priority.CAUSE, text=said)
        self.places.sign(handler, "", self.program.tensor_parallel_size)
        own = [c for c in self.recent if (c.rank, c.task) == (handler.rank, handler.task)]
        if own and own[-1].is_plain_exception and (not if_bare or _says_nothing(own[-1])):
            self.survived = own[-1]
            self.recent.remove(own[-1])


def _says_nothing(event: ErrorEvent) -> bool:
    return not event.assertion and bool(_BARE.search(event.text))


def _described(event: ErrorEvent, program: Program) -> Failure:
    host = "the host that failed" if event.rank is None else f"the host of rank {event.rank}"
    host = "this host" if event.host else host
    line = f"{event.text} {event.assertion}".rstrip()
    values = program.values | {"host": host}
    remedy = fixes.known(fixes.Symptom(event.kind, line, event.frames, program.name, values))
    if remedy is None:
        hint = f"This failed: {event.assertion}" if event.assertion else None
        remedy = fixes.Remedy(hint or fixes.for_kind(event.kind, host))
    is_untold = event.priority == Priority.AFTERMATH and event.kind != "config"
    glued = _GLUED_NOTICE.search(event.text)
    return Failure(
        event.kind,
        event.rank,
        event.host,
        event.line,
        event.text[glued.start() :] if glued else event.text,
        event.offset,
        event.priority,
        advice=" ".join(filter(None, [remedy.advice, fixes.complaint()])),
        cause=remedy.cause or (_UNTOLD if is_untold else None),
        basis=remedy.basis,
        source=remedy.source,
        settings=remedy.settings,
    )


def outlives(block: bytes, steps: StepOffsets) -> bool:
    """Whether the block shows that the job got over all that came before it."""
    return _settled(block, steps.good) > 0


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
