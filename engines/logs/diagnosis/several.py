"""One root cause for a run whose output is in several files."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from engines.logs.diagnosis import survival
from engines.logs.diagnosis.events import ErrorEvent
from engines.logs.diagnosis.failure import MOST_ALIKE, Failure, FailureFinder
from engines.logs.diagnosis.root_cause import SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority

_APART = 1 << 50  # bytes between files, so that no line is near another file's
_STREAMS = 2
_OUTLIVED_S = 120  # longer than buffers and clocks can explain


@dataclass(frozen=True)
class Part:
    path: Path
    finder: FailureFinder
    written: float  # when it last was
    rank: int | None = None  # if only one wrote to it


def failure_of(main: Part, others: Iterable[Part], *, is_complete: bool) -> Failure | None:
    """`main` has the steps, if any file has. The others are taken one by one, in any number."""
    own = main.finder
    whole = replace(own, signs=survival.Signs(), lines=0)
    found = [(main.written, main, own.standing)]
    paths: list[Path] = []
    alike: Counter[tuple[str, Priority]] = Counter()
    for part in others:
        whole.places = whole.places.joined(part.finder.places)
        whole.program = whole.program.joined(part.finder.program)
        events = [] if _was_outlived(part, main, is_complete) else part.finder.standing
        events = [event for event in events if alike[event.kind, event.priority] < MOST_ALIKE]
        alike.update((event.kind, event.priority) for event in events)
        if events:
            found.append((part.written, replace(part, finder=own), events))
    # The rank that died first stopped writing first. Streams of one job have no such order.
    if len(found) > _STREAMS or main.rank is not None:
        found.sort(key=lambda each: each[0])
    whole.recent = []
    for _, part, events in found:
        shift = len(paths) * _APART
        paths.append(part.path)
        whole.recent += [_moved(event, shift, part.rank, own) for event in events]
    shift = paths.index(main.path) * _APART
    whole.survived, whole.earlier, whole.broken = (
        event and replace(event, offset=event.offset + shift)
        for event in (own.survived, own.earlier, own.broken)
    )
    if (failure := whole.failure) is None:
        return None
    number, offset = divmod(failure.offset, _APART)
    return replace(
        failure, offset=offset, file=None if paths[number] == main.path else paths[number]
    )


def _moved(event: ErrorEvent, shift: int, rank: int | None, main: FailureFinder) -> ErrorEvent:
    moved = replace(event, offset=event.offset + shift, steps=main.steps)
    moved.rank = rank if event.rank is None else event.rank
    return moved.once_training() if main.is_training and not event.steps else moved


def _was_outlived(part: Part, main: Part, is_complete: bool) -> bool:
    """A file of errors has no steps to show what the job got over."""
    events = part.finder.standing
    if not main.finder.is_training or part.finder.is_training:
        return False
    if any(survival.ends_a_program(each) or each.kind in SLURMS_VERDICTS for each in events):
        return False
    is_only_the_shell = all(event.is_the_scripts and not event.script for event in events)
    return is_complete or is_only_the_shell or main.written - part.written > _OUTLIVED_S
