"""The page of runs: speedup, a lane for each rank, and the verdict."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import StringIO
from pathlib import Path

from rich.text import Text
from textual.widget import Widget

from engines import spreadsheet
from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from profiles.core.kind import Kind
from profiles.core.monitoring import JobSnapshot
from profiles.core.profile import profile_of
from profiles.kinds.dts import results
from profiles.kinds.dts.monitoring import DtsMonitor, DtsSnapshot, LogSearch, uses_the_scheduler
from tui_app.job_feed import JobFeed
from tui_app.panes.base import ProfileWanted
from tui_app.panes.dts import cards, scaling_dialog
from tui_app.panes.jobs.board import Board, Drawing
from tui_app.panes.kind_runs import KindRuns
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Waiting, carry_out
from tui_app.widgets.keys import key
from tui_app.widgets.saving import save_dialog
from tui_app.widgets.timeline import Timeline
from tui_app.widgets.timeline_rows import Look

LOOKS = {
    "sync": Look("sync", "▒", "yellow"),
    "exec": Look("task", "█", "cyan"),
    "local": Look("on every rank", "▓", "blue"),
    "cut": Look("cut short", "✗", "red", is_mark=True),
}
_TALL = 36  # rows from which the log fits below the timeline
_MOST_SEARCHED = 50  # of the latest jobs of other kinds
_SEARCH_EVERY_S = 1


class _Plots(Board):
    def _shape(self) -> tuple[int, int]:
        """Two large plots say more than six small ones."""
        return min(2, super()._shape()[0]), 1


class DtsRuns(KindRuns):
    DEFAULT_CSS = """
    DtsRuns JobView JobList { max-height: 20%; }
    DtsRuns JobView #notice { text-wrap: nowrap; text-overflow: ellipsis; }
    DtsRuns Timeline { max-height: 45%; }
    DtsRuns JobView Board { max-height: 14; }
    DtsRuns.no-log JobView Board, DtsRuns JobView.zoomed Board { max-height: 100%; }
    DtsRuns JobView.empty Timeline, DtsRuns.no-lanes Timeline { display: none; }
    DtsRuns.no-log LogView { display: none; }
    DtsRuns JobView.zoomed Timeline { max-height: 100%; min-height: 100%; }
    """
    BINDINGS = [
        key("S", "scale", "scaling run", "Run it on several rank counts", first=True),
        key("V", "serve", "serve", "Make a vLLM profile of the quantised model"),
        key("right_curly_bracket", "launch(1)", "step", "Next step of a scaling run"),
        key(
            "left_curly_bracket", "launch(-1)", "step", "Previous step of a scaling run", hint=False
        ),
        key("E", "export", "CSV", "Export the steps of a scaling run, or the summaries, as CSV"),
    ]
    OPENS = "Path of a log, of this scheduler or of msmodelslim's:"
    BOARD, OWN_ACTIONS = _Plots, ("mark", "compare", "export")

    def __init__(self, kind: Kind, feed: JobFeed) -> None:
        super().__init__(kind, feed)
        self.timeline = Timeline(LOOKS, boundary="next run()", classes="panel")
        self.timeline.border_title = "Ranks"
        self._others: dict[str, bool] = {}  # whether a job of another kind uses the scheduler
        self._searches: dict[str, LogSearch] = {}
        self._steps: dict[str, int] = {}  # by job, where the latest is not the one to show
        self._drawn: tuple[str, int] | None = None

    def panels(self) -> Sequence[Widget]:
        return [self.view.board, self.timeline]

    def on_mount(self) -> None:
        self.run_worker(self._find_among_others())

    def on_resize(self) -> None:
        self._arrange()

    @property
    def _seen(self) -> DtsSnapshot | None:
        return self.view.snapshot if isinstance(self.view.snapshot, DtsSnapshot) else None

    def listed(self) -> list[Job]:
        own = {job.id for job in super().listed() if not job.is_only_a_log} | {*self.opened}
        every = {**self.opened, **{job.id: job for job in self.view.feed.index.jobs}}
        return [job for job in every.values() if job.id in own or self._others.get(job.id)]

    async def search_watched_logs(self) -> bool:
        """Whether it found one of the scheduler's. A log alone does not say what wrote it."""
        for job in self.view.feed.index.jobs:
            if job.is_only_a_log and not self._others.get(job.id):
                search = self._searches.setdefault(job.id, LogSearch(job.log))
                if await in_background(search.advance):
                    self._others[job.id] = True
                    self.view.show_index()
                    return True
        return False

    async def _find_among_others(self) -> None:
        settled: set[str] = set()
        while True:
            if self.display:
                await self.search_watched_logs()
            for job in self.view.feed.index.jobs[:_MOST_SEARCHED] if self.display else ():
                is_other = job.record and job.record.kind != self.kind.name
                if is_other and not job.is_only_a_log and job.id not in settled:
                    self._others[job.id] = found = await in_background(uses_the_scheduler, job)
                    settled.update([job.id] if found or not job.is_live else [])
                    if found:
                        self.view.show_index()
            await asyncio.sleep(_SEARCH_EVERY_S)

    def monitor(self, job: Job) -> DtsMonitor:
        return DtsMonitor(job, self._steps.get(job.id))

    def present(self, snapshot: JobSnapshot) -> Text | None:
        assert isinstance(snapshot, DtsSnapshot)
        self.view.show_progress(snapshot.job, snapshot.progress)
        shown = snapshot.shown
        if (drawn := (snapshot.job.id, shown.number if shown else 0)) != self._drawn:
            self._drawn = drawn
            self.timeline.reset()
        self._arrange()
        trouble = super().present(snapshot)
        lines = [*trouble.split()] if trouble else []
        if shown:
            lines += cards.status(snapshot, shown)
        elif not (lines or snapshot.is_behind):
            yet = (
                "Waiting for the first run()."
                if snapshot.job.is_live
                else "It has no scheduler run."
            )
            lines.append(Text(yet, "dim"))
        return Text("\n").join(lines[:3]) if lines else None

    def contents(self, snapshot: JobSnapshot) -> Mapping[str, Chart | Drawing]:
        assert isinstance(snapshot, DtsSnapshot)
        return {**cards.of(snapshot), **super().contents(replace(snapshot, charts=[]))}

    def _arrange(self, focused: Widget | None = None) -> None:
        """On a short screen the log gives way to the lanes, until it is asked for."""
        if shown := self._seen and self._seen.shown:
            is_zoomed = self.view.has_class("zoomed") and self.timeline.has_class("chosen")
            has_room = len(shown.roomy_lanes) + 4 <= self.size.height * (1 if is_zoomed else 0.35)
            lanes = shown.roomy_lanes if has_room else shown.lanes
            self.timeline.show(lanes, shown.end, shown.boundaries)
        else:
            self.timeline.show([], 0)
        has_lanes, is_short = bool(self.timeline.lanes), self.size.height < _TALL
        wants_log = (focused or self.screen.focused) is self.view.log_view
        self.set_class(not has_lanes or (is_short and wants_log), "no-lanes")
        self.set_class(has_lanes and is_short and not wants_log, "no-log")
        self.timeline.styles.height = self.timeline.wanted_height + 2

    def bring_forward(self, panel: Widget) -> None:
        self._arrange(panel)

    def action_launch(self, direction: int) -> None:
        if not (shown := self._seen and self._seen.shown) or shown.of == 1:
            raise UserError("this job has one step: S makes a scaling run of it")
        job = self.view.chosen()
        number = max(0, self._steps.pop(job.id, shown.of - 1) + direction)
        if number < shown.of - 1:
            self._steps[job.id] = number
        self.view.follow(job)

    async def action_scale(self) -> None:
        read = partial(profile_of, self.view.chosen())
        await carry_out(self.app, lambda: Waiting("Reading its profile", read, scaling_dialog.ask))

    async def action_serve(self) -> None:
        job = self.view.chosen()
        if not (result := self._seen and cards.quantized(self._seen)):
            raise UserError(f"{job.name} has written no quantised model")
        save = partial(results.save_serving_profile, Path(str(result.get("path"))))

        def show(path: Path) -> None:
            self.post_message(ProfileWanted(path, "vllm"))

        await carry_out(self.app, lambda: Waiting("Saving a vLLM profile", save, show))

    async def action_export(self) -> None:
        job, tables = self.view.chosen(), self.view.snapshot.tables if self.view.snapshot else {}
        if not (rows := tables.get("scaling") or tables.get("dts")):
            raise UserError(f"{job.name} has no finished run to export")
        spreadsheet.write(rows, text := StringIO())
        about = f"A row for each {'step' if 'scaling' in tables else 'summary'} of {job.name}."
        await self.app.push_screen(
            save_dialog(self.app, "Export as CSV", about, "dts.csv", text.getvalue)
        )
