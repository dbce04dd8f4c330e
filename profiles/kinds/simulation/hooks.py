"""What the front ends call for this kind."""

from engines.findings import Finding
from engines.jobs.plan import JobPlan
from profiles.core.hooks import KindHooks, LaunchSummary
from profiles.document.values import nested
from profiles.kinds.simulation import importer
from profiles.kinds.simulation.spec import SimulationInput
from profiles.kinds.simulation.translation import translate
from profiles.kinds.train import checking, planning, preflight
from profiles.kinds.train.spec import TrainSpec


def as_training(spec: SimulationInput) -> TrainSpec:
    """With the input's own `[launch]` and `[env]`, but for the number of GPUs."""
    made = TrainSpec.model_validate(nested(translate(spec).values))
    own = spec.launch.model_fields_set - {"nodes", "procs_per_node"}
    launch = made.launch.model_copy(update={name: getattr(spec.launch, name) for name in own})
    return made.model_copy(update={"launch": launch, "env": made.env | spec.env})


def _plan(spec: SimulationInput) -> JobPlan:
    return planning.plan(as_training(spec))


def _check(spec: SimulationInput) -> list[Finding]:
    """The flags are not the user's to mend, so no finding points at one."""
    return [
        Finding("warning", found.rule, f"Megatron would refuse this: {found.message}")
        for found in checking.verdict(as_training(spec)).findings
        if found.severity == "error"
    ]


def _describe(spec: SimulationInput) -> LaunchSummary:
    training = as_training(spec)
    return LaunchSummary(
        spec.gpu.num_gpus, training.script, training.words, translate(spec).notes[0]
    )


HOOKS = KindHooks(
    SimulationInput,
    _plan,
    _check,
    lambda spec: preflight.preflight(as_training(spec)),
    "megatron",
    _describe,
    importer=importer.read,
)
