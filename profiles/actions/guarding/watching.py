"""Follows one attempt for as long as it runs."""

import json
import math
import os
import select
import sys
import time
from contextlib import suppress
from itertools import takewhile
from typing import Any

from engines.errors import UserError
from engines.files import replace_file
from engines.guard import answers, attempt, installing, journal, stalls
from engines.guard.stalls import Stalls
from engines.logs.diagnosis.failure import Failure
from engines.logs.diagnosis.signatures import Priority
from engines.logs.metrics.slowdown import slowdown
from engines.logs.metrics.timing import StepTiming
from engines.megatron import checkpoints
from profiles.actions import checks, inspection
from profiles.actions.guarding import restarting
from profiles.actions.guarding.guarded import GuardedJob
from profiles.actions.inspection import Inspection
from profiles.core import outputs

_QUICKEST_POLL_S, _SLOWEST_POLL_S = 0.5, 3.0
_LONGEST_TICK_S = 15  # of a longer one, the job was suspended or the file server away
_TAIL = 256 << 10
_GRACE_S, _DYING_S, _ASK_SLURM_S = 2, 30, 120
_NAN_STEPS, _NAN_S = 3, 5
_SLOW_EVERY_S = 1800
_LONGEST_PAUSE_S = 4 * stalls.OUTSIDE_TRAINING_S  # in which the ranks can be seen to work
_ADVICE = "`moetui resume` continues from the last checkpoint."


def watch(run: GuardedJob) -> None:
    """Until standard input ends, as it does with the attempt."""
    watcher = _Watcher(run)
    if not _is_over():  # or the next attempt may have a watcher already
        watcher.beat()
    while not (watcher.has_ended_it or _is_over(watcher.poll_s)):
        with suppress(UserError):  # as when a script has yet to open its log
            watcher.poll()


def _is_over(within_s: float = 0) -> bool:
    return bool(select.select([sys.stdin], [], [], within_s)[0])


class _Watcher:
    def __init__(self, run: GuardedJob) -> None:
        self.run, self.settings, self.has_ended_it = run, run.settings, False
        self.poll_s = min(
            max((self.settings.stall_s or math.inf) / 10, _QUICKEST_POLL_S), _SLOWEST_POLL_S
        )
        self.job = run.job()
        self.scan = outputs.of_job(self.job).scan()
        self.offset = 0  # of this attempt in the log
        self.now, self._ticked, self._beaten = 0.0, time.monotonic(), 0.0
        config = checks.config_of(run.profile)
        is_a_trainer = config is not None and "num-layers" in config.given
        self.stalls = Stalls(self.settings.stall_s, is_a_trainer, active=0)
        self._stall: Failure | None = None
        self._stalled_since = self._next_look = self._next_slow = self._next_limit = 0.0
        self._is_nan = self._is_slow = self._is_leaving = False
        self._judged: int | None = None  # the last step's offset, when its pace was judged

    def beat(self) -> None:
        replace_file(self.run.folder.guard / "heartbeat", str(os.getpid()).encode())
        self._beaten = self.now

    def poll(self) -> None:
        self._tick()
        if self.now - self._beaten > installing.HEARTBEAT_S:
            with suppress(OSError):  # it shows as unguarded, until there is room again
                self.beat()
        self._mind_the_limit()
        self._read()
        for check in (self._mind_nan, self._mind_stalls, self._mind_the_pace):
            with suppress(OSError):  # what cannot be recorded is not acted on
                if not self.has_ended_it:
                    check()

    @property
    def timing(self) -> StepTiming | None:
        """None until this attempt has logged a step."""
        timing = self.scan.parser.timing
        return timing if timing.offset is not None and timing.offset >= self.offset else None

    @property
    def silent_s(self) -> float:
        return self.now - self.stalls.active

    def _tick(self) -> None:
        before, self._ticked = self._ticked, time.monotonic()
        self.now += min(self._ticked - before, _LONGEST_TICK_S)

    def _read(self) -> None:
        if self.timing is None or self.run.record.outputs.main:
            self.job = self.run.job()
            self.offset = journal.offset_of_this_attempt(self.run.folder, self.job.log)
        if self.job.log != self.scan.path:
            self.scan = outputs.of_job(self.job).scan()
        self.scan.advance(finished=False)
        timing, size, tail = self.timing, 0, b""
        with suppress(OSError), self.job.log.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(max(timing.end if timing else self.offset, size - _TAIL))
            tail = log.read(_TAIL)
            size += sum(other.stat().st_size for other in self.job.other_logs)
        self.stalls.see(self.now, timing, tail, size, self._last_save())

    def _last_save(self) -> float | None:
        """The checkpoints' folder is looked at only when a silence is about to count."""
        limit_s = self.stalls.limit_s or math.inf
        if self.silent_s + self.poll_s < limit_s or self.run.save_folder is None:
            return None
        written = checkpoints.last_write(self.run.save_folder)
        # Not one that came before the silence, which is long enough for clocks to differ.
        return written if time.time() - written < self.silent_s - self.poll_s else None

    def _facts(self) -> dict[str, Any]:
        since = self.stalls.stepped if self.timing else None
        since = self.stalls.active if since is None else since
        return {"step": self.timing and self.timing.done, "since": time.time() - self.now + since}

    def _mind_stalls(self) -> None:
        limit_s = self.stalls.limit_s
        if self._stall and self.stalls.active > self._stalled_since:
            self._stall = None
            self.run.note(self.run.event("recovered", "it is training again after its stall"))
        if limit_s is None or self.silent_s <= limit_s or self.now < self._next_look:
            return
        died = self.scan.failures.failure
        is_dying = died is not None and died.offset >= (
            self.timing.end if self.timing else self.offset
        )
        if self._is_leaving or (is_dying and self.silent_s <= limit_s + _DYING_S):
            return  # many ranks take a while to exit
        if self._stall is None:
            self._name_the_stall(limit_s)
        if self._stall is None or self.run.folder.stop_request.exists():
            return
        # If a rank has died and the rest hang on, it is a failure as well.
        has_died = (
            died is not None and died.offset >= self.offset and died.priority >= Priority.SIGNAL
        )
        acts = self.settings.on_stall != "notify" or (
            has_died and self.settings.on_failure != "notify"
        )
        # A limit that was only learned is enough to tell of, but not yet to end a job for.
        if acts and self.silent_s > limit_s * (1 if self.settings.stall_s else 2):
            is_a_failure = has_died and self.settings.on_stall == "notify"
            self._end(died if is_a_failure and died else self._stall, _GRACE_S)

    def _name_the_stall(self, limit_s: float) -> None:
        found = self._look(is_stalled=True)
        self._tick()
        self._read()
        if self.silent_s <= limit_s or _is_over():
            return
        is_at_work = found is not None and (found.blame.is_moving or found.blame.fault == "pause")
        if is_at_work and self.silent_s < limit_s + _LONGEST_PAUSE_S:
            self._next_look = self.now + min(limit_s, 60)
            return
        what = f"step after iteration {self.timing.done}" if self.timing else "output"
        text = f"No {what} for {self.silent_s:.0f} s." + (f" {found.message}" if found else "")
        advice, culprit = _ADVICE, found.culprit if found else {}
        if found:
            evidence = self.run.folder.guard / f"stall-{time.strftime('%Y%m%d-%H%M%S')}.json"
            with suppress(OSError):
                replace_file(evidence, json.dumps(found.described()).encode())
                advice = f"What each rank was doing is in {evidence}. {advice}"
        line, offset = self.scan.failures.lines, self.timing.offset if self.timing else self.offset
        self._stall = Failure(
            "hang",
            culprit.get("rank"),
            culprit.get("host"),
            max(1, line),
            text,
            offset or 0,
            Priority.CAUSE,
            advice,
        )
        self._stalled_since = self.stalls.active
        self.run.note(self.run.event("stalled", text, self._stall, **self._facts()))

    def _look(self, *, is_stalled: bool) -> Inspection | None:
        try:
            return inspection.look(
                self.job, is_stalled=is_stalled, step_s=self.scan.parser.timing.step_s
            )
        except UserError as error:
            print(error, file=sys.stderr)
            return None

    def _mind_nan(self) -> None:
        """One NaN among good steps is a skipped step."""
        own = takewhile(
            lambda step: step[2] >= self.offset, reversed(self.scan.parser.losses.latest)
        )
        broken = [*takewhile(lambda step: not math.isfinite(step[1]), own)]
        step_s = self.scan.parser.timing.step_s or 0
        usual_s = step_s * (self.scan.parser.timing.stride or 1)
        is_lasting = len(broken) >= _NAN_STEPS or self.silent_s > max(_NAN_S, _NAN_STEPS * usual_s)
        if not broken or self._is_nan or not is_lasting:
            self._is_nan &= bool(broken)
            return
        self._is_nan = True
        step, _, offset = broken[-1]
        said = f"The loss is NaN since iteration {step}"
        failure = self.scan.failures.failure
        if failure is None or failure.kind != "nan" or failure.offset < self.offset:
            failure = Failure(
                "nan", None, None, self.scan.failures.lines, said, offset, Priority.CAUSE, _ADVICE
            )
        self.run.note(self.run.event("nan", said, failure, **self._facts() | {"step": step}))
        if self.settings.on_nan != "notify":
            self._end(failure, grace_s=0)  # after SIGTERM it might save its NaNs

    def _mind_the_pace(self) -> None:
        if self.timing is None or self.timing.offset == self._judged:
            return
        self._judged = self.timing.offset
        alert = slowdown(self.scan.parser.charts, self.timing.offset)
        was_slow, self._is_slow = self._is_slow, alert is not None
        if alert and not was_slow and self.now >= self._next_slow:
            self._next_slow = self.now + _SLOW_EVERY_S
            found = (
                self._look(is_stalled=False)
                if self.run.folder.guard.joinpath("probe").exists()
                else None
            )
            why = f" {found.message}" if found and found.blame.culprits else ""
            self.run.note(self.run.event("slow", f"{alert.message}.{why}", **self._facts()))

    def _mind_the_limit(self) -> None:
        """Slurm is asked again and again, since a limit can be changed."""
        margin_s, slurm_id = self.settings.save_before_limit, self.run.slurm_id
        if not (margin_s and slurm_id) or time.monotonic() < self._next_limit:
            return
        _, left_s = attempt.allocation(slurm_id)
        if left_s is None or left_s > margin_s:
            again_s = min(max(margin_s / 10, _SLOWEST_POLL_S), _ASK_SLURM_S)
            self._next_limit = time.monotonic() + min((left_s or math.inf) - margin_s, again_s)
            return
        self._next_limit = math.inf
        progress = self.scan.parser.progress if self.timing else None
        if progress and progress.total and (progress.left_s or math.inf) < left_s / 2:
            self._next_limit = time.monotonic() + left_s / 10  # it is about to finish
            return
        said = f"{left_s} s are left of the time limit: the ranks are asked to save"
        self._is_leaving = True
        with suppress(OSError):
            self.run.note(self.run.event("limit", said, **self._facts()))
        try:
            if not answers.terminate_ranks(self.job):  # it is no Python
                attempt.terminate(self.run.folder, self.run.supervisor, slurm_id)
        except UserError as error:
            print(error, file=sys.stderr)
        with suppress(OSError):
            restarting.past_the_limit(self.run)

    def _end(self, failure: Failure, grace_s: float) -> None:
        self.run.note(self.run.event("ending", failure.text, failure, **self._facts()))
        self.has_ended_it = True
        attempt.end(self.run.folder, self.run.supervisor, self.run.slurm_id, grace_s)
