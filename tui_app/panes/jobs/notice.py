"""The lines above the plots: why the job failed, why it waits, or what looks wrong."""

from rich.text import Text

from engines.jobs.slurm import reasons
from engines.masking import Masker
from profiles.actions import save_conflicts
from profiles.actions.job_index import Roster
from profiles.core.monitoring import Sight
from tui_app import wording
from tui_app.widgets.text import one_line

_MOST_LINES = 3


def of(sight: Sight, roster: Roster, mask: Masker) -> Text | None:
    job, lines = sight.job, []
    if job.state == "queued" and job.reason:
        lines.append(one_line(f"… Waiting: {reasons.explain(job.reason)}", "yellow"))
    if sight.is_behind:
        lines.append(one_line(f"… Reading the log: {sight.share_read:.0%}", "dim"))
    if failure := sight.failure:
        where = one_line(f"✗ {wording.whereabouts(failure)}", "bold red")
        lines.append(Text.assemble(where, ("  e jumps there", "dim")))
        lines += [one_line(mask(failure.text).strip()), one_line(mask(failure.advice), "dim")]
    if rivals := roster.rivals(job):
        said = save_conflicts.shared_save(roster.saves[job.id], rivals)
        lines.append(one_line(mask(f"! {said}"), "bold yellow"))
    lines += [one_line(f"! {alert.message}", "bold yellow") for alert in sight.alerts]
    if job.problem:
        lines.append(one_line(f"? {job.problem}", "magenta"))
    return Text("\n").join(lines[:_MOST_LINES]) if lines else None
