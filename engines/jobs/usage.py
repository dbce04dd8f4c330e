"""CPU, memory and GPU use of a local job's processes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from engines.jobs import local, processes
from engines.jobs.folder import JobFolder

if TYPE_CHECKING:
    from engines.jobs.gpus import GpuUse


@dataclass(frozen=True)
class ProcessUse:
    pid: int
    rank: str | None
    program: str
    cpu_percent: float | None  # of one core; None until there are two samples
    memory_bytes: int
    gpus: tuple["GpuUse", ...]

    @property
    def role(self) -> str:
        return f"rank {self.rank}" if self.rank else self.program


class UsageSampler:
    """CPU use is measured between one call of `sample` and the next."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._seen: dict[psutil.Process, psutil.Process] = {}

    def sample(self) -> list[ProcessUse]:
        from engines.jobs import gpus  # loads the driver's library

        before = self._seen
        # psutil keeps the last CPU times in the Process object, so reuse the old ones.
        self._seen = {found: before.get(found, found) for found in local.workers(self._folder)}
        gpu_use = gpus.use_by_pid()
        rows = []
        for process in self._seen.values():
            with suppress(psutil.Error), process.oneshot():
                cpu = process.cpu_percent()
                rows.append(
                    ProcessUse(
                        pid=process.pid,
                        rank=process.environ().get("RANK"),
                        program="torchrun" if processes.is_torchrun(process) else process.name(),
                        cpu_percent=cpu if process in before else None,
                        memory_bytes=process.memory_info().rss,
                        gpus=tuple(gpu_use.get(process.pid, ())),
                    )
                )
        return sorted(rows, key=lambda row: (not row.rank, row.pid))
