"""Several jobs side by side: their curves, what differs between them, and their metrics."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from engines import spreadsheet
from engines.errors import UserError, explained
from engines.files import create_file
from engines.jobs import git, lookup
from engines.jobs.job import Job
from engines.jobs.store import SHORT_ID_LENGTH
from engines.logs.metrics.charts import Chart
from engines.masking import MASK, is_secret
from profiles.core import outputs
from profiles.core.profile import Profile, profile_of
from profiles.core.script_keys import COPIES
from profiles.document.values import dotted

MAX_JOBS = 256


@dataclass(frozen=True)
class Difference:
    key: str
    values: list[str | None]  # for each job; None where it is not set, or there is no profile


def labels(jobs: Sequence[Job]) -> list[str]:
    """Names, where they tell the jobs apart."""
    if not 1 <= len(jobs) <= MAX_JOBS:
        raise UserError(f"up to {MAX_JOBS} jobs can be compared, not {len(jobs)}")
    names = [job.name for job in jobs]
    ids = [job.id if job.own_folder is None else job.id[-SHORT_ID_LENGTH:] for job in jobs]
    return [
        job.name if names.count(job.name) == 1 else f"{job.name} " * bool(job.own_folder) + id_
        for job, id_ in zip(jobs, ids, strict=True)
    ]


def overlaid(charts: dict[str, list[Chart]]) -> list[Chart]:
    """From each job's charts by its label: a chart for each kind of curve, a curve for each job."""
    overlays: dict[str, Chart] = {}
    for label, own in charts.items():
        for chart in own:
            for number, (kind, curve) in enumerate(chart.curves.items()):
                name = (
                    chart.name if number == 0 and chart.name != "Aux" else kind.split()[0].title()
                )
                title = chart.name_of(kind)
                overlays.setdefault(title, Chart(name, title)).curves[label] = curve
    names = [chart.name for chart in overlays.values()]
    for number, chart in enumerate(overlays.values()):
        chart.name += f" {names[: number + 1].count(chart.name)}" * (chart.name in names[:number])
    return [*overlays.values()]


def differences(jobs: Sequence[Job]) -> list[Difference]:
    """Among the jobs that have a profile. Secrets are masked."""
    profiles = [*map(_profile, jobs)]
    known = [profile for profile in profiles if profile]
    found = []
    for key in dict.fromkeys(key for profile in known for key in profile.values):
        if any(profile.values.get(key) != known[0].values.get(key) for profile in known):
            values = [_shown(profile, key) for profile in profiles]
            pairs = zip(jobs, values, strict=True)
            if not all(job.group and job.group in (text or "") for job, text in pairs):
                found.append(Difference(dotted(key), values))  # and not a point's own folder
    commits = [job.record and job.record.git_commit for job in jobs]
    if len({commit for commit in commits if commit}) > 1:
        found.append(
            Difference("git commit", [commit[:12] if commit else None for commit in commits])
        )
    changes = [*map(_changes, jobs)]
    if len({each for each, commit in zip(changes, commits, strict=True) if commit}) > 1:
        found.append(Difference("uncommitted changes", changes))
    return found


def _changes(job: Job) -> str | None:
    """A digest, which is the same for the same changes."""
    with suppress(OSError, UserError):
        return hashlib.sha256((job.folder.path / git.CHANGES).read_bytes()).hexdigest()[:7]
    return "unrecorded" if job.record and job.record.git_dirty else None


def _profile(job: Job) -> Profile | None:
    with suppress(UserError):
        shown = profile_of(job).shown
        return replace(shown, values={k: v for k, v in shown.values.items() if k != COPIES.key})
    return None


def _shown(profile: Profile | None, key: tuple[str, ...]) -> str | None:
    if profile is None or key not in profile.values:
        return None
    text = profile.kind_or_default.field(key).show(profile.values[key])
    return MASK if is_secret(key[-1]) else profile.masker()(text)


def write_csv(jobs: Sequence[Job], file: TextIO) -> int:
    """A row for each iteration of each job, its earlier segments included. Returns how many."""
    rows = [
        {"job": label, **row}
        for job, label in zip(jobs, labels(jobs), strict=True)
        for row in _iterations(job)
    ]
    spreadsheet.write(rows, file, ["job", "iteration", "loss", "step_s"])
    return len(rows)


def save_csv(jobs: Sequence[Job], path: Path) -> int:
    """Never over a file that is there."""
    text = io.StringIO()
    rows = write_csv(jobs, text)
    with explained(f"write {path}"):
        create_file(path, text.getvalue().encode(errors="replace"))
    return rows


def _iterations(job: Job) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for segment in lookup.segments(job):
        scan = outputs.of_job(segment).scan(keep_rows=True)
        scan.advance(finished=not segment.is_live or segment.is_only_a_log)
        for row in scan.parser.tables()["iterations"]:
            while rows and rows[-1]["iteration"] >= row["iteration"]:
                rows.pop()  # a later start went over these steps again
            rows.append(row)
    return rows
