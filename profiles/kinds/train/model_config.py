"""A Hugging Face config.json as a profile to start from."""

import math
from pathlib import Path

from engines.jobs.words import Word
from engines.megatron import huggingface
from engines.megatron.huggingface import Flags
from engines.models import reading
from profiles.document.document import FORMAT
from profiles.document.values import Number, Values
from profiles.importing.results import Import, Imported
from profiles.importing.writing import names_for

_RANKS, _SEQUENCE = 8, 4096
_ENV = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
_STARTING_POINT = (
    "a config has no layout, batch or data: the profile starts on one node of 8 GPUs, "
    "with generated tokens, whether or not the model fits there"
)


def read(path: Path) -> Import:
    translation = huggingface.translate(reading.load(path))
    values: Values = {
        ("format",): Number(FORMAT),
        ("kind",): "train",
        ("script",): translation.script,
        ("launch", "procs_per_node"): Number(_RANKS),
        **{("env", name): value for name, value in _ENV.items()},
    }
    args: list[Word] = []
    for flag, value in (translation.flags | _training(translation.flags)).items():
        values["megatron", flag] = value if isinstance(value, bool | str) else Number(value)
        args += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    (name,) = names_for(Path(_name_of(path)), 1)
    launch = Imported(name, str(path), values, translation.script, tuple(args), _ENV, _RANKS, [])
    return Import([launch], [f"{path}: {note}" for note in (*translation.notes, _STARTING_POINT)])


def _name_of(path: Path) -> str:
    """Every such file is config.json, so a folder has the model's name."""
    folder = path.absolute().parent
    if folder.parent.name == "snapshots":  # of Hugging Face's cache
        return folder.parent.parent.name.rpartition("--")[2] + ".json"
    return folder.name + ".json" if path.stem.lower() == "config" else path.name


def _training(model: Flags) -> Flags:
    flags: Flags = {"seq-length": min(int(model["max-position-embeddings"]), _SEQUENCE)}
    if experts := model.get("num-experts"):
        flags["expert-model-parallel-size"] = math.gcd(int(experts), _RANKS)
        # Stated, since Megatron's defaults for these two differ between versions.
        flags |= {"moe-token-dispatcher-type": "alltoall", "moe-grouped-gemm": True}
    return flags | {
        "use-distributed-optimizer": True,
        "micro-batch-size": 1,
        "train-iters": 100,
        "lr": 1e-4,
        "bf16": True,
        "mock-data": True,
        "tokenizer-type": "NullTokenizer",
        "eval-interval": 50,
        "eval-iters": 4,
        "log-interval": 1,
    }
