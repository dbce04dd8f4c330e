"""Holds a profile against its kind's model, and says in plain words where it does not fit."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from engines.findings import Finding
from engines.validation import cause_of, guess, key_of
from profiles.core.profile import InvalidProfile, Profile
from profiles.core.registry import KINDS
from profiles.core.schema import Spec
from profiles.document.values import dotted, nested

_MAX_FINDINGS = 20  # finding each one's line parses the file again


def validate(profile: Profile) -> Spec:
    spec, values = profile.kind.hooks.spec, nested(profile.values)
    if "simulator" not in spec.model_fields:  # a cluster's profile may have it for its training
        values.pop("simulator", None)
    try:
        return spec.model_validate(values)
    except ValidationError as error:
        errors = error.errors()[:_MAX_FINDINGS]
        raise InvalidProfile([_finding(profile, each) for each in errors]) from None


def _finding(profile: Profile, error: ErrorDetails) -> Finding:
    key, cause, kind = key_of(error), cause_of(error), profile.kind
    if error["type"] == "extra_forbidden":
        known = [*map(dotted, kind.declared), *kind.hooks.spec.model_fields]
        known += [dotted((table, *key[1:2], name)) for table, name in kind.repeated]
        other = next((each for each in KINDS.values() if key in each.declared), None)
        hint = f'; it needs kind = "{other.name}"' if other else guess(key, known)
        cause = f"is not a key of a {kind.name} profile{hint}"
    message = f"{profile.where(key)}: {dotted(key)} {cause}"
    return Finding("error", "profile", message, (dotted(key),))
