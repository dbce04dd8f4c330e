"""Tells vLLM's profiles and scripts from the rest, without loading the estimate."""

from contextlib import suppress

from engines.errors import UserError
from profiles.core.profile import kind_of
from profiles.core.registry import VLLM
from profiles.document import sources, store

_OF_TRAINING = (".json", ".log", ".out", ".err")


def is_vllms(reference: str) -> bool:
    with suppress(UserError):
        if sources.is_profile(path := store.find(reference)):
            return kind_of(path) is VLLM
        from profiles.actions import importing  # its parser is of no use to a profile

        return path.suffix.lower() not in _OF_TRAINING and importing.likely_kind(path) == VLLM.name
    return False
