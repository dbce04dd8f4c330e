"""What moetui did not start: the user's other Slurm jobs, and plain log files."""

import os
from dataclasses import replace
from pathlib import Path

from engines.files import why_missing
from engines.jobs.folder import FORMAT, Record
from engines.jobs.job import Job
from engines.jobs.slurm import backend, client, queue_cache
from engines.jobs.slurm.queries import ENDED, Entry


def of_log(path: Path, main: Path | None = None, others: tuple[Path, ...] = ()) -> Job:
    """Nothing tells when a log has ended, so it counts as running. `path` may stand for several."""
    record = _record(path.name, "", "file", path.parent, main or path, created=0)
    return Job(state="running", id=str(path), log=main or path, record=record, other_logs=others)


def slurm_jobs(jobs_folder: Path) -> list[Job]:
    """Those that the controller remembers, and that are not in `jobs_folder`."""
    if not (client.is_present() or queue_cache.was_ever_asked()):
        return []
    return [
        _of_entry(slurm_id, entry)
        for slurm_id, entry in queue_cache.current().entries.items()
        if entry.name and (entry.is_a_further_task or not _has_a_folder(entry, jobs_folder))
    ]


def _has_a_folder(entry: Entry, jobs_folder: Path) -> bool:
    inside = entry.command.removeprefix(f"{jobs_folder}/")
    is_gone = entry.state not in ENDED and why_missing(jobs_folder / inside.partition("/")[0])
    return inside != entry.command and not is_gone


def refreshed(job: Job) -> Job:
    if job.slurm_id is None or not job.is_live:
        return job
    known = queue_cache.current()
    if entry := known.entries.get(job.slurm_id):
        return replace(_of_entry(job.slurm_id, entry), problem=known.complaint)
    problem = "it has left Slurm's queue, and how it ended is not known"
    return replace(job, state="lost", ended=known.answered, problem=problem, is_settled=True)


def _of_entry(slurm_id: str, entry: Entry) -> Job:
    log = Path(entry.log or os.devnull)
    record = _record(entry.name, "slurm", "slurm", Path(entry.cwd), log, entry.submitted or 0)
    return Job(**vars(backend.of_entry(slurm_id, entry)), id=slurm_id, log=log, record=record)


def _record(name: str, kind: str, backend: str, cwd: Path, log: Path, created: float) -> Record:
    return Record.model_construct(
        format=FORMAT,
        name=name,
        kind=kind,
        backend=backend,
        host="",
        created=created,
        cwd=str(cwd),
        log=str(log),
    )
