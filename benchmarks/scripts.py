"""How soon a script has its verdict in the dashboard, beside a profile of the same launch."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.dashboard import MOETUI
from benchmarks.result import Result
from benchmarks.terminal import Terminal
from profiles.actions import checks
from profiles.core import profile

_LINES = 300
_STARTS = 15
_EDITS = 20
_SIZE = (160, 48)


def _script() -> str:
    """As published ones are: a variable for each value, branches for other sizes, and set-up."""
    training = checks.training_of(profile.load("qwen3-30b-a3b"))
    assert training is not None
    flags = {name: words for name, words in training.megatron.items() if words is not None}
    names = {name: name.upper().replace("-", "_") for name, words in flags.items() if words}
    lines = ["#!/bin/bash", "#SBATCH --nodes=4", "#SBATCH --gpus-per-node=8", "set -euo pipefail"]
    lines += ["export CUDA_DEVICE_MAX_CONNECTIONS=1", 'case "${SIZE:-30B}" in']
    for size in ("8B", "235B", "30B"):
        values = (f"    {names[n]}=${{{names[n]}:-'{flags[n][0]}'}}" for n in names)
        lines += [f"{size})", *values, "    ;;"]
    lines += ["esac", "ARGS=("]
    lines += [f"    --{name}" + (f' "${names[name]}"' if name in names else "") for name in flags]
    lines.append(")")
    for number in range(_LINES):
        step = f'if [ -d "/data/{number}" ]; then\n    export DATA_{number}=$(date +%F)\nfi'
        if len(lines) < _LINES - 1:
            lines += f'# Data set {number}\n{step}\nmkdir -p "out/{number}"'.split("\n")
    launch = (
        'srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 8 pretrain_gpt.py "${ARGS[@]}"'
    )
    return "\n".join([*lines, f"{launch} 2>&1 | tee train.log", ""])


def script_verdict() -> Iterator[Result]:
    def start(path: Path) -> float:
        with Terminal([MOETUI, str(path)], _SIZE) as terminal:
            return 1000 * (terminal.wait_for("no errors") - terminal.started)

    def edit(terminal: Terminal, number: int) -> float:
        terminal.type("\r")
        terminal.settle(0.3)
        size = (4, 8)[number % 2]
        terminal.type(str(size))
        terminal.settle(0.3)
        pressed = time.perf_counter()
        terminal.type("\r")
        waited = terminal.wait_for(f"EP{size}") - pressed
        terminal.settle(1)
        return 1000 * waited

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.sh")
        paths = script, script.with_suffix(".toml")
        script.write_text(_script())
        subprocess.run([MOETUI, "import", script, "-o", folder], check=True, capture_output=True)
        rounds = [[*map(start, paths)] for _ in range(_STARTS + 1)][1:]
        ours, base = map(median, zip(*rounds, strict=True))
        yield Result("a script's first verdict", ours, "ms", limit=1.3, baseline=base)
        one, other = (Terminal([MOETUI, str(path)], _SIZE) for path in paths)
        with one, other:
            for terminal in (one, other):
                terminal.wait_for("no errors")
                terminal.type("/expert-model-parallel-size\r")
                terminal.settle(1)
            rounds = [[edit(one, number), edit(other, number)] for number in range(_EDITS)]
        ours, base = map(median, zip(*rounds, strict=True))
        yield Result("a script's verdict after an edit", ours, "ms", limit=1.5, baseline=base)
