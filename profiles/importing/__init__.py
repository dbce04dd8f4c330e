"""Turns the files that people already have into profiles."""

from collections.abc import Mapping
from pathlib import Path

from profiles.importing.found import Import, Imported, Unresolved
from profiles.importing.writing import write

__all__ = ["Import", "Imported", "Unresolved", "read", "write"]


def read(path: Path, variables: Mapping[str, str] = {}) -> Import:
    """Raises UserError for unusable input, which includes a script with no launch."""
    from profiles.importing import scripts  # the shell reader, which a profile does without

    return scripts.read(path, variables)
