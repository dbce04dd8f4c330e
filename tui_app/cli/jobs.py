"""`moetui jobs` and `moetui stop`."""

from argparse import Namespace

from engines.errors import UserError
from engines.jobs import store
from engines.jobs.job import Job
from profiles import outputs
from tui_app import wording
from tui_app.cli import output


def list_jobs(args: Namespace) -> int:
    jobs = store.list_jobs()
    if args.json:
        output.as_json([describe(job) for job in jobs])
    elif jobs:
        output.table([("ID", "NAME", "STATE", "ELAPSED", "HOST", ""), *map(_row, jobs)])
    else:
        output.say("No jobs yet. Try: moetui run tiny-moe")
    return output.FINE


def stop(args: Namespace) -> int:
    before = outputs.find(args.job).job
    if before is None:
        raise UserError(f"{args.job} is not the log of a job that moetui started")
    job = store.stop(before, store.GRACE_S if args.grace is None else args.grace)
    if args.json:
        output.as_json(describe(job))
    else:
        output.say(
            f"{job.id} {'' if before.is_live else 'had already ended: '}{wording.state(job)}"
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
        "name": record and record.name,
        "folder": str(job.folder.path),
        "host": record and record.host,
        "created": record and record.created,
        "elapsed_s": job.elapsed_s,
        "git_commit": record and record.git_commit,
        "git_dirty": record and record.git_dirty,
        "problem": job.problem,
    }


def _row(job: Job) -> tuple[str, ...]:
    host = job.record.host if job.record else ""
    elapsed = wording.duration(job.elapsed_s)
    return job.id, job.name, wording.state(job), elapsed, host, job.problem or ""
