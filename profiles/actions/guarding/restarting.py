"""What the guard does before an attempt that has waited, and after each."""

import math
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import psutil

from engines.errors import UserError
from engines.guard import attempt, installing, journal, policy
from engines.guard.journal import Event
from engines.jobs import lookup, processes, store
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from engines.logs.diagnosis.root_cause import SLURMS_VERDICTS
from engines.logs.diagnosis.signatures import Priority
from engines.logs.parser import LogParser
from engines.megatron import checkpoints
from engines.megatron.checkpoints import ResumePoint
from engines.shell.state import flattened
from profiles.actions import checks, gate, resuming
from profiles.actions.gate import LaunchRequest
from profiles.actions.guarding.guarded import GuardedJob
from profiles.core import outputs
from profiles.kinds.script.launches import ScriptTrainSpec

_READ = 64 << 20  # of the end of a later attempt
_WATCHER_S = 90


def begin(run: GuardedJob, *, is_requeued: bool) -> None:
    """The newest checkpoint may have been cut short since this job was planned."""
    folder = run.save_folder
    step = checkpoints.to_continue_from(folder) if folder else None
    if folder and step is not None:
        ResumePoint(folder, step, folder).arrange()
    if is_requeued:
        ends = journal.end_of(run.job().log)
        run.note(run.event("requeued", "Slurm has requeued it", checkpoint=step, **ends))


def past_the_limit(run: GuardedJob) -> None:
    """Queued now, the continuation does not depend on this job living to see its save."""
    newest = checkpoints.to_continue_from(run.save_folder) if run.save_folder else None
    cause = run.event("limit", "the time limit is near", checkpoint=newest)
    try:
        # Where checkpoints cannot be seen, they cannot be counted.
        earlier = run.runs_events() if run.save_folder else []
        if refusal := policy.without_progress(newest, earlier, max(1, run.settings.max_restarts)):
            raise UserError(refusal)
        _as_a_new_job(run, resuming.again(run.job(), has_ended=False), cause)
    except UserError as error:
        run.note(run.event("gave_up", f"not continued past the time limit: {error}"))


def end(run: GuardedJob, code: int) -> int:
    """Returns what guard.sh is to do."""
    _wait_for_the_watcher(run)
    events = run.attempts_events()
    if run.folder.stop_request.exists():
        return 0
    goes_on = attempt.allocation(run.slurm_id)[0] if run.slurm_id else True
    verdict = journal.verdict(run.folder)
    job = run.job("failed" if code or verdict or not goes_on else "succeeded", code)
    failure, parser = _read(run, job)
    failure = verdict or failure or _silent_death(run, job, parser)
    step = parser.timing.done if parser.timing.offset is not None else None
    nan = _first_nan(parser)
    if nan is not None and not journal.last(events, "nan"):
        run.note(run.event("nan", f"The loss is NaN since iteration {nan}", failure, step=nan), job)
    if journal.last(events, "limit"):  # it was asked to leave, and its continuation is queued
        return installing.FAIL if verdict else 0
    if job.state == "succeeded" and failure is None:
        total = parser.timing.total
        where = f", at step {step} of {total}" if step is not None and total else ""
        run.note(run.event("succeeded", f"the job succeeded{where}", step=step), job)
        return 0
    if not goes_on and not (failure and failure.kind in SLURMS_VERDICTS):
        return 0  # it was cancelled

    is_nan = failure is not None and failure.kind == "nan"
    if is_nan and nan is None:  # the trainer has raised an error for it
        run.note(run.event("nan", "The trainer has found a NaN", failure, step=step), job)
    folder, ending = run.save_folder, journal.last(events, "ending")
    failed = run.event(
        "failed",
        f"{failure.kind}: {failure.text.strip()}" if failure else f"it exited with status {code}",
        failure,
        step=step if nan is None else nan,
        since=ending and ending.since,
        checkpoint=checkpoints.to_continue_from(folder, nan) if folder else _last_save(parser),
    )
    earlier = run.runs_events()
    run.note(failed, job)
    if _is_to_restart(run, failure, goes_on=goes_on):
        try:
            if _restart(run, failed, failure, earlier, nan, goes_on=goes_on):
                return installing.RESTART
        except UserError as error:
            run.note(run.event("gave_up", f"not restarted: {error}", failure), job)
            print("moetui: the guard gives up; `moetui jobs --alerts` says why", flush=True)
    return installing.FAIL if verdict else 0


def _is_to_restart(run: GuardedJob, failure: Failure | None, *, goes_on: bool) -> bool:
    settings, kind = run.settings, failure and failure.kind
    if not goes_on and kind == "time_limit":
        return bool(settings.on_failure == "restart" or settings.save_before_limit)
    if not goes_on and attempt.may_be_requeued(run.slurm_id or ""):
        return False  # Slurm sees to it, after a preemption or a node's failure
    own = {"hang": settings.on_stall, "nan": settings.on_nan}.get(kind or "", "notify")
    return (settings.on_failure if own == "notify" else own) == "restart"


def _restart(
    run: GuardedJob,
    failed: Event,
    failure: Failure | None,
    earlier: list[Event],
    nan: int | None,
    *,
    goes_on: bool,
) -> bool:
    """True if it is to be here, and false if as a new job. Raises UserError to give up."""
    decision = policy.decide(failed, earlier, run.settings.max_restarts)
    if decision.refusal:
        raise UserError(decision.refusal)
    job = run.job()
    is_clear = goes_on and attempt.end(run.folder, run.supervisor, run.slurm_id, grace_s=0)
    host = resuming.node_of(job, decision.without_host)
    if run.slurm_id and (host or not is_clear):
        try:
            request = resuming.again(job, [host] if host else [], has_ended=True, before_step=nan)
            _as_a_new_job(run, request, failed)
            return False
        except UserError:
            if not is_clear:  # otherwise the cluster may have no other node to give
                raise
    if not is_clear:
        raise UserError("a process of the last attempt cannot be ended")
    request = _waived(run, resuming.again(job, has_ended=True, before_step=nan))
    ends = journal.end_of(job.log)
    gate.relaunch(request, job)
    said = f"restarted from step {request.start.step}" if request.start else "restarted"
    count = 1 + sum(event.event == "restarted" for event in earlier)
    event = run.event("restarted", f"{said} (restart {count})", failure, step=failed.step, **ends)
    run.note(replace(event, checkpoint=failed.checkpoint))
    print(f"\nmoetui: {event.message}", flush=True)
    return True


def _as_a_new_job(run: GuardedJob, request: LaunchRequest, cause: Event) -> None:
    queued = [j for j in lookup.continuations(run.job(), store.list_jobs()) if j.may_be_live]
    new = queued[0] if queued else gate.launch(_waived(run, request))
    how = "".join(f"; it {change}" for change in request.changes[1:] if not queued)
    event = run.event("restarted", f"continued as {new.id}, Slurm job {new.slurm_id}{how}")
    run.note(
        replace(
            event,
            step=cause.step,
            checkpoint=cause.checkpoint,
            failure=cause.failure,
            new_job=new.id,
        )
    )


def _waived(run: GuardedJob, request: LaunchRequest) -> LaunchRequest:
    """The errors that the user launched it in spite of do not stop a restart either."""
    findings = [
        replace(each, severity="warning") if each.rule in run.forced else each
        for each in request.findings
    ]
    waived = {each.rule for each in request.findings} & {*run.forced}
    return replace(
        request, findings=sorted(findings, key=lambda f: f.severity != "error"), forced=waived
    )


def _read(run: GuardedJob, job: Job) -> tuple[Failure | None, LogParser]:
    """Of this attempt alone: in the whole log, an earlier failure may outrank its own."""
    offset = journal.offset_of_this_attempt(run.folder, job.log)
    with tempfile.NamedTemporaryFile(prefix="moetui-") as part:
        source = outputs.of_job(job)
        if offset:
            with job.log.open("rb") as log:
                offset = log.seek(max(offset, job.log.stat().st_size - _READ))
                shutil.copyfileobj(log, part)
            part.flush()
            source = replace(source, log=Path(part.name))
        scan = source.scan()
        with suppress(UserError):
            scan.advance(finished=True)
        failure = source.failure(scan)
    if failure and offset and failure.file is None:
        failure = replace(
            failure, offset=failure.offset + offset, line=failure.line + _lines(job.log, offset)
        )
    return failure, scan.parser


def _silent_death(run: GuardedJob, job: Job, parser: LogParser) -> Failure | None:
    """Behind `| tee`, a trainer that is killed leaves neither a word nor a status."""
    timing = parser.timing
    if job.state != "succeeded" or not (run.save_folder and _is_piped(run)):
        return None
    is_midway = timing.is_training and 0 < timing.done < timing.total
    if not is_midway or (checkpoints.latest(run.save_folder) or 0) >= timing.done:
        return None
    text = f"Training ended unsaved, after iteration {timing.done} of {timing.total}."
    return Failure("killed", None, None, 0, text, timing.offset or 0, Priority.SIGNAL, "")


def _is_piped(run: GuardedJob) -> bool:
    spec = checks.training_of(run.profile)
    return isinstance(spec, ScriptTrainSpec) and len(flattened(spec.found.launch.sinks[0])) > 1


def _lines(path: Path, size: int) -> int:
    with path.open("rb") as file:
        return sum(file.read(min(_READ, size - at)).count(b"\n") for at in range(0, size, _READ))


def _first_nan(parser: LogParser) -> int | None:
    """Of the steps that it never got over."""
    broken = [*takewhile(lambda step: not math.isfinite(step[1]), reversed(parser.losses.latest))]
    return broken[-1][0] if broken else None


def _last_save(parser: LogParser) -> int | None:
    """Of a trainer whose folder is unknown: by its log, or else by where this attempt began."""
    began = [
        int(curve.points[0][0])
        for chart in parser.charts[:1]
        for curve in chart.curves.values()
        if curve.points
    ]
    return max([*parser.timing.checkpoint.seen_at, *began[:1]], default=None)


def _wait_for_the_watcher(run: GuardedJob) -> None:
    """It may be ending the attempt's other processes, or telling the user."""
    deadline = time.monotonic() + _WATCHER_S
    with suppress(OSError, ValueError, psutil.Error):
        watcher = psutil.Process(int((run.folder.guard / "heartbeat").read_bytes()))
        while str(run.folder.path) in watcher.cmdline() and "watch" in watcher.cmdline()[-1:]:
            if not processes.is_alive(watcher) or time.monotonic() > deadline:
                return
            time.sleep(0.05)
