"""A profile as the simulator takes it: a launch, and the scenario around it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

from engines.errors import UserError
from engines.findings import Finding, Fix
from engines.jobs.words import Word
from engines.megatron import vocabulary
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.vocabulary import Vocabulary
from engines.simulator import admission, search
from engines.simulator.estimate import Estimate
from engines.simulator.hardware import DEFAULT_GPU, Gpu
from engines.simulator.scenario import ElementFlops, Scenario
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
        return Forecast(estimate, [*sized, *self.notes, *self._caveats(estimate, errors)])

    def search(self, gpus: int, progress: search.Progress = lambda _: None) -> search.Outcome:
        return search.search(self.run, self.scenario, gpus, progress, self._excused)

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
        notes += [f"--{flag} is not modelled, and is left out" for flag in run.unmodelled]
        if (run.fp8_format or run.fp4_format) and not gpu.fp8_tflops:
            notes.append(f"{gpu.name} has no FP8 units: products run at its BF16 rate")
        elif run.fp4_format:
            notes.append("FP4 products are timed as FP8 ones")
        return notes + [f"the figures of {gpu.name} are unverified"] * (not gpu.verified)


def of(profile: Profile, gpu: str | None = None, calibration: str | None = None) -> Case:
    """The two names, if given, count before the profile's own. Raises UserError."""
    if profile.kind.name not in KINDS:
        raise UserError(f"{profile.name} is a {profile.kind.name} profile, and no training run")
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
        device, settings.tokens, settings.imbalance, settings.reserve, settings.margin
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
