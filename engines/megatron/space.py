"""Whether the disk at --save can hold the checkpoints. Megatron deletes none by default."""

import shutil
from contextlib import suppress
from pathlib import Path

from engines.files import why_missing
from engines.findings import Finding, Fix
from engines.megatron import checkpoints, parameters
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided

_GIB = 2**30
_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1}
_ASSUMED_VOCABULARY = {key_of("vocab-size"): "32000"}  # on the small side


def check(run: MegatronConfig, cwd: Path) -> list[Finding]:
    name = next(iter(run.given.get("save", [])), None)
    if isinstance(name, str) and "://" not in name and not run.unmodelled:
        with suppress(Undecided, OSError, ValueError):
            return _of_folder(run, cwd / name)
    return []


def _of_folder(run: MegatronConfig, folder: Path) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if not why_missing(path))
    if len(nearest.parts) <= 2 < len(folder.parts) - 1 and not nearest.is_mount():
        return []  # nothing shows that this machine has the job's disk
    if nearest == Path(nearest.anchor):
        return []
    steps = run.train_iters or (run.train_samples or 0) // run.global_batch
    left, free = steps - (checkpoints.latest(folder) or 0), shutil.disk_usage(nearest).free
    interval = run.save_interval or left
    retained = "".join(map(str, run.given.get("save-retain-interval", [])))
    if left <= 0 or interval <= 0:
        return []
    count = -(-left // interval)
    if retained.isdecimal() and int(retained):
        count = min(count, left // int(retained) + 2)
    each = checkpoint_bytes(run)
    if count * each <= free:
        return []
    fix: Fix = {}
    if (fitting := free // each) and not retained:
        fix = {key_of("save-interval"): str(-(-left // fitting))}
    message = (
        f"--save: {count:,} checkpoint{'s' * (count > 1)} of about {each / _GIB:,.1f} GiB will not "
        f"fit in the {free / _GIB:,.1f} GiB that are free at {nearest}"
    )
    return [
        Finding("warning", "save-space", message, (key_of("save"), key_of("save-interval")), fix)
    ]


def checkpoint_bytes(run: MegatronConfig) -> int:
    is_half = run.bf16 or run.fp16
    each = 2 if is_half else 4
    if not run.no_save_optim:
        each += _BYTES.get(run.main_params_dtype, 4) * is_half + _BYTES.get(run.exp_avg_dtype, 4)
        each += _BYTES.get(run.exp_avg_sq_dtype, 4) * (run.optimizer == "adam")
    is_sized = {"vocab-size", "padded-vocab-size"} & run.given.keys()
    return each * parameters.total(run if is_sized else run.changed(_ASSUMED_VOCABULARY))
