"""`moetui doctor`."""

import platform
import shutil
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from engines import home, interpreters
from engines.errors import UserError
from engines.interpreters import how_to_add
from engines.jobs import gpus
from engines.jobs.slurm import client
from engines.prefetch import requirements
from profiles.kinds.vllm import preflight as vllm
from tui_app import wording
from tui_app.cli import clashes, output

Row = tuple[str, str, str]
_OK, _ABSENT, _PROBLEM = "ok", "absent", "PROBLEM"


def doctor(args: Namespace) -> int:
    """Only what stops every job is a problem; an absent extra is not."""
    wanted = ("torch", "megatron-core", "vllm", "safetensors")
    packages = interpreters.probe(sys.executable, *wanted).packages
    own_vllm, safetensors = packages.pop("vllm"), packages.pop("safetensors")
    found_gpus = gpus.names()
    rows = [
        (_OK, "python", f"{platform.python_version()} at {sys.executable}"),
        *([(_PROBLEM, "install", clash)] if (clash := clashes.find()) else []),
        _folder("profiles", home.profiles_folder()),
        _folder("jobs", home.jobs_folder()),
        _program("bash", _PROBLEM, "every job is a bash script: install bash"),
        _program("git", _ABSENT, "jobs will not record a commit"),
        _slurm(),
        *(
            (_OK, name, version)
            if version
            else (_ABSENT, name, f"for tiny-moe: {how_to_add('train')}")
            for name, version in packages.items()
        ),
        (_OK, "safetensors", safetensors)
        if safetensors
        else (_ABSENT, "safetensors", f"for dts-quantize: {how_to_add('dts')}"),
        _vllm(own_vllm),
        (_ABSENT, "prefetch", f"traces open without it; {lacking}")
        if (lacking := requirements.lacking_here())
        else (_OK, "prefetch", "MLX and the extension"),
        (_OK, "GPUs", f"{len(found_gpus)} x {found_gpus[0]}")
        if found_gpus
        else (_ABSENT, "GPUs", "no NVIDIA driver or GPU; the built-in trainer will use the CPU"),
    ]
    output.table(rows)
    return output.FAILED if any(row[0] == _PROBLEM for row in rows) else output.FINE


def _folder(name: str, path: Path) -> Row:
    try:
        nearest = next(folder for folder in (path, *path.parents) if folder.exists())
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        return (
            _PROBLEM,
            name,
            f"cannot write {path}: {error.strerror}; MOETUI_HOME chooses another place",
        )
    return _OK, name, f"{path}, {wording.size(shutil.disk_usage(nearest).free)} free"


def _slurm() -> Row:
    if not client.is_present():
        return _ABSENT, "Slurm", "no sbatch, or no slurm.conf: jobs can run only on this machine"
    try:
        return _OK, "Slurm", f"partitions: {', '.join(p.name for p in client.partitions())}"
    except UserError as error:
        return _ABSENT, "Slurm", f"its controller does not answer: {error}"


def _vllm(own_version: str | None) -> Row:
    """The command on PATH is what a profile runs, and asking it its version takes many seconds."""
    if found := shutil.which("vllm") or own_version:
        return _OK, "vLLM", found
    return _ABSENT, "vLLM", f"results open without it; to sweep or serve, {vllm.install_hint()}"


def _program(name: str, status_without: str, consequence: str) -> Row:
    path = shutil.which(name)
    return (_OK, name, path) if path else (status_without, name, consequence)
