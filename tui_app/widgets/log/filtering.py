"""The dialogs that choose which lines of a log are shown."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from textual.app import App

from engines.logs.view.selecting.ranks import Ranks
from engines.logs.view.selecting.selection import Selection
from engines.logs.view.selecting.severity import Severity
from tui_app.widgets.dialogs import Choice, Choose, Prompt

_SEVERITIES = {
    "Errors, with their tracebacks": Severity.ERROR,
    "Warnings and errors": Severity.WARNING,
    "Any severity": None,
}
_ABOUT_RANKS = (
    "A list such as 0,8-15, or nothing for every rank. A line's rank is its [rankN]:, else its "
    "[defaultN]:, else srun's N: label. Add the word none to keep lines with no rank."
)


def filter_dialog(app: App[object], now: Selection, apply: Callable[[Selection], None]) -> Choose:
    def accept_ranks(text: str) -> None:
        apply(replace(now, ranks=Ranks.parse(text) if text.strip() else None))

    async def ask_for_ranks() -> None:
        listed = str(now.ranks or "")
        await app.push_screen(Prompt("Show these ranks", _ABOUT_RANKS, accept_ranks, listed))

    choices = [
        Choice(label, partial(apply, replace(now, severity=severity)))
        for label, severity in _SEVERITIES.items()
        if severity != now.severity
    ]
    choices.append(Choice("Ranks…", ask_for_ranks))
    if now:
        choices.append(Choice("Every line, unfolded", partial(apply, Selection())))
    return Choose("Filter the log", f"Shown now: {', '.join(now.labels) or 'every line'}", choices)
