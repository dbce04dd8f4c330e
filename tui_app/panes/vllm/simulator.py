"""The Simulator's panel for a vLLM profile: the estimate, its curve, and the actions on them."""

import asyncio
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.containers import Vertical

from engines.errors import UserError
from engines.jobs.job import Job
from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve
from engines.serving.estimate import Estimate
from engines.serving.search import Layout, Outcome
from engines.serving.traffic import Traffic
from engines.vllm.commands import long_name
from profiles.core.profile import Profile
from profiles.core.registry import VLLM
from profiles.core.simulator_keys import CALIBRATION
from profiles.document.fields import Field
from profiles.estimating.serving import calibrations, cases, load_tests
from profiles.estimating.serving.cases import Case
from tui_app import serving_words as words
from tui_app.panes.configure.editor import ProfileEditor
from tui_app.panes.configure.filing import change_in_background
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Prompt, Waiting
from tui_app.widgets.keys import Scroller, key
from tui_app.widgets.paragraph import Paragraph
from tui_app.widgets.table import Table
from tui_app.widgets.text import literal

if TYPE_CHECKING:
    from tui_app.widgets.plot import Plot

_FLAG = "vLLM flags"
_ALWAYS = (
    Field(("vllm", "pipeline_parallel_size"), _FLAG, "integer", "Stages of the pipeline.", "1"),
    Field(("vllm", "data_parallel_size"), _FLAG, "integer", "Engines that share the experts.", "1"),
    Field(("vllm", "enable_expert_parallel"), _FLAG, "switch", "Whole experts on a GPU.", "false"),
    Field(("vllm", "kv_cache_dtype"), _FLAG, "text", "fp8 halves the cache's bytes.", "auto"),
    Field(("vllm", "max_num_seqs"), _FLAG, "integer", "Requests that an engine runs at once."),
    Field(("vllm", "max_num_batched_tokens"), _FLAG, "integer", "Tokens in one step."),
)
_BEARING = {("load", "ttft_ms"), ("load", "tpot_ms"), ("gpu_gib",), ("vllm_version",)}
_USUAL_LENGTH = 1024
_JOBS_OFFERED = 30


def inputs_of(profile: Profile) -> list[Field]:
    """The fields that bear on the estimate, with the layout's flags even where they are unset."""
    every = VLLM.fields_of(profile.values)
    flags = [each for each in every if each.key[0] == "vllm"]
    given = {long_name(each.name) for each in flags}
    return [
        *(each for each in every if each.key[0] == "model" and each.name != "name"),
        *flags,
        *(each for each in _ALWAYS if long_name(each.name) not in given),
        *(each for each in every if each.key in _BEARING or each.key[0] == "simulator"),
    ]


@dataclass
class _Shown:
    lines: list[Text]
    case: Case | None = None
    traffic: Traffic | None = None
    chart: Chart | None = None
    problem: str = ""


def _worked_out(profile: Profile, model: str | None) -> _Shown:
    """Off the screen's thread: it reads the model's config."""
    mask, shown = profile.masker(), _Shown([])
    try:
        case = shown.case = cases.of(profile, key=model)[0]
        usual = max(1, min(_USUAL_LENGTH, case.launch.deployment.max_length // 2))
        lengths = (case.model.prompts or [usual])[0], (case.model.completions or [usual])[0]
        traffic = shown.traffic = case.traffic(*lengths)
        estimate = case.estimate
    except UserError as error:
        shown.problem = mask(str(error))
        shown.lines = [literal(f"✗ {shown.problem}")]
        return shown
    assert traffic
    mark, colour = ("✓", "green") if estimate.memory.fits else ("✗", "red")
    lines = [words.sizes(estimate)]
    if estimate.memory.fits:
        traffic = traffic._replace(concurrency=traffic.concurrency or 1)
        speed = words.speed(estimate, traffic, estimate.latency(traffic))
        lines = [*speed[:2], *lines, words.capacity(estimate), *speed[2:]]
        shown.chart = _curve(estimate, traffic)
    named = f"{case.model.name}: " * (len(case.spec.models) > 1)
    shown.lines = [Text(f"{mark} {mask(named)}{words.fit(estimate)}", f"bold {colour}")]
    shown.lines += [*map(Text, lines), *(Text(f"! {mask(n)}", "yellow") for n in case.notes)]
    return shown


def _curve(estimate: Estimate, traffic: Traffic) -> Chart:
    def point(users: int) -> tuple[float, float]:
        found = estimate.latency(traffic._replace(concurrency=users))
        return 1 / found.tpot_s, found.output_tokens_per_s / estimate.deployment.gpus

    most = estimate.most_users(*traffic[:2])
    counts = {most, *(2**power for power in range(most.bit_length()))}
    curves = {f"up to {most} users": Curve([*map(point, sorted(counts))])}
    curves[f"{traffic.concurrency} users"] = Curve([point(traffic.concurrency)])
    return Chart("Curve", "tok/s a GPU by tok/s a user", curves)


class ServingPanel(Vertical):
    SCOPED_CSS = False  # the classes are the editor's
    DEFAULT_CSS = """
    ServingPanel { height: 1fr; display: none; }
    ServingPanel > Scroller { height: 1fr; padding: 0 0 0 1; }
    ServingPanel > Plot { height: 2fr; display: none; }
    .wide ServingPanel > Plot.drawn, .plotting ServingPanel > Plot.drawn { display: block; }
    .plotting ServingPanel.has-curve > Scroller { display: none; }
    .serving ServingPanel { display: block; }
    """

    def __init__(self) -> None:
        super().__init__(classes="panel")
        self.border_title, self.border_subtitle = "Estimate", "p curve"
        self._text, self._shown = Paragraph(), _Shown([])
        self._plot: Plot | None = None
        self._asked: tuple[Profile, str | None] | None = None

    def compose(self) -> ComposeResult:
        yield Scroller(self._text)

    def present(self, profile: Profile, chosen: Field | None) -> None:
        """For the model under the cursor, or else the one that was there last."""
        model = self._asked and self._asked[1]
        model = f"model.{chosen.key[1]}" if chosen and chosen.key[0] == "model" else model
        if not self._asked or self._asked[0] is not profile or self._asked[1] != model:
            self._asked = profile, model
            self._draw(profile, model)

    @work(group="serving", exclusive=True)
    async def _draw(self, profile: Profile, model: str | None) -> None:
        shown = self._shown = await in_background(_worked_out, profile, model)
        self._text.update(Text("\n").join(shown.lines))
        plots = await in_background(importlib.import_module, "tui_app.widgets.plot")
        if self._plot is None:
            self._plot = plots.Plot()
            await asyncio.shield(self.mount(self._plot)())
        self._plot.set_class(bool(shown.chart), "drawn")
        self.set_class(bool(shown.chart), "has-curve")
        if shown.chart:
            self._plot.show(shown.chart)

    def _ready(self) -> tuple[Case, Traffic]:
        if not (self._shown.case and self._shown.traffic):
            raise UserError(self._shown.problem or "the estimate is not ready yet")
        return self._shown.case, self._shown.traffic

    def search(self, editor: ProfileEditor) -> Dialog:
        case, traffic = self._ready()

        def apply(layout: Layout) -> Dialog:
            def applied(_: None) -> None:
                editor.edited()
                self.notify(f"{layout.estimate.deployment.layout}. u undoes it.", markup=False)

            fix, draft = case.fix_for(layout), editor.profiles.draft
            return change_in_background(draft, "Changing", lambda each: each.apply(fix), applied)

        def accept(typed: str) -> Dialog:
            if not (typed.strip().isdecimal() and len(typed) < 10):
                raise UserError(f"must be a whole number, not {typed!r}")
            find = partial(case.search, int(typed), traffic._replace(concurrency=0), case.limits)
            return Waiting("Searching", find, partial(Layouts, case, int(typed), apply))

        return Prompt("Search", "On how many GPUs?", accept, str(case.launch.deployment.gpus))

    def calibrate(self, editor: ProfileEditor, jobs: list[Job]) -> Dialog:
        gpu = self._ready()[0].launch.gpu.name

        def fit(job: Job) -> tuple[calibrations.Stored, str]:
            name = f"{gpu.lower()}-{job.id}"
            return load_tests.calibrate([job], gpu, name, may_replace=True)[0], name

        def use(fitted: tuple[calibrations.Stored, str]) -> None:
            stored, name = fitted
            editor.dialogs.set(CALIBRATION.key, name)
            errors = f"{stored.error_before:.0%} to {stored.error_after:.0%}"
            self.notify(f"Calibrated: the median error on that test goes from {errors}.")

        def offer(tests: list[Job]) -> Dialog:
            if not tests:
                raise UserError("no load test has run yet: B in the vLLM pane starts one")
            start = partial(Waiting, "Calibrating")
            choices = [
                Choice(f"{job.id}  {job.name}, {job.state}", partial(start, partial(fit, job), use))
                for job in tests[:_JOBS_OFFERED]
            ]
            return Choose("Calibrate", f"Which load test ran on {gpu}?", choices)

        return Waiting("Looking for load tests", lambda: [*filter(load_tests.is_one, jobs)], offer)


class Layouts(Dialog):
    DEFAULT_CSS = "Layouts > Vertical { width: 90; }"
    BINDINGS = [key("enter", "accept", "apply")]

    def __init__(
        self, case: Case, gpus: int, apply: Callable[[Layout], Dialog], outcome: Outcome
    ) -> None:
        super().__init__(f"Layouts on {gpus} x {case.launch.gpu.name}")
        self._best, self._apply, self._table = outcome.best, apply, Table(header=True)
        within = words.limits(case.limits)
        within = f"within {within}" if within else "with no limit in load.ttft_ms or load.tpot_ms"
        lines = [f"Most tokens a GPU first, {within}."] * bool(outcome.best)
        self._about = "\n".join([*lines, *words.remarks(outcome, gpus, case.limits)])

    def body(self) -> ComposeResult:
        yield Paragraph(literal(self._about))
        yield from [self._table] * bool(self._best)

    def on_mount(self) -> None:
        rows = {str(n): tuple(map(Text, words.layout_cells(e))) for n, e in enumerate(self._best)}
        widths = (17, 6, 9, 8, 8, 7, None)
        if rows:
            self._table.show([*zip(words.LAYOUT_HEADINGS, widths, strict=True)], rows)

    async def action_accept(self) -> None:
        if self._best:
            await self.finish(lambda: self._apply(self._best[self._table.cursor]))
