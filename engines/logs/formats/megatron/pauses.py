"""Follows what Megatron does between steps, to know when the next is due."""

import re
from bisect import bisect
from collections.abc import Sequence

from engines.logs.formats.megatron import line_parser
from engines.logs.io.keywords import line_at, line_end
from engines.logs.io.stamps import last_stamp
from engines.logs.metrics.timing import Pause, StepTiming

KEYWORDS = (
    b"_interval .",
    b" eval_iters .",
    b"_timeout_minutes .",
    b"- arguments -",
    b"] datetime: ",
    b" evaluate .",
    b"save-checkpoint",
    b"Evaluating ",
)
_LONGEST = 4 << 10
_SETTING = re.compile(
    r" (log_interval|eval_interval|save_interval|eval_iters|distributed_timeout_minutes)"
    r" \.+ (\d{1,9})\b"
)
_NOT_TRAINING = re.compile(
    r"- arguments -|\[(?:before the start|after training is|exiting program)"
)
_PAUSE = re.compile(
    r"(validation)\S{0,4} loss at iteration (\d{1,12})|saving checkpoint at iteration +(\d{1,12})"
)
_TIMER = re.compile(r" (evaluate|save-checkpoint) \.+: \([\d.]+, (\d{1,12})")


def follow(
    timing: StepTiming,
    offset: int,
    block: bytes,
    steps: Sequence[int],
    others: list[tuple[int, str]],
) -> None:
    """`steps` are where the block's iteration lines start, and `others` are its other lines."""
    passed = 0
    for start, line in [*others, (len(block), "")]:
        if (reached := bisect(steps, start)) > passed:
            _end_pauses(timing, line_at(block, steps[passed], _LONGEST))
            last, passed = steps[reached - 1], reached
            timing.offset, timing.end = offset + last, offset + line_end(block, last) + 1
            timing.stamp, timing.is_training = last_stamp(line_at(block, last, _LONGEST)), True
        _read(timing, line)


def _end_pauses(timing: StepTiming, step: bytes) -> None:
    """Megatron leaves pauses out of its step time, so the clock shows what they took."""
    under_way = [pause for pause in (timing.evaluation, timing.checkpoint) if pause.is_under_way]
    for pause in under_way:
        pause.is_under_way = False
        if timing.is_training and timing.stamp and (stamp := last_stamp(step)):
            row = next(line_parser.iterations(step.decode(errors="replace")), {})
            training_s = (timing.stride or 1) * min(row.get("step_s") or 0, timing.step_s or 0)
            pause.took(max(0, stamp - timing.stamp - training_s))


def _read(timing: StepTiming, line: str) -> None:
    if setting := _SETTING.search(line):
        _set(timing, setting[1], int(setting[2]))
    elif _NOT_TRAINING.search(line):
        timing.is_training = False
    elif timer := _TIMER.search(line):
        _pause(timing, is_evaluation=timer[1] == "evaluate").took(int(timer[2]) / 1000)
    elif said := _PAUSE.search(line):
        _pause(timing, is_evaluation=bool(said[1])).see(int(said[2] or said[3]))
    elif "Evaluating " in line:
        _pause(timing, is_evaluation=True)


def _pause(timing: StepTiming, *, is_evaluation: bool) -> Pause:
    pause = timing.evaluation if is_evaluation else timing.checkpoint
    pause.is_under_way = True
    return pause


def _set(timing: StepTiming, name: str, value: int) -> None:
    match name:
        case "log_interval":
            timing.log_interval = value
        case "eval_interval":
            timing.evaluation.every = value
        case "save_interval":
            timing.checkpoint.every = value
        case "eval_iters":
            timing.evaluation_steps = value
        case _:
            timing.timeout_s = 60 * value
