"""`moetui jobs` and `moetui stop`."""

from argparse import Namespace

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.jobs.job import Job
from profiles.actions import stopping
from profiles.core import outputs
from tui_app import wording
from tui_app.cli import output


def list_jobs(args: Namespace) -> int:
    jobs = store.list_jobs() + (lookup.other_slurm_jobs() if args.all else [])
    jobs.sort(key=lambda job: job.record.created if job.record else 0, reverse=True)
    if args.json:
        output.as_json([describe(job) for job in jobs])
    elif jobs:
        output.table([("ID", "NAME", "STATE", "ELAPSED", "SLURM", "HOST", ""), *map(_row, jobs)])
    else:
        output.say("No jobs yet. Try: moetui run tiny-moe")
    return output.FINE


def stop(args: Namespace) -> int:
    before = outputs.find(args.job).job
    if before is None:
        raise UserError(f"{args.job} is a log, and not a job that can be stopped")
    if (stake := stopping.at_stake(before)) and not (
        args.grace is not None and stopping.is_saving(before)
    ):
        output.complain(stake)
    job = stopping.stop(before, args.grace)
    if args.json:
        output.as_json(describe(job))
    else:
        output.say(
            f"{job.id} {'' if before.may_be_live else 'had already ended: '}{wording.state(job)}"
        )
    return output.FINE


def describe(job: Job) -> dict[str, object]:
    record = job.record
    return {
        "id": job.id,
        "kind": record and record.kind,
        "state": job.state,
        "exit_code": job.exit_code,
        "log": str(job.log),
        "other_logs": [*map(str, job.other_logs)],
        "name": record and record.name,
        "folder": job.own_folder and str(job.own_folder.path),
        "host": (record and record.host) or None,
        "created": record and record.created,
        "elapsed_s": job.elapsed_s,
        "git_commit": record and record.git_commit,
        "git_dirty": record and record.git_dirty,
        "problem": job.problem,
        "reason": job.reason,
        "backend": record and record.backend,
        "slurm_id": job.slurm_id,
        "nodes": job.nodes,
        "continues": record and record.continues,
    }


def _row(job: Job) -> tuple[str, ...]:
    elapsed = wording.duration(job.elapsed_s)
    return (
        job.id,
        job.name,
        wording.state(job),
        elapsed,
        job.slurm_id or "",
        job.place,
        job.problem or "",
    )
