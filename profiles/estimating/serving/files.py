"""Tells vLLM's profiles and scripts from the rest, without loading the estimate."""

import os
from contextlib import suppress

from engines.errors import UserError
from engines.models import hub
from profiles.core.profile import kind_of
from profiles.core.registry import VLLM
from profiles.document import sources, store

_OF_TRAINING = (".json", ".log", ".out", ".err")
_OF_FILES = (".json", ".toml", ".sh", ".sbatch")


def is_a_model(reference: str) -> bool:
    """A model's folder, its config.json or its name on Hugging Face."""
    path = os.path.expanduser(reference)  # noqa: PTH111
    if os.path.lexists(path):
        return os.path.split(path)[1] == "config.json" or os.path.lexists(f"{path}/config.json")
    is_a_path = os.path.lexists(path.partition("/")[0]) or path.endswith(_OF_FILES)
    return "/" in path and hub.is_a_name(path) and not is_a_path


def is_vllms(reference: str) -> bool:
    with suppress(UserError):
        if sources.is_profile(path := store.find(reference)):
            return kind_of(path) is VLLM
        from profiles.actions import importing  # its parser is of no use to a profile

        return path.suffix.lower() not in _OF_TRAINING and importing.likely_kind(path) == VLLM.name
    return False
