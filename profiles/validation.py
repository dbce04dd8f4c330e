"""Holds a profile against its kind's model, and says in plain words where it does not fit."""

import difflib

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from engines.findings import Finding
from profiles.kinds import KINDS
from profiles.profile import InvalidProfile, Profile
from profiles.schema import Spec
from profiles.values import dotted, nested

_MAX_FINDINGS = 20  # finding each one's line parses the file again


def validate(profile: Profile) -> Spec:
    try:
        return profile.kind.runner.spec.model_validate(nested(profile.values))
    except ValidationError as error:
        errors = error.errors()[:_MAX_FINDINGS]
        raise InvalidProfile([_finding(profile, each) for each in errors]) from None


def _finding(profile: Profile, error: ErrorDetails) -> Finding:
    key = tuple(part for part in error["loc"] if isinstance(part, str) and part != "[key]")
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if error["type"] == "extra_forbidden":
        known = [*map(dotted, profile.kind.declared), *profile.kind.runner.spec.model_fields]
        known += [dotted((table, *key[1:2], name)) for table, name in profile.kind.repeated]
        close = difflib.get_close_matches(dotted(key), known, 1)
        cause = f"is not a key of a {profile.kind.name} profile"
        if other := next((kind for kind in KINDS.values() if key in kind.declared), None):
            cause += f'; it needs kind = "{other.name}"'
        elif close:
            cause += f"; did you mean {close[0]}?"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "must be a table"
    elif error["type"] == "missing":
        cause = "is not set"
    elif error["type"] == "list_type":
        cause = 'must be an array of words, such as ["echo", "two words"]'
    elif error["type"] == "int_parsing":
        cause = f"must be a whole number, not {error['input']!r}"
    message = f"{profile.where(key)}: {dotted(key)} {cause}"
    return Finding("error", "profile", message, (dotted(key),))
