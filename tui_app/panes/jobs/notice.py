"""The lines above the plots: why the job failed, why it waits, or what looks wrong."""

from rich.text import Text

from engines.jobs.slurm import reasons
from engines.masking import Masker
from profiles.actions import remedies, save_conflicts
from profiles.actions.job_index import JobIndex
from profiles.core.monitoring import JobSnapshot
from tui_app import wording
from tui_app.widgets.text import one_line

_MOST_LINES = 3


def of(snapshot: JobSnapshot, index: JobIndex, mask: Masker) -> Text | None:
    job, lines = snapshot.job, []
    if job.state == "queued" and job.reason:
        lines.append(one_line(f"… Waiting: {reasons.explain(job.reason)}", "yellow"))
    if snapshot.is_behind:
        lines.append(one_line(f"… Reading the log: {snapshot.share_read:.0%}", "dim"))
    if failure := snapshot.failure:
        where = one_line(f"✗ {wording.whereabouts(failure)}", "bold red")
        keys = "  e jumps there" + "  f applies the fix" * remedies.is_offered(job, failure)
        advice = " ".join(filter(None, [failure.cause, failure.advice]))
        lines.append(Text.assemble(where, (keys, "dim")))
        lines += [one_line(mask(failure.text).strip()), one_line(mask(advice), "dim")]
    if others := index.save_conflicts(job):
        said = save_conflicts.shared_save(index.saves[job.id], others)
        lines.append(one_line(mask(f"! {said}"), "bold yellow"))
    lines += [one_line(f"! {alert.message}", "bold yellow") for alert in snapshot.alerts]
    if job.is_unguarded:
        lines.append(
            one_line("! Unguarded: its guard is not running. The job keeps running.", "yellow")
        )
    if job.problem:
        lines.append(one_line(f"? {job.problem}", "magenta"))
    return Text("\n").join(lines[:_MOST_LINES]) if lines else None
