"""What a log says of the scheduler's runs."""

from dataclasses import dataclass, field
from typing import Any

from engines.dts.verdict import Bounds, Figures, judge

_MEASURABLE_S = 2


@dataclass(frozen=True)
class Summary:
    rank: int
    tasks: int
    world_size: int
    exec_s: float
    sync_s: float
    wall_s: float
    speedup: float | None
    mode: str  # a policy, single-rank or no-parallel
    bounds: Bounds | None = None
    executors: list[int] | None = None

    @property
    def figures(self) -> Figures:
        times, is_shared = (self.exec_s, self.sync_s, self.wall_s), self.speedup is not None
        return Figures(self.world_size, self.tasks, *times, is_shared, self.bounds, self.mode)

    @property
    def row(self) -> dict[str, Any]:
        row = {name: value for name, value in vars(self).items() if name != "bounds"}
        if self.executors is None:
            del row["executors"]
        return row | {"limit": judge([self.figures]).limit}


@dataclass
class Launch:
    """The runs of one set of processes."""

    step: int | None  # where in the log its step of a scaling run starts
    events: str | None = None  # the folder
    runs: list[Summary] = field(default_factory=list)
    task_s: float = 0  # these two only of tasks that tell, as those that quantise do
    cpu_s: float = 0

    @property
    def world_size(self) -> int | None:
        return self.runs[0].world_size if self.runs else None

    @property
    def cpu_share(self) -> float | None:
        return self.cpu_s / self.task_s if self.task_s > _MEASURABLE_S else None

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [
            run.row | {"limit": judge([run.figures], self.cpu_share).limit} for run in self.runs
        ]

    @property
    def own_runs(self) -> list[Summary]:
        """Each once, even if every rank logged it."""
        return [run for run in self.runs if run.rank == self.runs[0].rank]
