"""What a place that runs jobs must provide."""

from typing import Literal, Protocol

from engines.jobs.folder import JobFolder, Record

Liveness = Literal["queued", "running", "gone"]


class Backend(Protocol):
    def submit(self, folder: JobFolder, record: Record) -> None:
        """Start the folder's script so that it outlives the caller."""

    def poll(self, folder: JobFolder, record: Record) -> Liveness: ...

    def stop(self, folder: JobFolder, record: Record, grace_s: float) -> None:
        """Return once nothing of the job is left."""
