"""A Hugging Face config.json as a profile to start from."""

import json
import math
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.jobs.words import Word
from engines.megatron import huggingface
from engines.megatron.huggingface import Flags
from engines.shell import files
from profiles.document.document import FORMAT
from profiles.document.values import Number, Values
from profiles.importing.found import Import, Imported
from profiles.importing.writing import names_for

_RANKS, _SEQUENCE, _SCRIPT = 8, 4096, "pretrain_gpt.py"
_ENV = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
_STARTING_POINT = (
    "a config has no layout, batch or data: the profile starts on one node of 8 GPUs, "
    "with generated tokens, whether or not the model fits there"
)


def read(path: Path) -> Import:
    try:
        translation = huggingface.translate(_entries(path))
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    values: Values = {
        ("format",): Number(FORMAT),
        ("kind",): "train",
        ("script",): _SCRIPT,
        ("launch", "procs_per_node"): Number(_RANKS),
        **{("env", name): value for name, value in _ENV.items()},
    }
    args: list[Word] = []
    for flag, value in (translation.flags | _training(translation.flags)).items():
        values["megatron", flag] = value if isinstance(value, bool | str) else Number(value)
        args += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    # Every such file is config.json, so its folder has the model's name.
    named = path.absolute().parent.name + ".json" if path.stem.lower() == "config" else path.name
    (name,) = names_for(Path(named), 1)
    launch = Imported(name, str(path), values, _SCRIPT, tuple(args), _ENV, _RANKS, [])
    return Import(
        [launch], [f"{path}: {note}" for note in (*translation.left_out, _STARTING_POINT)]
    )


def _entries(path: Path) -> dict[str, Any]:
    try:
        entries = json.loads(files.read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UserError(f"{path}: the JSON is nested too deeply") from None
    if not isinstance(entries, dict):
        raise UserError(f"{path}: not a Hugging Face config, which is a JSON object")
    return entries


def _training(model: Flags) -> Flags:
    flags: Flags = {"seq-length": min(int(model["max-position-embeddings"]), _SEQUENCE)}
    if experts := model.get("num-experts"):
        flags["expert-model-parallel-size"] = math.gcd(int(experts), _RANKS)
        # Stated, since Megatron's defaults for these two differ between versions.
        flags |= {"moe-token-dispatcher-type": "alltoall", "moe-grouped-gemm": True}
    return flags | {
        "use-distributed-optimizer": True,
        "micro-batch-size": 1,
        "global-batch-size": 64,
        "train-iters": 100,
        "lr": 1e-4,
        "bf16": True,
        "mock-data": True,
        "tokenizer-type": "NullTokenizer",
        "eval-interval": 50,
        "eval-iters": 4,
        "log-interval": 1,
    }
