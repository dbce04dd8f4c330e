"""Turns the files that people already have into profiles."""

from collections.abc import Mapping
from pathlib import Path

from profiles.importing.found import Import, Imported, Unresolved
from profiles.importing.writing import write

__all__ = ["Import", "Imported", "Unresolved", "read", "write"]


def read(path: Path, variables: Mapping[str, str] = {}) -> Import:
    """Raises UserError for unusable input, which includes a script with no launch."""
    from profiles.importing import log_dump, model_config, scripts  # a profile does without these

    if path.suffix.lower() == ".json":
        return model_config.read(path)
    if path.suffix.lower() in (".log", ".out", ".err") or log_dump.is_log(path):
        return log_dump.read(path)
    return scripts.read(path, variables)
