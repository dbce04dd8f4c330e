"""A profile as the simulator takes it: a launch, and the scenario around it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from engines.errors import UserError
from engines.findings import Finding, Fix
from engines.jobs.words import Word
from engines.megatron import huggingface, parameters, vocabulary
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.huggingface import Translation
from engines.megatron.vocabulary import Vocabulary
from engines.models import reading
from engines.models.model import Model
from engines.simulator import admission, search
from engines.simulator.estimate import GIB, Estimate
from engines.simulator.features import Constraints
from engines.simulator.hardware import DEFAULT_GPU, Gpu
from engines.simulator.scenario import ElementFlops, Scenario
from engines.simulator.space import Progress
from profiles.actions import opening
from profiles.core.profile import Profile
from profiles.document import store
from profiles.estimating import calibrations
from profiles.kinds.simulation import definitions
from profiles.kinds.simulation.hooks import as_training
from profiles.kinds.simulation.spec import SimulationInput
from profiles.kinds.simulation.translation import translate
from profiles.kinds.train import checking
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from profiles.kinds.script.spec import ScriptSpec

KINDS = ("train", "script", "simulation")
_LIFTED_BY_THE_TRAINER = frozenset({"local-layers", "expert-bias-fusion"})
_NO_PARAMETERS = (
    "moe-aux",
    "moe-router-load",
    "moe-router-dtype",
    "init-",
    "hidden-dropout",
    "max-",
)
_ONE_NODE = 8  # a domain up to this size is one machine, which a job may use only in part


@dataclass(frozen=True)
class Forecast:
    estimate: Estimate
    notes: list[str]


@dataclass(frozen=True)
class Case:
    profile: Profile
    spec: TrainSpec
    scenario: Scenario
    calibration: str | None
    notes: Sequence[str]
    published: Model | None = None
    is_as_published: bool = False

    @cached_property
    def launch(self) -> MegatronConfig:
        """As it is written."""
        return checking.config_of(self.spec)

    @property
    def run(self) -> MegatronConfig:
        """As it is trained."""
        if self.spec.is_builtin:
            return admission.as_built_in(self.launch)
        size = {admission.VOCABULARY: str(self.vocabulary.size)} if self.vocabulary else {}
        return self.launch.changed(size)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        """None if a flag gives it."""
        launch = self.launch
        if self.spec.is_builtin or {"vocab-size", "padded-vocab-size"} & launch.given.keys():
            return None
        return vocabulary.of(launch, self.spec.path_of)

    def forecast(self) -> Forecast:
        """Raises admission.Rejected if the sizes do not go together, or else UserError."""
        estimate, errors = admission.admit(self.run, self.scenario)
        sized = [self.vocabulary.note] if self.vocabulary else []
        total, trained = self.parameters(estimate.run)[0], parameters.total(estimate.run)
        if abs(trained / total - 1) > 0.005:
            with_mtp = ", with its MTP layers," * bool(estimate.run.mtp_num_layers)
            sized.append(f"Megatron's model{with_mtp} has {trained / 1e9:.4g}B parameters")
        return Forecast(estimate, [*sized, *self.notes, *self._caveats(estimate, errors)])

    def search(
        self,
        gpus: int,
        progress: Progress = lambda _: None,
        constraints: Constraints = search.UNCONSTRAINED,
    ) -> search.Outcome:
        run = self.run.changed({})
        if gpus != run.world_size and self.spec.launch.nodes == 1:  # as the layout will be applied
            run.ranks_per_node = min(gpus, self.scenario.gpu.per_node)
        return search.search(run, self.scenario, gpus, progress, self._excused, constraints)

    def with_published(self, published: Translation | None) -> "Case":
        """The model that the profile was just made of. Its count stands if that is unchanged."""
        if published is None:
            return self
        shape = (flag for flag in published.flags if not flag.startswith(_NO_PARAMETERS))
        is_same = all(
            self.launch.given.get(flag) == _words(published.flags[flag]) for flag in shape
        )
        notes = [*self.notes, *published.notes]
        return replace(self, notes=notes, published=published.model, is_as_published=is_same)

    def parameters(self, run: MegatronConfig) -> tuple[int, int]:
        """In all, and for one token. A published model's are as Transformers counts them."""
        if self.published and self.is_as_published:
            return self.published.parameters, self.published.active_parameters
        return parameters.total(run), parameters.active(run)

    def words_with(self, fix: Fix) -> list[Word]:
        given = self.launch.changed(fix).given
        return [word for flag, values in given.items() for word in (f"--{flag}", *values)]

    @property
    def _excused(self) -> frozenset[str]:
        return _LIFTED_BY_THE_TRAINER if self.spec.is_builtin else frozenset()

    def _caveats(self, estimate: Estimate, errors: list[Finding]) -> list[str]:
        run, gpu = estimate.run, self.scenario.gpu
        notes = [
            f"Megatron would refuse: {e.message}" for e in errors if e.rule not in self._excused
        ]
        notes += [f"{word.template} may hold flags, and is left out" for word in run.variable_words]
        notes += [f"--{flag} is not modelled, and is left out" for flag in parameters.left_out(run)]
        if (run.fp8_format or run.fp4_format) and not gpu.fp8_tflops:
            notes.append(f"{gpu.name} has no FP8 units: products run at its BF16 rate")
        elif run.fp4_format and not gpu.fp4_tflops:
            notes.append(f"{gpu.name} has no FP4 units: products run at its FP8 rate")
        notes += [
            f"left out: {finding.message}"
            for finding in run.findings
            if finding.rule == "unknown-flag" and finding not in errors
        ]
        budget, trained = self.scenario.tokens, estimate.trained_tokens
        is_apart = budget and trained and abs(trained - budget) > estimate.tokens_per_step
        if is_apart and self.profile.kind.name != "simulation":
            notes.append(
                f"the days are for simulator.tokens, but the launch trains {trained:,.0f} tokens; "
                "a plan makes the two agree"
            )
        if estimate.needed > estimate.peak:
            more = (estimate.needed - estimate.peak) / GIB
            notes.append(f"CUDA graphs hold {more:.1f} GiB more than torch reports")
        if causes := [doubt.cause for doubt in estimate.doubts]:
            notes.append(f"the range is wide: {'; '.join(causes)}")
        return notes + [f"the figures of {gpu.name} are unverified"] * (not gpu.verified)


def of(profile: Profile, gpu: str | None = None, calibration: str | None = None) -> Case:
    """The two names, if given, count before the profile's own. Raises UserError."""
    if profile.kind.name not in KINDS:
        raise UserError(
            f"{profile.name} is a {profile.kind.name} profile, which this cannot estimate: give a "
            "training profile or script, or a model's config.json"
        )
    given, notes = profile.spec(), []
    spec = as_training(given) if isinstance(given, SimulationInput) else given
    if profile.is_a_scripts:
        spec = _launch_of_the_script(profile)
    assert isinstance(spec, TrainSpec)
    settings = spec.simulator
    calibration = calibration or settings.calibration
    stored = calibrations.load(calibration) if calibration else None
    device = definitions.gpu(gpu or settings.gpu or (stored.gpu if stored else DEFAULT_GPU))
    device = definitions.with_figures(_as_used(device, spec), settings)
    scenario = Scenario(
        device,
        settings.tokens,
        settings.imbalance,
        settings.reserve,
        settings.margin,
        settings.storage_gb_s,
        settings.startup_s,
    )
    if isinstance(given, SimulationInput):
        model, notes = given.model, translate(given).notes
        flops = ElementFlops(
            model.alpha_silu, model.gamma_rms, model.delta_softmax, model.epsilon_topk
        )
        scenario = replace(scenario, optimizer_states=model.gamma_adam, element_flops=flops)
    if stored:
        with suppress(Undecided):  # the estimate will say what is lacking
            fitted, run = stored.calibration, checking.config_of(spec)
            scenario = replace(
                scenario, scales=fitted.for_run(run), is_calibrated=fitted.knows(run)
            )
            if not fitted.knows(run):
                notes.append(f"calibration {calibration} is of another model, so it counts in part")
        if stored.gpu != device.name:
            notes.append(f"calibration {calibration} was made on {stored.gpu}")
    return Case(profile, spec, scenario, calibration, notes)


def _launch_of_the_script(profile: Profile) -> TrainSpec:
    from profiles.kinds.script import launches

    training = launches.required(cast("ScriptSpec", profile.spec()))[profile.launch_number]
    # Any other unknown is a flag's value, which an estimate may well do without.
    for unknown in training.found.unresolved[:1] if training.world_size is None else ():
        raise UserError(unknown.request)
    return training


def _as_used(gpu: Gpu, spec: TrainSpec) -> Gpu:
    launch = spec.launch
    is_stated = launch.nodes > 1 and "procs_per_node" in launch.model_fields_set
    if is_stated and launch.procs_per_node < gpu.scale_up_domain <= _ONE_NODE:
        return replace(gpu, scale_up_domain=launch.procs_per_node)
    return gpu


def _words(value: str | float | bool) -> list[str]:
    return [] if value is True else str(value).split()


def located(reference: str) -> tuple[str, Translation | None]:
    """The file that the reference stands for, and the model in it if it is a config.json."""
    path = reading.locate(reference)
    found = path or store.find(reference)
    if found.suffix.lower() == ".json" and "model_type" in (entries := _entries_or_none(found)):
        with suppress(ValueError):  # the import says why
            return str(path or reference), huggingface.translate(reading.read(entries))
    return str(path or reference), None


def _entries_or_none(path: Path) -> dict[str, object]:
    with suppress(UserError):
        return reading.entries_of(path)
    return {}


def profiles_in(
    reference: str,
    assignments: Sequence[str] = (),
    removals: Sequence[str] = (),
    variables: Mapping[str, str] = {},
) -> list[tuple[str, Profile]]:
    """Each launch of a profile, a script or any other input, with where it stands."""
    if own := opening.as_it_is(reference, variables):
        profile = own.overridden(assignments, removals)
        return _each_launch(profile) if profile.is_a_scripts else [(reference, profile)]

    from profiles.actions import importing  # its parser is of no use to a profile

    found = importing.read(store.find(reference), variables)
    # Any other unknown is a flag's value, which an estimate may well do without.
    uncounted = [x for each in found.launches if not each.world_size for x in each.unresolved]
    if uncounted:
        raise UserError(uncounted[0].request)
    return [
        (launch.where, Profile(launch.name, launch.values, {}).overridden(assignments, removals))
        for launch in found.launches
    ]


def _each_launch(profile: Profile) -> list[tuple[str, Profile]]:
    from profiles.kinds.script import launches

    found = launches.required(cast("ScriptSpec", profile.spec()))
    return [
        (training.found.launch.where, replace(profile, name=name, launch_number=number))
        for number, (name, training) in enumerate(
            zip(launches.names(profile, found), found, strict=True)
        )
    ]
