"""Turns the files that people already have into profiles."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from profiles.importing.found import Import, Imported, Unresolved
from profiles.importing.writing import write

__all__ = [
    "Import",
    "Imported",
    "Unresolved",
    "is_a_model_list",
    "is_an_export",
    "likely_kind",
    "read",
    "write",
]
_VLLM = r"\bvllm[ .]|benchmark_throughput"
_TRAINING = (
    r"torchrun|pretrain_|megatron (?:sft|pt|rlhf)|ray job submit|--(?:num-layers|train-iters)"
)


def is_a_model_list(path: Path) -> bool:
    from engines.shell import files
    from engines.vllm import model_list

    with suppress(UserError):  # whoever reads it says why it cannot be read
        return model_list.is_one(files.read_text(path), path.suffix)
    return False


def likely_kind(path: Path) -> str:
    """At a glance, to choose the pane in which it is imported."""
    from engines.shell import files

    with suppress(UserError):
        text = files.read_text(path)
        names_vllm = re.search(_VLLM, text) and not re.search(_TRAINING, text)
        return "vllm" if names_vllm or is_a_model_list(path) else "train"
    return "train"


def is_an_export(path: Path) -> bool:
    from engines.jobs import sweep
    from engines.shell import files
    from profiles.importing import exported

    text = files.with_unix_line_ends(files.read_text(path))
    return bool(exported.recognise(text) or sweep.is_in(text))


def read(path: Path, variables: Mapping[str, str] = {}) -> Import:
    """Raises UserError for unusable input, which includes a script with no launch."""
    # A profile does without these.
    from profiles.importing import log_dump, model_config, scripts, simulator_input

    if path.suffix.lower() in (".json", ".toml") and (found := simulator_input.read(path)):
        return found
    if path.suffix.lower() == ".json":
        return model_config.read(path)
    if path.suffix.lower() in (".log", ".out", ".err") or log_dump.is_log(path):
        return log_dump.read(path)
    if is_a_model_list(path):
        from profiles.importing import vllm_lists

        return vllm_lists.read(path)
    return scripts.read(path, variables)
