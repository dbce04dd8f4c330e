"""The lines under the fields: what the layout comes to, and what is wrong with it."""

from contextlib import suppress
from typing import TYPE_CHECKING

from rich.text import Text

from engines.findings import Finding
from engines.masking import Masker
from engines.megatron.flags.spec import Undecided
from tui_app import wording
from tui_app.widgets.text import findings_text, literal, one_line

if TYPE_CHECKING:
    from engines.megatron.config import MegatronConfig
    from profiles.actions.verdicts import Report
    from tui_app.panes.configure.reading import Checked


def headline(checked: "Checked | None") -> Text:
    if checked is None:
        return Text()
    return _layout(checked.run, checked.findings) if checked.run else one_line(checked.summary)


def _layout(run: "MegatronConfig", findings: list[Finding]) -> Text:
    """As much as follows from the flags."""
    from engines.megatron import parameters, schedule

    parts = []
    with suppress(Undecided):
        sizes = {"TP": run.tp, "CP": run.cp, "PP": run.pp, "DP": run.dp}
        product = " x ".join(f"{name}{size}" for name, size in sizes.items() if size > 1)
        parts.append(f"{run.ranks} ranks = {product}" if product else "1 rank")
        parts += [f"EP{run.ep}" + f" x ETP{run.etp}" * (run.etp > 1)] * bool(run.experts)
        if run.pp > 1:
            parts.append(f"bubble {schedule.bubble(run.pp, run.vpp, run.microbatches):.0%}")
    with suppress(Undecided):
        parts += [] if run.unmodelled else [wording.parameters(parameters.total(run))]
    errors = sum(finding.severity == "error" for finding in findings)
    lead = (f"{errors} error{'s' * (errors > 1)}", "bold red") if errors else ("no errors", "green")
    return Text.assemble(lead, *(f" · {part}" for part in parts))


def judge(checked: "Checked | None") -> Text:
    if not (checked and checked.run):
        return Text()
    return one_line(checked.profile.masker()(f"judged by {checked.run.megatron.description}"))


def answers(reports: list["Report"]) -> Text:
    """What came of asking the user's own Megatron."""
    parts = []
    for report in reports:
        mask, by = report.profile.masker(), report.judged_by
        parts.append(literal(mask(f"{report.outcome}: {by.description if by else ''}")))
        parts[-1].stylize("bold")
        parts += [findings_text(report.findings, mask)] * bool(report.findings)
    return Text("\n\n").join(parts)


def fit(checked: "Checked | None") -> Text:
    """Empty if there is no estimate: the findings say why."""
    if not (checked and checked.case) or isinstance(checked.forecast, str):
        return Text()
    from tui_app.panes.simulator.estimate_cards import fit_line

    return fit_line(checked.case, checked.forecast.estimate)


def finding(findings: list[Finding], shown: Finding, mask: Masker) -> Text:
    """One finding, and under it the keys that act on it."""
    keys = []
    if len(findings) > 1:
        keys.append(
            Text.assemble(("e", "bold"), f" next ({findings.index(shown) + 1} of {len(findings)})")
        )
    if shown.fix:
        keys.append(Text.assemble(("f", "bold"), " ", literal(mask(wording.fix(shown.fix)))))
    text = findings_text([shown], mask)
    return Text.assemble(text, "\n  ", Text("   ").join(keys)) if keys else text
