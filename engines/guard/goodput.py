"""Where a run's time went, from the steps that each of its attempts logged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

Cause = Literal["useful", "queued", "start-up", "checkpoints", "stalls", "repeated", "other"]
CAUSES: tuple[Cause, ...] = (
    "useful",
    "start-up",
    "checkpoints",
    "stalls",
    "repeated",
    "other",
    "queued",
)


@dataclass
class Attempt:
    """From one start of the job's script to its end."""

    job: str
    waited_s: float  # in the queue
    started: float
    ended: float
    gpus: int | None
    steps: list[tuple[int, float]] = field(default_factory=list)  # each logged one, and its seconds
    first_step_at: float | None = None  # when the first of those was logged, and the last
    last_step_at: float | None = None
    stalled_s: float = 0  # in stalls that it got over
    is_stalled: bool = False  # since its last step
    saving_s: float = 0
    began_after: int | None = None  # the step that it continued from
    kept_until: int | None = None  # the steps after this one were lost with the attempt


@dataclass(frozen=True)
class Span:
    cause: Cause
    job: str
    start: float
    seconds: float
    gpus: int | None  # that it held


def spans(attempts: Sequence[Attempt]) -> list[Span]:
    """Within an attempt each cause is one span, though its parts lay apart."""
    found = []
    for number, attempt in enumerate(attempts):
        ends = [attempt.kept_until, *(later.began_after for later in attempts[number + 1 :])]
        kept = min((step for step in ends if step is not None), default=None)
        start = attempt.started - attempt.waited_s
        for cause, seconds in _parts(attempt, kept):
            if seconds > 0:
                found.append(
                    Span(
                        cause, attempt.job, start, seconds, 0 if cause == "queued" else attempt.gpus
                    )
                )
                start += seconds
    return found


def _parts(attempt: Attempt, kept: int | None) -> Iterator[tuple[Cause, float]]:
    """They add up to the attempt's time, whatever its log claims."""
    yield "queued", attempt.waited_s
    wall_s = max(0, attempt.ended - attempt.started)
    claimed_s = sum(seconds for _, seconds in attempt.steps)
    tail_s = min(max(0, attempt.ended - (attempt.last_step_at or attempt.ended)), wall_s)
    steps_s = min(claimed_s, wall_s - tail_s)
    left_s = wall_s - tail_s - steps_s
    stalled_s = min(attempt.stalled_s, left_s)
    starting_s = left_s - stalled_s - min(attempt.saving_s, left_s - stalled_s)
    if attempt.first_step_at is not None and attempt.steps:
        measured_s = attempt.first_step_at - attempt.steps[0][1] - attempt.started
        starting_s = min(max(0, measured_s), left_s - stalled_s)
    left_s -= stalled_s + starting_s
    saving_s = min(attempt.saving_s, left_s + tail_s * (not attempt.is_stalled))
    lost_s = sum(seconds for step, seconds in attempt.steps if kept is not None and step > kept)
    lost_s *= steps_s / claimed_s if claimed_s else 0
    yield "start-up", starting_s
    yield "useful", steps_s - lost_s
    yield "checkpoints", saving_s
    yield "repeated", lost_s
    yield "stalls", stalled_s + tail_s * attempt.is_stalled
    yield "other", left_s + tail_s * (not attempt.is_stalled) - saving_s


def totals(found: Sequence[Span]) -> dict[Cause, tuple[float, float | None]]:
    """The seconds of each cause, and its GPU-hours if the GPUs are known."""
    is_known = all(span.gpus is not None for span in found)
    return {
        cause: (
            sum(span.seconds for span in own),
            sum(span.seconds * (span.gpus or 0) for span in own) / 3600 if is_known else None,
        )
        for cause in CAUSES
        for own in [[span for span in found if span.cause == cause]]
    }


def useful_share(found: Sequence[Span]) -> float | None:
    """Of the time that it held its nodes."""
    held_s = sum(span.seconds for span in found if span.cause != "queued")
    return (
        sum(span.seconds for span in found if span.cause == "useful") / held_s if held_s else None
    )
