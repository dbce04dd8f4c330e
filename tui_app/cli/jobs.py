"""`moetui jobs` and `moetui stop`."""

from argparse import Namespace
from dataclasses import asdict

from engines.errors import UserError
from engines.jobs import groups, lookup, store
from engines.jobs.job import Job, describe
from engines.logs.metrics.alerts import Alert
from profiles.actions import attention, stopping, summaries
from profiles.actions.summaries import JobSummary
from profiles.core import outputs
from tui_app import job_words, wording
from tui_app.cli import output

_MOST_READ = 100  # the newest jobs, whose logs are looked at


def list_jobs(args: Namespace) -> int:
    jobs = store.list_jobs() + (lookup.other_slurm_jobs() if args.all else [])
    jobs.sort(key=lambda job: job.record.created if job.record else 0, reverse=True)
    jobs = [job for job in jobs if groups.matches(job, args.find)]
    if args.alerts:
        return _list_alerts(args, jobs)
    if args.json:
        output.as_json([describe(job) for job in jobs])
    elif jobs:
        seen, alerts = summaries.of_each(jobs[:_MOST_READ]), attention.Watcher().look(jobs)
        rows = [_row(job, seen.get(job.id, JobSummary()), alerts.get(job.id)) for job in jobs]
        filled = [name for name in rows[0] if any(row[name] for row in rows)]
        output.table([filled, *([row[name] for name in filled] for row in rows)])
    elif args.find:
        output.say("No job has these words.")
    else:
        output.say("No jobs yet. Try: moetui run tiny-moe")
    return output.FINE


def _list_alerts(args: Namespace, jobs: list[Job]) -> int:
    needy = attention.needed(jobs)
    if args.json:
        output.as_json([describe(job) | {"alerts": [*map(asdict, needs)]} for job, needs in needy])
    elif not needy:
        output.say("No job needs you.")
    for job, needs in [] if args.json else needy:
        output.say(f"{job.id}  {job.name}  {wording.state(job)}")
        output.say("\n".join(f"  {need.message}" for need in needs))
    return output.FAILED if needy else output.FINE


def stop(args: Namespace) -> int:
    if group := groups.find(args.job):
        from tui_app.cli import grid

        return grid.stop(args, group)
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


def _row(job: Job, summary: JobSummary, alert: Alert | None) -> dict[str, str]:
    remarks = job.group and f"group {job.group}", job.label.note
    return {
        "ID": job.id,
        "NAME": job.name,
        "STATE": job_words.status(job, summary, alert).words,
        "PROGRESS": job_words.counts(summary.progress),
        "LOSS": job_words.loss(summary),
        "ELAPSED": wording.duration(job.elapsed_s),
        "SLURM": job.slurm_id or "",
        "HOST": job.place,
        "": "; ".join(filter(None, [job.problem or "unguarded" * job.is_unguarded, *remarks])),
    }
