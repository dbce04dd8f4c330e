"""What is asked before a group is stopped, deleted or run again, or a job is named."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from textual.app import App

from engines.errors import UserError
from engines.jobs import labels, store
from engines.jobs.groups import Group
from engines.jobs.job import Job
from engines.logs.io.text import plain
from profiles.actions import grid
from profiles.core import outputs
from tui_app.widgets.dialogs import Confirm, Dialog, Prompt, Waiting
from tui_app.widgets.grid_review import GridReview


def stop(app: App[Any], group: Group) -> Dialog:
    live = [job for job in group.jobs if job.may_be_live]
    if not live:
        raise UserError(f"every job of {group.id} has ended")

    def end_them() -> None:
        try:
            grid.stop(group)
        except UserError as error:
            app.notify(plain(str(error)), severity="error", markup=False)

    running = sum(job.state == "running" for job in live)
    question = f"This stops {running} running and {len(live) - running} waiting jobs."
    return Confirm(f"Stop {group.id}?", question, threading.Thread(target=end_them).start)


def rerun(group: Group) -> Dialog:
    if not group.failed:
        raise UserError(f"no point of {group.id} has failed")
    return GridReview(
        f"Run the failed points of {group.id} again",
        lambda: (grid.prepare_again(group), outputs.of_job(group.jobs[0]).masker()),
    )


def delete(group: Group) -> Dialog:
    if any(job.is_live for job in group.jobs):
        raise UserError(f"{group.id} has jobs that have not ended: x stops them")

    def accept() -> Dialog:
        return Waiting(f"Deleting {group.id}", lambda: [*map(store.delete, group.jobs)], len)

    question = (
        f"This deletes the records and logs of {len(group.jobs)} jobs for good, with what they"
        " wrote in their own folders.\nWhat they saved in other folders stays."
    )
    return Confirm(f"Delete {group.id}?", question, accept)


def relabel(job: Job, what: str, then: Callable[[Job], object]) -> Dialog:
    """`what` is the name or the note."""
    folder = job.folder.path

    def accept(text: str) -> Dialog:
        write = partial(labels.write, folder, **{what: text})
        return Waiting("Saving", write, lambda label: then(replace(job, label=label)))

    before = job.name if what == "name" else job.label.note or ""
    return Prompt(f"{what.title()} of {job.name}", "", accept, before)
