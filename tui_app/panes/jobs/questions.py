"""What is asked before a job is stopped, deleted, continued or exported, and then done."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from textual.app import App

from engines.errors import UserError
from engines.jobs import lookup, store
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from engines.logs.io.text import plain
from profiles.actions import comparison, gate, resuming, stopping
from profiles.core.profile import profile_of
from tui_app.job_feed import JobFeed
from tui_app.widgets.dialogs import Choice, Choose, Confirm, Dialog, Waiting
from tui_app.widgets.review import Review
from tui_app.widgets.saving import new_file_dialog

_NAMED = 8  # of a job's results


def stop(app: App[Any], feed: JobFeed, job: Job) -> Dialog:
    if job.is_only_a_log:
        raise UserError(f"{job.name} is a log, and not a job that can be stopped")
    if job.slurm_id:
        question = f"This cancels Slurm job {job.slurm_id}"
        behind = sum(j.state == "queued" for j in lookup.continuations(job, feed.index.jobs))
        question += f", and the {behind} queued to continue it." if behind else "."
    elif job.is_live:
        question = (
            f"Every process of {job.id} gets SIGTERM, and SIGKILL {store.GRACE_S:.0f} s later."
        )
    else:
        question = f"It has ended already. This ends any process that {job.id} left behind."

    def end_it() -> None:
        try:
            stopping.stop(job)
        except UserError as error:
            app.notify(plain(str(error)), severity="error", markup=False)

    def accept(is_saving: bool) -> None:
        app.notify(plain(f"Stopping {job.name}…"), markup=False, timeout=3)
        # A local stop goes on without us, so quitting need not wait for it.
        threading.Thread(target=end_it, daemon=not (job.slurm_id or is_saving)).start()

    def look() -> tuple[bool, str]:
        return stopping.is_saving(job), stopping.at_stake(job)

    def ask(found: tuple[bool, str]) -> Dialog:
        is_saving, at_stake = found
        whole = f"{question}\n{at_stake}".rstrip()
        return Confirm(f"Stop {job.name}?", whole, partial(accept, is_saving))

    return Waiting("Looking at its checkpoints", look, ask)


def delete(feed: JobFeed, job: Job) -> Dialog:
    if job.own_folder is None:
        raise UserError(f"moetui did not start {job.name}, so its log is not moetui's to delete")
    if job.runs_here or (job.is_live and job.slurm_id):
        raise UserError(f"{job.name} is still {job.state}: x stops it")

    def accept() -> Dialog:
        return Waiting(f"Deleting {job.name}", partial(store.delete, job), deleted)

    def deleted(_: None) -> None:
        feed.publish(feed.index.without(job))

    def ask(results: Sequence[str]) -> Dialog:
        return Confirm(f"Delete {job.name}?", _what_goes(job, results), accept)

    return Waiting("Looking at its folder", job.folder.results, ask)


def _what_goes(job: Job, results: Sequence[str]) -> str:
    question = f"This deletes the record and log of {job.id} for good."
    if results:
        more = f", and {len(results) - _NAMED} more" * (len(results) > _NAMED)
        question += (
            f"\nIt also deletes what the job wrote there: {', '.join(results[:_NAMED])}{more}."
        )
    question += "\nWhat it saved in other folders stays."
    if job.is_live:
        question += f"\nIt may still run on {job.place}, and this does not stop it."
    return question


def run_again(job: Job) -> Dialog:
    return Review(f"Run {job.name} again", lambda: gate.prepare(profile_of(job)))


def resume(job: Job, failure: Failure | None) -> Dialog:
    def review(*without: str) -> Dialog:
        return Review(f"Continue {job.name}", partial(resuming.prepare, job, without))

    def look() -> tuple[bool, str | None]:
        if resuming.keeps_its_work(profile_of(job)):
            return True, None
        resuming.require_continuable(resuming.profile_to_continue(job))
        return False, resuming.failed_host(job, failure)

    def ask(found: tuple[bool, str | None]) -> Dialog:
        is_a_sweep, host = found
        if is_a_sweep:
            return Review(f"Resume {job.name}", partial(resuming.prepare, job))
        if host is None:
            return review()
        choices = [Choice(f"Without {host}", partial(review, host)), Choice("On any nodes", review)]
        return Choose(f"Continue {job.name}", f"The failure came from {host}.", choices)

    return Waiting("Reading its profile", look, ask)


def export(app: App[Any], jobs: Sequence[Job]) -> Dialog:
    def write(path: Path) -> str:
        return f"Wrote {comparison.save_csv(jobs, path)} rows to {path}"

    about = f"A row for each iteration of {', '.join(comparison.labels(jobs))}."
    return new_file_dialog(app, "Export as CSV", about, "metrics.csv", write)
