"""Turns the files that people already have into profiles."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.jobs import sweep
from engines.shell import files
from engines.vllm import model_list
from profiles.core.registry import KINDS, SCRIPT, SIMULATION
from profiles.document import sources
from profiles.importing import exported
from profiles.importing.results import Import

_VLLM = r"\bvllm[ .]|vllm-openai|benchmark_throughput"
_TRAINING = (
    r"torchrun|pretrain_|megatron (?:sft|pt|rlhf)|ray job submit|--(?:num-layers|train-iters)"
)


def likely_kind(path: Path) -> str:
    """At a glance, to choose the pane in which it is imported."""
    with suppress(UserError):
        text = files.read_text(path)
        names_vllm = re.search(_VLLM, text) and not re.search(_TRAINING, text)
        return "vllm" if names_vllm or model_list.is_one(text, path.suffix) else "train"
    return "train"


def is_an_export(path: Path) -> bool:
    text = files.with_unix_line_ends(files.read_text(path))
    return bool(exported.recognise(text) or sweep.is_in(text))


def read(path: Path, variables: Mapping[str, str] = {}) -> Import:
    """Raises UserError for unusable input, which includes a script with no launch."""
    if sources.is_script(path) and is_an_export(path):  # without loading every other kind
        from profiles.kinds.script import importer as of_scripts

        return of_scripts.read(path, variables)
    # A simulator input may look like a model's config, and any text may be a script.
    others = (kind for kind in KINDS.values() if kind not in (SIMULATION, SCRIPT))
    importers = filter(None, (kind.hooks.importer for kind in (SIMULATION, *others, SCRIPT)))
    return next(filter(None, (importer(path, variables) for importer in importers)))
