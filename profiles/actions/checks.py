"""What can be said of a profile on every edit."""

from contextlib import suppress
from typing import TYPE_CHECKING

from engines.errors import UserError
from engines.findings import Finding, errors_first
from engines.jobs import script
from engines.megatron.config import MegatronConfig
from profiles.actions import memory
from profiles.core.profile import InvalidProfile, Profile
from profiles.kinds.train import checking
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from profiles.importing.results import Unresolved


def check(profile: Profile) -> list[Finding]:
    """All that can be said without looking at this machine. Never raises."""
    try:
        hooks, spec = profile.kind.hooks, profile.spec()
        if not hooks.export:
            script.render(hooks.plan(spec))
        return errors_first(with_memory(profile, hooks.check(spec)))
    except InvalidProfile as error:
        return error.findings
    except UserError as error:
        return [Finding("error", "profile", str(error))]


def with_memory(profile: Profile, findings: list[Finding]) -> list[Finding]:
    """Only the simulator can tell, and it is above the kinds."""
    is_refused = any(finding.severity == "error" for finding in findings)
    spec = None if is_refused else training_of(profile)
    return [*findings, *memory.findings(spec)] if spec else findings


def training_of(profile: Profile) -> TrainSpec | None:
    """Its first launch of training, if it has one. Raises UserError."""
    return profile.kind.hooks.training(profile.spec())


def lacking_arguments(profile: Profile) -> list["Unresolved"]:
    """Those that its script needs, and that have not been given."""
    if not profile.is_a_scripts:
        return []
    from profiles.kinds.script.launches import ScriptTrainSpec

    training = training_of(profile)
    return training.found.lacking if isinstance(training, ScriptTrainSpec) else []


def config_of(profile: Profile) -> MegatronConfig | None:
    """The Megatron launch that the profile stands for, if it is one."""
    with suppress(UserError):
        if (spec := training_of(profile)) and spec.words:
            return checking.config_of(spec)
    return None
