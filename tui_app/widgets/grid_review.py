"""The last look before a grid is launched: each point, and what was found of it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input

from engines.errors import UserError
from engines.jobs.job import Job
from engines.masking import Masker
from profiles.actions import gate, grid
from profiles.actions.grid import Grid
from profiles.core.profile import Profile
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Dialog, Prompt
from tui_app.widgets.keys import Scroller, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.review import Launched
from tui_app.widgets.text import literal

_HOW = (
    "Give each key its values, with a semicolon between keys:\n"
    "megatron.lr=1e-4,3e-4; megatron.moe-router-topk=1,2\n"
    "Each combination is a run."
)


class _Axes(Prompt):
    def on_mount(self) -> None:
        self.query_one(Input).action_end()  # the values follow the key that is offered


def ask(title: str, profile: Profile, start: str) -> Dialog:
    def review(text: str) -> Dialog:
        axes = [*filter(str.strip, text.split(";"))]
        grid.values_of(profile, axes)  # so that a slip can be mended where it was typed
        return GridReview(title, lambda: (grid.prepare(profile, axes), profile.masker()))

    return _Axes(title, _HOW, review, start)


class GridReview(Dialog):
    DEFAULT_CLASSES = "tall"
    BINDINGS = [
        key("enter", "launch(False)", "launch the valid"),
        key("exclamation_mark", "launch(True)", "launch anyway"),
        key("plus,equals_sign", "at_once(1)", "more at once"),
        key("minus", "at_once(-1)", "fewer"),
    ]

    def __init__(self, title: str, prepare: Callable[[], tuple[Grid, Masker]]) -> None:
        super().__init__(title)
        self._make, self._mask = prepare, Masker()
        self._grid: Grid | None = None
        self._checked = asyncio.Event()
        self._is_launching = False

    def body(self) -> ComposeResult:
        with Scroller():
            yield Paragraph("Checking each point…", id="points")

    def on_mount(self) -> None:
        self.run_worker(self._prepare())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self._is_launching

    def action_at_once(self, change: int) -> None:
        if self._grid:
            self._grid = replace(self._grid, at_once=max(1, self._grid.at_once + change))
            self._show(self._grid)

    def action_launch(self, force: bool) -> None:
        self._is_launching = True
        self.run_worker(self._launch(force))

    async def _prepare(self) -> None:
        try:
            self._grid, self._mask = await in_background(self._make)
            self._show(self._grid)
        except UserError as error:
            self.query_one("#points", Paragraph).update(literal(f"✗ {error}", "red"))
        self._checked.set()

    def _show(self, checked: Grid) -> None:
        valid, total = len(checked.valid), len(checked.points)
        lines = [
            Text(
                f"{valid} of {total} points are valid. They run {checked.at_once} at a time.\n",
                "bold",
            )
        ]
        for point in sorted(checked.points, key=lambda point: not point.errors):
            mark = ("✗", "bold red") if point.errors else ("✓", "green")
            lines.append(Text.assemble(mark, " ", literal(point.name)))
            lines += [literal(f"  {self._mask(f.message)}", "red") for f in point.errors]
        lines += [literal(f"! {self._mask(warning)}", "yellow") for warning in checked.warnings]
        lines += [literal(self._mask(change), "dim") for change in checked.changes]
        self.query_one("#points", Paragraph).update(Text("\n").join(lines))

    async def _launch(self, force: bool) -> None:
        await self._checked.wait()  # enter may come before the checks are done
        launched: list[Job] = []
        problem = "Not launched: no point is valid."
        try:
            if self._grid:
                await asyncio.to_thread(launched.extend, grid.launch(self._grid, force=force))
                problem = "" if launched else problem
        except gate.NeedsConsent:
            problem = "This is a login node. Press ! to run them here all the same."
        except UserError as error:
            problem = self._mask(str(error))
        if not launched:
            self._is_launching = False
            self.complain(problem)
            return
        if problem:
            said = literal(f"Only {len(launched)} were launched: {problem}").plain
            self.app.notify(said, severity="error", markup=False)
        self.app.post_message(Launched(launched[0]))
        self.dismiss()
