"""Predictions in other panes: a line in Configure, and a card in Jobs."""

from contextlib import suppress
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from engines.errors import UserError
from engines.simulator.estimate import Estimate
from engines.simulator.scenario import Scales
from profiles.estimating import cases
from tui_app import forecast_words as words
from tui_app import wording
from tui_app.panes.simulator import bars
from tui_app.widgets.text import one_line

if TYPE_CHECKING:
    from engines.jobs.job import Job

_LARGEST_LOG = 64 << 20  # of a job that is not ours, whose flags have to be found in it


def fit_line(case: cases.Case, estimate: Estimate) -> Text:
    step = f" · {words.seconds(estimate.step_s)} s a step"
    is_assumed = case.vocabulary and case.vocabulary.is_assumed
    assumed = f" · assuming vocab-size {case.run.vocab_size}" if is_assumed else ""
    return Text.assemble(bars.verdict(estimate), step, (assumed, "dim"))


def estimate_of(job: "Job") -> Estimate | None:
    from profiles.estimating import measuring

    with suppress(UserError, OSError):
        is_ours = job.record and job.record.kind in cases.KINDS
        if is_ours or job.log.stat().st_size < _LARGEST_LOG:
            return cases.of(measuring.profile_or_dump(job)).forecast().estimate
    return None


def beside(estimate: Estimate, step_s: float, peak: float | None, on_cpus: bool) -> Table:
    calibrated = ", calibrated" * (estimate.scenario.scales != Scales())
    table = Table(
        "", "Predicted", "Measured", "Off by", box=None, pad_edge=False, caption_justify="left"
    )
    elsewhere = "; it ran on CPUs" * on_cpus
    table.caption = one_line(f"for {estimate.scenario.gpu.name}{calibrated}{elsewhere}", "dim")

    def row(name: str, predicted: float, measured: float, *cells: str) -> None:
        table.add_row(name, *cells, f"{predicted / measured - 1:+.0%}")

    seconds = (f"{words.seconds(each)} s" for each in (estimate.step_s, step_s))
    row("Step", estimate.step_s, step_s, *seconds)
    rates = (estimate.tokens_per_s, estimate.tokens_per_step / step_s)
    row("Tokens/s", *rates, *map(wording.number, rates))
    if peak:
        row("Peak", estimate.peak, peak, *map(wording.size, (estimate.peak, peak)))
    else:
        table.add_row("Peak", wording.size(estimate.peak), Text("not logged", "dim"))
    return table
