"""All that showing a profile needs from files, worked out off the event loop."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from engines.errors import UserError
from engines.findings import Finding
from profiles.actions.draft import Draft
from profiles.core.profile import Profile
from profiles.document import store

if TYPE_CHECKING:
    from engines.megatron.config import MegatronConfig
    from profiles.actions.verdicts import Report
    from profiles.estimating.cases import Case, Forecast
    from profiles.importing.results import Unresolved

is_bundled = lru_cache(maxsize=256)(store.is_bundled)  # it follows links, a call for each folder


@dataclass
class Checked:
    profile: Profile
    findings: list[Finding]
    run: "MegatronConfig | None"
    summary: str = ""
    script: str = ""  # or the edits to the user's own
    lacking: list["Unresolved"] = field(default_factory=list)  # arguments of that
    case: "Case | None" = None
    forecast: "Forecast | str" = ""  # or why there is none


def refreshed(path: Path, copy: Draft | None) -> Draft:
    """Raises UserError."""
    if copy:
        copy.refresh()
    is_bundled(path)
    return copy or Draft(path)


def check(draft: Draft) -> Checked:
    from profiles.actions import checks  # pydantic, which the first frame does without
    from profiles.estimating import cases

    profile = draft.profile
    _ = profile.masker(), profile.shown.masker()  # each is kept
    checked = Checked(profile, draft.findings, checks.config_of(profile))
    with suppress(UserError):  # the findings say why
        checked.lacking = checks.lacking_arguments(profile)
        checked.summary = "" if checked.run else profile.kind.hooks.summary(profile.spec())
        checked.script = "" if profile.is_a_scripts else profile.script()
    try:
        checked.case = cases.of(profile)
        checked.forecast = checked.case.forecast()
    except UserError as error:
        checked.forecast = str(error)
    return checked


def with_diff(checked: Checked) -> Checked:
    """The verdict does not wait for the patches, which take several readings of the script."""
    from engines.shell.editing.applying import EditError
    from profiles.kinds.script import checking, writing

    try:
        diff = writing.diff(checked.profile.spec())
    except EditError as refusal:
        findings, finding = checked.findings, checking.of_refusal(refusal)
        findings = findings if finding in findings else [finding, *findings]
        return replace(checked, findings=findings, script=f"✗ {refusal}")
    except UserError:
        return checked  # the findings say why there are none
    return replace(checked, script=diff or "None: the script runs as it is.")


def asked(profile: Profile) -> list["Report"]:
    """Raises UserError."""
    from profiles.actions import checks, verdicts

    if checks.training_of(profile) is None:
        raise UserError("this is not a Megatron launch, so Megatron cannot check it")
    return verdicts.of_profile(profile, profile.name, ask=True)
