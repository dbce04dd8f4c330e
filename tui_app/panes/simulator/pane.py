"""The Configure pane's fields as a calculator: each edit gives a new estimate."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from textual import on
from textual.binding import Binding
from textual.containers import Vertical
from textual.events import Resize

from engines.errors import UserError
from engines.jobs.job import Job
from engines.simulator.hardware import Gpu
from engines.simulator.space import Layout
from profiles.core import simulator_keys as keys
from profiles.core.profile import Profile
from profiles.core.registry import SIMULATION, VLLM
from profiles.document.fields import Field
from profiles.document.values import Key, as_text, dotted
from profiles.estimating import applying, calibrations, cases, measuring
from profiles.estimating.cases import Case, Forecast
from profiles.kinds.simulation import definitions
from tui_app import forecast_words as words
from tui_app.panes.base import PaneContext
from tui_app.panes.configure.editing import FieldDialogs
from tui_app.panes.configure.editor import ProfileEditor, ProfilePage
from tui_app.panes.configure.filing import change_in_background
from tui_app.panes.configure.profile_list import ProfileList
from tui_app.panes.configure.view import FieldChosen, Presented
from tui_app.panes.simulator import planning
from tui_app.panes.simulator.results import OVERVIEW, PLOT, VIEWS, Plots, Results
from tui_app.panes.vllm.simulator import ServingPanel, inputs_of
from tui_app.widgets.background import in_background
from tui_app.widgets.dialogs import Choice, Choose, Dialog, Prompt, Waiting, carry_out
from tui_app.widgets.field_table import FieldTable
from tui_app.widgets.keys import key

_NO_SAY = {"Profile", "Environment", "Guard", "Data", "Checkpoints", "Logging", "Optimizer"}
_NO_SAY |= {"Other flags"}
_SIZES = (("launch", "nodes"), ("launch", "procs_per_node"))
_ALWAYS = ("micro-batch-size", "global-batch-size", "recompute-granularity", "vocab-size")
_FIRST = ("Simulator", "Launch", "Parallelism", "Pipeline", "Batch and schedule")
_GPU_SKU, _POLICY = ("gpu", "gpu_sku"), ("precision", "policy_name")
_JOBS_OFFERED = 30


class _Inputs(FieldTable):
    """Only what bears on an estimate, and the layout's sizes even where they are unset."""

    gpu: Gpu | None = None  # whose figures are the defaults

    def _listed(self, profile: Profile) -> list[Field]:
        if self.search or self.shows_all:
            return super()._listed(profile)
        if (kind := profile.kind_or_default) is VLLM:
            return inputs_of(profile)

        def bears(field: Field) -> bool:
            if field.key[0] == "vars":
                return True
            if field.key[0] == "launch":
                return field.key in _SIZES and kind is not SIMULATION
            if field.key[0] == "megatron" and field.key not in profile.values:
                return field.name in _ALWAYS or field.name.endswith("parallel-size")
            return field.group not in _NO_SAY and not field.name.startswith(("eval-", "exit-"))

        defaults: dict[Key, str] = {}
        if gpu := self.gpu:
            defaults = {("simulator", name): str(v or "") for name, v in vars(gpu).items()}
            defaults[keys.GPU.key] = gpu.name
        listed = [
            replace(field, default=defaults.get(field.key, field.default))
            for field in filter(bears, kind.fields_of(profile.values))
        ]
        first = () if kind is SIMULATION else _FIRST
        own = [field.group for field in listed if field.key[0] != "simulator"]
        groups = [*dict.fromkeys([*first, *own, *(field.group for field in listed)])]
        return sorted(listed, key=lambda field: groups.index(field.group))


class SimulatorPane(ProfilePage):
    DEFAULT_CSS = """
    SimulatorPane #estimates { height: 62%; }
    SimulatorPane Results { height: 1fr; padding: 0 0 0 1; }
    SimulatorPane Plots { height: 1fr; display: none; }
    SimulatorPane .plotting Plots, SimulatorPane .wide Plots { display: block; }
    SimulatorPane .plotting Results { display: none; }
    SimulatorPane .wide #estimates { width: 55%; height: 100%; }
    SimulatorPane .wide Plots { height: 12; }
    SimulatorPane .wide.plotting Plots { height: 1fr; layout: vertical; }
    SimulatorPane .wide.plotting Plots > * { height: 1fr; }
    SimulatorPane .serving #estimates > Results, SimulatorPane .serving #estimates > Plots {
        display: none;
    }
    SimulatorPane ProfileEditor #about { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    SimulatorPane ProfileEditor.wide #about { height: 2; text-wrap: wrap; }
    SimulatorPane ProfileEditor #findings { max-height: 0; }
    """
    BINDINGS = [
        Binding("enter", "enter", "edit", tooltip="Edit the field", priority=True),
        key("L", "find_layouts", "search", "Search for the fastest layouts that fit", first=True),
        key("P", "plan", "plan", "Plan a whole run, from a model, GPUs and tokens", first=True),
        key("p", "turn", "views", "Show the next view: memory, time, or the plot", first=True),
        key("U", "choose_gpu", "GPU", "Choose the GPU", first=True),
        key("K", "calibrate", "calibrate", "Calibrate on a job that has run", first=True),
    ]

    def __init__(self, context: PaneContext, first: Path | None) -> None:
        super().__init__()
        self._elsewhere, self._feed = context.profiles, context.feed
        self._followed = self._elsewhere.path
        self._results, self._plots, self._inputs = Results(), Plots(), _Inputs()
        self._view, self._serving = OVERVIEW, ServingPanel()
        self.editor = ProfileEditor(
            ProfileList(first or self._followed, self._elsewhere.drafts),
            Vertical(self._results, self._plots, self._serving, id="estimates"),
            table=self._inputs,
            without=["enter"],
        )

    def enter(self) -> None:
        """On the profile that has been chosen in Configure since, if one has."""
        if self._elsewhere.path != self._followed:
            self._followed = self._elsewhere.path
            self.editor.profiles.open(self._followed)
        super().enter()

    def on_presented(self, message: Presented) -> None:
        is_served = bool(message.checked and message.checked.profile.kind_or_default is VLLM)
        self.editor.set_class(is_served, "serving")
        self._plot_a_server()
        case = message.checked.case if message.checked else None
        if case and case.scenario.gpu != self._inputs.gpu:
            self._inputs.gpu = case.scenario.gpu
            self._inputs.redraw()
        self._results.present(self._forecast(), self._view)

    def _forecast(self) -> Forecast | str:
        if (checked := self.editor.checked) is None:
            return ""
        if not isinstance(checked.forecast, str):
            return checked.forecast
        fix = "\nf applies a fix." * bool(self.editor.finding and self.editor.finding.fix)
        reasons = "\n".join(f"✗ {line}" for line in checked.forecast.splitlines())
        return checked.profile.masker()(reasons + fix)

    def _case(self) -> Case:
        checked = self.editor.verdict
        if checked.case is None:
            raise UserError(checked.profile.masker()(str(checked.forecast)))
        return checked.case

    @on(FieldChosen)
    def _plot_a_server(self) -> None:
        if self.editor.has_class("serving") and (checked := self.editor.checked):
            self._serving.present(checked.profile, self._inputs.field)

    @on(FieldChosen)
    @on(Resize)
    def _plot(self) -> None:
        if self.editor.has_class("serving"):
            return
        if self._view == PLOT or self.editor.has_class("wide"):
            checked = self.editor.checked
            self._plots.present(checked.profile if checked else None, self._inputs.field)

    def action_turn(self) -> None:
        views = (OVERVIEW, PLOT) if self.editor.has_class("serving") else VIEWS
        self._view = views[((self._view in views and views.index(self._view)) + 1) % len(views)]
        self.editor.set_class(self._view == PLOT, "plotting")
        if self._view == PLOT:
            self.screen.set_focus(self._inputs)
        self._results.present(self._forecast(), self._view)
        self._plot()

    async def action_enter(self) -> None:
        field = self._inputs.field if self.screen.focused is self._inputs else None
        if field and field.key in (keys.GPU.key, _GPU_SKU):
            await self.action_choose_gpu()
        elif field and field.key == _POLICY:
            await self._choose(field, {name: name for name in definitions.policies()})
        elif field == keys.CALIBRATION and not self.editor.has_class("serving"):
            looking = partial(Waiting, "Looking for calibrations", calibrations.names)
            await carry_out(self.app, lambda: looking(self._choose_calibration))
        else:
            await self.editor.action_enter()

    async def _choose_calibration(self, names: list[str]) -> None:
        if names:
            await self._choose(keys.CALIBRATION, {name: name for name in names})
        else:
            await self.editor.action_enter()

    async def action_choose_gpu(self) -> None:
        is_simulation = self.editor.profiles.draft.profile.kind is SIMULATION
        labels = {
            name: f"{name:<16}{gpu.memory_gib:>6.1f} GiB{gpu.bf16_tflops:>6g} TFLOP/s"
            + "  unverified" * (not gpu.verified)
            for name, gpu in definitions.gpus().items()
        }
        now = None
        with suppress(UserError):
            now = self._case().scenario.gpu.name
        await self._choose(SIMULATION.field(_GPU_SKU) if is_simulation else keys.GPU, labels, now)

    async def _choose(self, field: Field, labels: dict[str, str], now: str | None = None) -> None:
        choices = [
            Choice(label, partial(self.editor.dialogs.set, field.key, n))
            for n, label in labels.items()
        ]
        now = now or as_text(
            self.editor.profiles.draft.profile.values.get(field.key, field.default)
        )
        await self.app.push_screen(Choose(dotted(field.key), field.help, choices, labels.get(now)))

    async def action_find_layouts(self) -> None:
        if self.editor.has_class("serving"):
            await self.app.push_screen(self._serving.search(self.editor))
            return
        case = self._case()
        accept = partial(planning.search_for, case, apply=self._apply)
        gpus = str(case.launch.world_size or "")
        await self.app.push_screen(Prompt("Search", planning.GPUS_QUESTION, accept, gpus))

    async def action_plan(self) -> None:
        def show(path: Path) -> None:
            self.editor.open(path)
            self.tell(f"Saved as {path.stem}. v shows all its fields.")

        await self.app.push_screen(
            planning.Planning(self.editor.profiles.draft.profile, show).start()
        )

    def _apply(self, case: Case, layout: Layout) -> Dialog:
        def show(path: Path | None) -> None:
            if path:
                self.editor.open(path)
            else:
                self.editor.edited()
            after = f"Saved as {path.stem}, a training profile." if path else "u undoes it."
            self.tell(f"{words.layout(layout.estimate.run)}. {after}")

        apply = partial(applying.apply, case=case, layout=layout)
        return change_in_background(self.editor.profiles.draft, "Changing", apply, show)

    async def action_calibrate(self) -> None:
        if self.editor.has_class("serving"):
            await self.app.push_screen(
                self._serving.calibrate(self.editor, [*self._feed.index.jobs])
            )
            return
        gpu = self._case().scenario.gpu.name
        jobs = [
            job
            for job in self._feed.index.jobs
            if job.is_only_a_log or (job.record and job.record.kind in cases.KINDS and job.started)
        ]
        if not jobs:
            raise UserError("no training job has run yet; `moetui calibrate` also takes any log")
        choices = [
            Choice(f"{job.id}  {job.name}, {job.state}", partial(self._name_calibration, job, gpu))
            for job in jobs[:_JOBS_OFFERED]
        ]
        await self.app.push_screen(Choose("Calibrate", f"Which job ran on {gpu}?", choices))

    def _name_calibration(self, job: Job, gpu: str) -> Dialog:
        def accept(name: str) -> Dialog:
            look = partial(calibrations.require_free, name)
            return Waiting("Looking at the name", look, lambda _: start(name.strip()))

        def start(name: str) -> None:
            self.run_worker(self._calibrate(job, gpu, name, self.editor.dialogs))

        ask = partial(Prompt, "Calibrate", "Name of the calibration", accept)
        return Waiting("Looking for a name", partial(calibrations.free_name, gpu.lower()), ask)

    async def _calibrate(self, job: Job, gpu: str, name: str, fields: FieldDialogs) -> None:
        try:
            measured = await in_background(measuring.of_job, job)
            stored, _ = await asyncio.to_thread(measuring.calibrate, [measured], gpu, name)
        except UserError as error:
            self.notify(str(error), severity="error", markup=False)
            return
        fields.set(keys.CALIBRATION.key, name)
        took, predicted = map(words.seconds, (stored.runs[0].measured_s, stored.runs[0].before_s))
        self.tell(f"Calibrated: a step took {took} s where {predicted} s was predicted.")
