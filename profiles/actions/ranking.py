"""Runs as a table: the settings that differ, and the results, in the order of any of them."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.actions import averaging
from profiles.actions.averaging import Mean
from profiles.actions.comparison import Difference

MAIN = {"Loss: train": "loss", "Loss: validation": "validation", "Step time: seconds": "step_s"}
_SHORT = MAIN | {
    "Gradient: norm": "grad_norm",
    "Compute per GPU: TFLOP/s": "tflops_per_gpu",
    "Throughput: tokens/s": "tokens_per_s",
}
_MORE_IS_BETTER = re.compile(
    r"(?i)throughput|flop|mfu|reward|accuracy|speedup|score"
    r"|(?<![a-z])(?:acc|tps|tgs|per.(?:s|sec|second))(?![a-z])"
)
_A_COST = re.compile(r"(?i)(?<![a-z])(?:time|timing|loss)(?![a-z])")  # as in timing_s/reward


@dataclass(frozen=True)
class Ranking:
    """A column goes by a setting's key, or by a plot's title."""

    jobs: Mapping[str, Job]  # by label
    settings: dict[str, list[str | None]]
    means: dict[str, Mean]
    plots: dict[str, str]  # the short name of each title's plot

    def heading(self, column: str) -> str:
        if column in self.means:
            return _SHORT.get(column) or _plain(self.plots[column])
        last = column.rpartition(".")[2]
        return last if sum(key.rpartition(".")[2] == last for key in self.settings) == 1 else column

    def column(self, typed: str) -> str:
        columns = [*self.means, *self.settings]
        parts = {c: (*c.partition(": ")[::2], c.partition(": ")[2] + " loss") for c in columns}
        names = {c: (self.heading(c), c, self.plots.get(c, c), *parts[c]) for c in columns}
        for rank in zip(*names.values(), strict=True):
            if _plain(typed) in (plain := [*map(_plain, rank)]):
                return columns[plain.index(_plain(typed))]
        known = ", ".join(map(self.heading, columns)) or "no results yet"
        raise UserError(f"these jobs have no {typed!r} to sort by; they have {known}")

    def sorted_by(self, column: str, *, reverse: bool = False) -> "Ranking":
        """The best first, and those that have no value last."""
        keys: Sequence[tuple[float, str] | None]
        if mean := self.means.get(column):
            reverse ^= bool(_MORE_IS_BETTER.search(column) and not _A_COST.search(column))
            keys = [(v, "") if v is not None and math.isfinite(v) else None for v in mean.values]
        else:
            keys = [None if text is None else _as_number(text) for text in self.settings[column]]
        known = {at: key for at, key in enumerate(keys) if key}
        order = sorted(known, key=known.__getitem__, reverse=reverse)
        order += [at for at in range(len(keys)) if at not in known]
        pairs = [*self.jobs.items()]
        return replace(
            self,
            jobs=dict(pairs[at] for at in order),
            settings={key: [own[at] for at in order] for key, own in self.settings.items()},
            means={
                title: replace(
                    m, values=[m.values[at] for at in order], noises=[m.noises[at] for at in order]
                )
                for title, m in self.means.items()
            },
        )

    def cells(self, column: str) -> list[str]:
        if mean := self.means.get(column):
            return [*map(_with_noise, mean.values, mean.noises)]
        return ["-" if text is None else text for text in self.settings[column]]

    def steps(self, title: str) -> str:
        mean = self.means[title]
        if mean.last_step is None:
            return "each run's last steps"
        if mean.first_step == mean.last_step:
            return f"step {mean.last_step}"
        return f"mean of steps {mean.first_step}-{mean.last_step}"

    def remarks(self, column: str) -> list[str]:
        values = self.means[column].values if column in self.means else []
        gap = "- marks a run that lacks it, or has not come half as far as the others."
        return [*filter(None, [self._tie(column), gap * (None in values)])]

    def _tie(self, column: str) -> str | None:
        """Whether the first two differ by less than twice their standard error."""
        if (mean := self.means.get(column)) is None or len(self.jobs) < 2:
            return None
        (one, other), noises = mean.values[:2], [noise or 0 for noise in mean.noises[:2]]
        if one is None or other is None or not abs(one - other) < 2 * math.hypot(*noises):
            return None
        return "The first two differ by less than their noise."


def of(jobs: Mapping[str, Job], settings: Sequence[Difference], plots: Sequence[Chart]) -> Ranking:
    means = averaging.means(jobs, plots)
    return Ranking(
        jobs,
        {difference.key: difference.values for difference in settings},
        {title: means[title] for title in sorted(means, key=lambda title: title not in MAIN)},
        {chart.title: chart.name for chart in plots},
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _as_number(text: str) -> tuple[float, str]:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number, ""
    return math.inf, text


def _with_noise(value: float | None, noise: float | None) -> str:
    """To the digit at which the noise begins, and one more."""
    if value is None:
        return "-"
    if not (noise and 1e-5 * abs(value) < noise < math.inf and 1e-3 <= abs(value) < 1e9):
        return f"{value:.5g}"
    decimals = max(0, 1 - math.floor(math.log10(noise)))
    return f"{value:.{decimals}f} ±{noise:.{decimals}f}"
