"""The dialogs for a job's ranks, its checkpoints and its timeline."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table as Grid
from rich.text import Text
from textual.app import App, ComposeResult

from engines.errors import UserError
from engines.guard.goodput import Span
from engines.jobs.job import Job
from engines.megatron import checkpoints
from engines.megatron.checkpoints import Checkpoint
from profiles.actions import inspection, resuming, run_timeline, saved
from profiles.actions.inspection import Inspection
from profiles.actions.saved import Saved
from profiles.document.fields import shell_words
from tui_app import guard_words
from tui_app.widgets.dialogs import ConfirmPage, Dialog, Page, Prompt, Waiting
from tui_app.widgets.keys import key
from tui_app.widgets.review import Review
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal, one_line

_COLOURS = {
    "useful": "green",
    "start-up": "cyan",
    "checkpoints": "blue",
    "stalls": "bold red",
    "repeated": "yellow",
}


def ranks(job: Job) -> Dialog:
    def show(found: Inspection) -> Dialog:
        parts: list[Text | Grid] = [
            literal(found.message, "bold red" if found.blame.culprits else "bold")
        ]
        if found.ranks:
            parts += [Text(), _grid(guard_words.ranks(found))]
        if stack := found.culprit.get("stack"):
            parts += [Text(f"\nRank {found.culprit['rank']}, innermost first", "bold")]
            parts += [literal(f"  {frame}") for frame in stack]
        return Page(f"Ranks of {job.name}", Group(*parts))

    return Waiting("Watching its ranks for a few seconds", partial(inspection.of, job), show)


def timeline(job: Job) -> Dialog:
    def read() -> tuple[list[Span], guard_words.Rows]:
        spans = run_timeline.of(job)
        return spans, guard_words.events(run_timeline.events(spans))

    def show(found: tuple[list[Span], guard_words.Rows]) -> Dialog:
        spans, events = found
        parts: list[RenderableType] = [
            Text(guard_words.headline(spans), "bold"),
            _Bar(spans),
            Text(),
            _grid(guard_words.causes(spans)),
        ]
        return Page(
            f"Timeline of {job.name}",
            Group(*parts, Text(), *([_grid(events)] if events[1:] else [])),
        )

    return Waiting("Reading its logs", read, show)


class _Bar:
    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = spans

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> RenderResult:
        causes = guard_words.timeline(self._spans, options.max_width)
        yield Text.assemble(*((guard_words.MARKS[c], _COLOURS.get(c, "dim")) for c in causes))


def _grid(rows: guard_words.Rows) -> Grid:
    grid = Grid(*rows[0], box=None, pad_edge=False, header_style="dim")
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows[1:]:
        grid.add_row(*map(one_line, row))
    return grid


def its_checkpoints(job: Job) -> Dialog:
    def show(found: Saved) -> Dialog:
        if not found.checkpoints:
            raise UserError(f"there is no checkpoint in {found.folder}")
        return Checkpoints(job, found)

    return Waiting("Looking at its checkpoints", partial(saved.of, job), show)


class Checkpoints(Dialog):
    BINDINGS = [
        key("enter", "go_back", "continue from here"),
        key("D", "delete", "delete older ones"),
    ]

    def __init__(self, job: Job, found: Saved) -> None:
        super().__init__(f"Checkpoints of {job.name}", str(found.folder))
        self._job, self._found = job, found

    def body(self) -> ComposeResult:
        yield Table(header=True)

    def on_mount(self) -> None:
        table, found = self.query_one(Table), self._found
        rows = {
            str(each.step): tuple(
                one_line(cell, "" if each.is_whole else "red")
                for cell in guard_words.checkpoint(each, found)
            )
            for each in reversed(found.checkpoints)
        }
        table.show([("Step", 9), ("Loss", 7), ("Size", 11), ("Age", 7), ("Whole", None)], rows)
        whole = (each.step for each in found.checkpoints if each.is_whole)
        table.select(str(found.before_the_spike or max(whole, default="")))

    @property
    def _step(self) -> int:
        return int(self.query_one(Table).current or 0)

    async def action_go_back(self) -> None:
        job, step = self._job, self._step

        def review(typed: str) -> Dialog:
            changes = resuming.Changes(shell_words(typed), from_step=step)
            return Review(
                f"Continue {job.name} from step {step}", partial(resuming.prepare, job, (), changes)
            )

        about = "Settings to change, if any, as in megatron.lr=1e-4. The later checkpoints stay."
        await self.finish(lambda: Prompt(f"Continue from step {step}", about, review))

    async def action_delete(self) -> None:
        found, step = self._found, self._step
        keep = sum(each.is_whole and each.step >= step for each in found.checkpoints)
        look = partial(saved.expendable, found.folder, keep)
        await self.finish(
            lambda: Waiting("Looking at its checkpoints", look, partial(_ask_to_delete, self.app))
        )


def _ask_to_delete(app: App[Any], going: list[Checkpoint]) -> Dialog:
    def delete() -> None:
        for each in going:
            checkpoints.delete(each)

    def accept() -> Dialog:
        return Waiting("Deleting", delete, lambda _: app.notify(f"Deleted {len(going)}."))

    if not going:
        raise UserError("no older checkpoint can be deleted")
    return ConfirmPage("Delete old checkpoints?", literal(guard_words.deletion(going)), accept)
