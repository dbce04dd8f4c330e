"""Says what kept a run from its ideal speedup."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Limit = Literal["none", "sync", "straggler", "dependencies", "overhead", "waiting"]
_NEAR_THE_IDEAL = 0.9
_BUSY = 0.7  # of a task's time, spent computing


@dataclass(frozen=True)
class Bounds:
    longest_s: float  # of the shared tasks
    chain_s: float  # the longest chain of tasks that had to run one after another
    busiest_s: float  # the most that one rank executed
    exposed_sync_s: float  # the least that any rank spent syncing with no task running


@dataclass(frozen=True)
class Figures:
    """Of one `run()`, or one of msmodelslim's waves."""

    world_size: int
    tasks: int
    exec_s: float
    sync_s: float
    wall_s: float
    is_shared: bool = True
    bounds: Bounds | None = None
    mode: str = ""

    @property
    def losses(self) -> dict[Limit, float]:
        """The time beyond the ideal, by cause."""
        ideal_s = self.exec_s / self.world_size
        if not self.is_shared:
            return {"dependencies": self.wall_s - ideal_s}
        if self.bounds:
            least_s = max(self.bounds.chain_s, self.bounds.busiest_s)
            exposed_s = min(self.sync_s, self.bounds.exposed_sync_s)
            has_chains = self.bounds.chain_s > 1.2 * self.bounds.longest_s
            is_chained = has_chains and self.bounds.chain_s > _NEAR_THE_IDEAL * least_s
        else:  # a wave's syncs follow its tasks, and a conflict cuts a wave short
            least_s = min(self.exec_s, self.wall_s - self.sync_s)
            exposed_s, has_chains, is_chained = self.sync_s, False, self.tasks < self.world_size
        least_s = min(max(least_s, ideal_s), self.wall_s)
        sync_s = min(exposed_s, self.wall_s - least_s)
        losses: dict[Limit, float] = {"sync": sync_s, "dependencies": 0}
        losses["dependencies" if is_chained else "straggler"] = least_s - ideal_s
        # What is left was spent waiting, unless the tasks are so short that handing them out shows.
        is_waiting = has_chains and self.exec_s > 0.002 * self.tasks
        rest: Limit = "dependencies" if is_waiting else "overhead"
        losses[rest] = losses.get(rest, 0) + self.wall_s - least_s - sync_s
        return losses


@dataclass(frozen=True)
class Verdict:
    limit: Limit
    finding: str
    advice: str = ""


def judge(runs: Iterable[Figures], cpu_share: float | None = None) -> Verdict:
    """The runs have one world size. `cpu_share` is of the tasks' time, where they tell it."""
    runs = list(runs)
    exec_s, wall_s = sum(run.exec_s for run in runs), sum(run.wall_s for run in runs)
    if not runs or not exec_s or not wall_s:
        return Verdict("none", "No task has taken measurable time.")
    world_size = runs[0].world_size
    if world_size == 1:
        return Verdict("none", "One rank: nothing is shared or synced, so there is no speedup.")
    if cpu_share is not None and cpu_share < _BUSY:
        finding = f"Limited by the disk or the cores: tasks computed {cpu_share:.0%} of their time."
        return Verdict(
            "waiting", finding, "The speedup counts their waiting as work, and flatters."
        )
    if exec_s / wall_s >= _NEAR_THE_IDEAL * world_size:
        return Verdict("none", "Close to the ideal: nothing limits it much.")
    lost: Counter[Limit] = Counter()
    for run in runs:
        lost.update(run.losses)
    limit, lost_s = lost.most_common(1)[0]
    cost = f"costs {lost_s:.3g} s of {wall_s:.3g} s"
    if limit == "sync":
        is_hopeless = exec_s <= sum(run.sync_s for run in runs)
        advice = "Not suitable for parallel: syncing" if is_hopeless else "Syncing"
        advice += " outweighs the work." if is_hopeless else " less, or overlap_sync, would help."
        return Verdict(limit, f"Limited by sync, which {cost}.", advice)
    if limit == "straggler":
        return Verdict(limit, f"Limited by a straggler, which {cost}.", _for_stragglers(runs))
    if limit == "dependencies":
        advice = "Name only the modules that a task touches, and keep parallel=False rare."
        return Verdict(limit, f"Limited by dependencies: waiting {cost}.", advice)
    advice = "Tasks are very short, or the ranks reached run() at different times."
    return Verdict(limit, f"Limited by overhead, which {cost}.", advice)


def _for_stragglers(runs: list[Figures]) -> str:
    worst = max(runs, key=lambda run: run.losses.get("straggler", 0))
    if worst.bounds and worst.bounds.longest_s > _NEAR_THE_IDEAL * worst.bounds.busiest_s:
        return f"One task alone takes {worst.bounds.longest_s:.3g} s: split it, or use fewer ranks."
    if worst.mode == "queue":
        return "One rank had more than its share. Smaller tasks, or truer cost hints, help."
    return "One rank had more than its share. The queue policy and cost hints help."
