"""What a place that runs jobs must provide."""

from dataclasses import dataclass
from typing import Literal, Protocol

from engines.jobs.folder import JobFolder, Record
from engines.jobs.plan import JobPlan

State = Literal["queued", "running", "succeeded", "failed", "stopped", "lost"]


@dataclass(frozen=True)
class JobStatus:
    """How a job stands now."""

    state: State
    exit_code: int | None = None
    started: float | None = None  # of its latest attempt
    ended: float | None = None
    reason: str | None = None  # a few words on why it waits, or why it was ended
    problem: str | None = None
    stop_requested: bool = False
    is_settled: bool = False  # it has ended, and nothing can change how
    is_in_doubt: bool = False  # it seems to have ended, but Slurm may still hold it
    slurm_id: str | None = None
    nodes: str | None = None  # as Slurm abbreviates them


class Backend(Protocol):
    def submit(self, folder: JobFolder, record: Record, plan: JobPlan) -> None:
        """Reveal the hidden folder, and start its script so that it outlives the caller."""

    def status(self, folder: JobFolder, record: Record) -> JobStatus: ...

    def stop(self, folder: JobFolder, record: Record, grace_s: float) -> None:
        """Return once the job has ended, or its end is out of our hands."""
