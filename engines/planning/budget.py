"""A token budget as iterations, a schedule, checkpoints and a chain of jobs."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from engines.errors import UserError
from engines.findings import Fix
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.planning import data
from engines.simulator import batch, duration
from engines.simulator.estimate import Estimate, estimate

TIME = "launch.slurm.time"
_USUAL_LIMIT_MIN = 24 * 60
_GPU_HOURS_TO_A_FAILURE = 50_000  # Llama 3 (arXiv 2407.21783): 419 in 54 days on 16,384 GPUs
_KEPT_CHECKPOINTS = 10
_MOST_WARM_UP = 2000
_BY_SAMPLES = "train-samples lr-decay-samples lr-warmup-samples lr-wsd-decay-samples".split()
_OF_A_TRIAL = "exit-interval moe-router-force-load-balancing moe-router-force-biased".split()
_SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7})(?::(\d\d?))?(?::(\d\d?))?")


class Assumption(NamedTuple):
    key: str  # that changes it
    value: str
    why: str


class Choices:
    """Changes to a launch, each with its reason. What the user has set stays."""

    def __init__(self, run: MegatronConfig, kept: Collection[str]) -> None:
        self.run, self._kept = run, kept
        self.fix: Fix = {}
        self.assumptions: list[Assumption] = []

    def set(self, flag: str, value: float | str | bool | None, why: str = "") -> None:
        key = key_of(flag)
        is_lacking = value is not None and flag not in self.run.megatron.names
        if key in self._kept or is_lacking or (value is None and flag not in self.run.given):
            return
        change: Fix = {key: True if value is True else None if value is None else str(value)}
        self.run, self.fix = self.run.changed(change), {**self.fix, **change}
        if why:
            self.assume(key, "true" if value is True else "unset" if value is None else value, why)

    def fill(self, flag: str, value: float | str | bool, why: str = "") -> None:
        if flag not in self.run.given:
            self.set(flag, value, why)

    def assume(self, key: str, value: object, why: str) -> None:
        if key not in self._kept:
            self.assumptions.append(Assumption(key, str(value), why))


def schedule(choices: Choices, found: Estimate, tokens: float) -> None:
    for flag in (*_BY_SAMPLES, "lr-warmup-fraction", "lr-decay-iters", "rampup-batch-size"):
        choices.set(flag, None)
    each = f"{found.tokens_per_step:,} tokens each"
    choices.set("train-iters", math.ceil(tokens / found.tokens_per_step), f"the budget, at {each}")
    steps = choices.run.train_iters or choices.run.train_samples or 1
    choices.fill("lr", batch.learning_rate(found.run, tokens), "a scaling law in the run's FLOPs")
    with suppress(Undecided):
        choices.fill("min-lr", f"{(choices.run.lr or 0) / 10:.3g}", "a tenth of the peak")
    choices.fill("lr-decay-style", "cosine", "over the whole run")
    if "lr-warmup-fraction" not in choices.run.given:
        warm_up = min(_round(steps / 20), _MOST_WARM_UP, steps - 1)
        choices.set("lr-warmup-iters", warm_up, f"5% of the run, or at most {_MOST_WARM_UP:,}")
    if choices.run.given.get("lr-decay-style") == ["WSD"]:
        choices.set("lr-wsd-decay-iters", _round(steps / 10), "a tenth of the run")
    choices.fill("weight-decay", 0.1, "as is usual in pretraining")
    choices.fill("adam-beta2", 0.95, "as is usual in pretraining")
    choices.fill("eval-iters", 10, "batches in each validation")
    least = 33 * _number(choices.run, "eval-iters")
    interval = min(_round(max(steps / 100, least)), steps)
    choices.set("eval-interval", interval, "so that validation takes about 1% of the time or less")
    choices.fill("log-interval", min(10, steps), "steps to a line of the log")
    choices.fill("log-throughput", True)
    if data.flag_of(choices.run) in (None, "data-path", "data-args-path"):
        split = "999,1,0" if tokens > 1e11 else "990,10,0"
        choices.fill("split", split, "shares for training, validation and testing")


def for_real(choices: Choices) -> None:
    """Without what only a trial has."""
    for flag in _OF_A_TRIAL:
        choices.set(flag, None, "it is for trials, and would spoil a real run")


def folder_of(name: str) -> str:
    return f"checkpoints/{name}"


def checkpoints(choices: Choices, found: Estimate, name: str) -> None:
    choices.fill("save", folder_of(name), "under the folder that the job starts in")
    if isinstance(folder := next(iter(choices.run.given.get("save", [])), None), str):
        choices.fill("load", folder, "so that each job continues the one before")
    save_s, steps = (
        duration.save_s(choices.run, found.scenario),
        _number(choices.run, "train-iters"),
    )
    failure_s = _GPU_HOURS_TO_A_FAILURE * 3600 / found.run.ranks
    best = math.sqrt(2 * save_s * failure_s) / found.step_s  # Young's interval
    why = (
        f"the least time lost to saves and to a failure every {_GPU_HOURS_TO_A_FAILURE:,} GPU-hours"
    )
    choices.set("save-interval", _round(min(best, max(steps / 4, 1))), why)
    interval = _number(choices.run, "save-interval") or steps or 1
    every = math.ceil(steps / interval / _KEPT_CHECKPOINTS)
    why = "these and the latest are kept; Megatron deletes the rest"
    choices.set("save-retain-interval", *((every * interval, why) if every > 1 else (None, "")))


def kept_checkpoints(run: MegatronConfig) -> int:
    """The most that are on disk at once: the latest is deleted only once the next is whole."""
    if "save" not in run.given:
        return 0
    steps = _number(run, "train-iters") or 1
    written = math.ceil(steps / (_number(run, "save-interval") or steps))
    retained = _number(run, "save-retain-interval")
    return min(written, steps // retained + 2) if retained else written


def time_limit(choices: Choices, found: Estimate, given: str | None) -> str:
    """For each job, as Slurm takes it. Megatron is told to save and leave before then."""
    choices.set("exit-duration-in-mins", None)
    whole = estimate(choices.run, found.scenario)
    slowest = whole.step_range_s[1] / whole.step_s
    leaving_s = 2 * duration.transfer_s(whole.run, whole.scenario) + 3 * slowest * whole.step_s
    leaving = math.ceil((leaving_s + whole.scenario.startup_s) / 300) * 5
    if given is None:
        needed = ((whole.days or 0) * 24 * 60 * slowest + 2 * leaving) / 60
        given = f"{min(math.ceil(needed), _USUAL_LIMIT_MIN // 60):02}:00:00"
    choices.assume(TIME, given, "for each job; set it to your partition's limit")
    if limit := minutes(given):
        if limit <= 2 * leaving:
            raise UserError(
                f"{TIME} is {given}, and a job needs about {leaving} minutes to start, save and "
                "leave: set a longer one"
            )
        choices.set("exit-duration-in-mins", limit - leaving, "it then saves, within the limit")
    return given


def minutes(limit: str) -> int | None:
    """Slurm takes M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. None for no limit."""
    if limit.strip().lower() in ("0", "infinite", "unlimited"):
        return None
    if not (found := _SLURM_TIME.fullmatch(limit.strip())):
        raise UserError(f"{TIME} is {limit!r}, and not a time such as 24:00:00 or 2-00")
    days, first, second, _ = (int(part or 0) for part in found.groups())
    return (days * 24 + first) * 60 + second if found[1] or found[4] else first


def _number(run: MegatronConfig, flag: str) -> int:
    word = str(next(iter(run.given.get(flag, [])), ""))
    return int(word) if word.isdecimal() and len(word) < 16 else 0


def _round(number: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power: int = 10 ** math.floor(math.log10(max(number, 1)))
    return min((n * power for n in (1, 2, 5, 10)), key=lambda n: abs(math.log(n / max(number, 1))))
