"""A run's checkpoints, with the loss at each."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engines import home
from engines.errors import UserError
from engines.jobs import store
from engines.jobs.job import Job
from engines.logs.metrics.curve import Point
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs
from engines.megatron.checkpoints import Checkpoint
from profiles.actions import checks, resuming
from profiles.actions.save_conflicts import save_folder, save_folder_of
from profiles.core import monitoring, outputs
from profiles.core.profile import profile_of


@dataclass(frozen=True)
class Saved:
    folder: Path
    checkpoints: list[Checkpoint]
    losses: dict[int, float]  # the nearest that was logged, at or before each step
    spike: int | None = None  # the step of the run's latest spike or NaN

    @property
    def before_the_spike(self) -> int | None:
        steps = (each.step for each in self.checkpoints if each.is_whole)
        return max((step for step in steps if step < (self.spike or 0)), default=None)


def find(reference: str) -> Saved:
    """Of a job, or of a folder, whose losses are then those of the last job that saved there."""
    path = home.typed_path(reference)
    if not path.is_dir() or (path / "job.json").exists():
        return of(outputs.find_job(reference))
    if path.name.startswith("iter_"):
        path = path.parent
    recent = store.list_jobs(most_new=50)
    job = next(
        (j for j in recent if (own := save_folder_of(j)) and own.resolve() == path.resolve()), None
    )
    return of(job) if job else Saved(path, checkpoints.listed(path), {})


def of(job: Job) -> Saved:
    if (folder := save_folder(resuming.profile_to_continue(job))) is None:
        raise UserError(f"{job.name} has no --save folder that moetui can tell: name the folder")
    monitor = monitoring.JobMonitor(job)
    while (snapshot := monitor.poll()).is_behind:
        pass
    curves = next((chart.curves for chart in snapshot.charts if chart.name == "Loss"), {})
    points = curves["train"].points if "train" in curves else []
    latest = monitor.parser.losses.latest
    exact = {step: loss for step, loss, _ in latest}
    listed = checkpoints.listed(folder)
    losses = {each.step: exact.get(each.step, _near(points, each.step)) for each in listed}
    offsets = {alert.offset for alert in snapshot.alerts if alert.kind in ("spike", "nan")}
    spike = min((step for step, _, offset in latest if offset in offsets), default=None)
    return Saved(folder, listed, {s: loss for s, loss in losses.items() if loss is not None}, spike)


def _near(points: Sequence[Point], step: int) -> float | None:
    at = bisect_right([x for x, _ in points], step)
    is_logged = at and (at < len(points) or points[-1][0] == step)
    return points[at - 1][1] if is_logged else None


def expendable(folder: Path, keep: int) -> list[Checkpoint]:
    """Not one that a live job is told to load."""
    live, needed = [job for job in store.list_jobs() if job.may_be_live], set()
    for job in live:
        with suppress(UserError, ValueError):
            spec = checks.training_of(profile_of(job))
            words = MegatronArgs(spec.words).given.get("ckpt-step", ()) if spec else ()
            needed |= {int(str(word)) for word in words}
    return checkpoints.expendable(folder, keep, needed, filter(None, map(save_folder_of, live)))
