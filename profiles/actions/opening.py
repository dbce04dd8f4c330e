"""Decides whether a file is judged as it is, or has to be imported first."""

from collections.abc import Mapping
from pathlib import Path

from profiles.core.profile import Profile, load
from profiles.document import sources, store


def as_it_is(reference: str, variables: Mapping[str, str]) -> Profile | None:
    """A profile, or a training script as a profile with no edits. None for any other file."""
    path = store.find(reference)
    if not (sources.is_profile(path) or is_a_training_script(path)):
        return None
    profile = load(reference)
    return profile.with_variables(variables) if profile.is_a_scripts else profile


def is_a_training_script(path: Path) -> bool:
    """Not one for vLLM, which has a pane of its own, nor an export of a profile."""
    if not sources.is_script(path):
        return False
    from profiles.actions import importing  # its parser is of no use to a profile

    return importing.likely_kind(path) == "train" and not importing.is_an_export(path)
