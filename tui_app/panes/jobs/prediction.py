"""The card that sets the simulator's estimate beside what a job has measured."""

from functools import cache
from typing import TYPE_CHECKING

from engines.jobs.job import Job
from engines.logs.formats.steps import STEP
from profiles.core.monitoring import JobMonitor, JobSnapshot
from tui_app.panes.jobs.board import Drawing

if TYPE_CHECKING:
    from engines.simulator.estimate import Estimate


class Prediction:
    """For one job. `card` reads files the first time, so it is called off the screen's thread."""

    def __init__(self, job: Job) -> None:
        self._estimate = cache(lambda: _estimate_of(job))

    def card(self, monitor: JobMonitor, snapshot: JobSnapshot) -> dict[str, Drawing]:
        if not any(chart.name == STEP for chart in snapshot.charts):
            return {}
        from profiles.estimating import measuring  # the simulator would delay the log's first lines
        from tui_app.panes.simulator.estimate_cards import beside

        step_s = measuring.steady_step_s(monitor.parser)
        if step_s is None or not (estimate := self._estimate()):
            return {}
        curves = (chart.curves.get("max allocated") for chart in snapshot.charts)
        peak = max((y * 2**20 for c in curves if c for _, y in c.points), default=None)
        on_cpus = any("max resident" in chart.curves for chart in snapshot.charts)
        return {"Predicted": lambda _: beside(estimate, step_s, peak, on_cpus)}


def _estimate_of(job: Job) -> "Estimate | None":
    from tui_app.panes.simulator.estimate_cards import estimate_of

    return estimate_of(job)
