"""What moetui adds to each point of a sweep, with a `vllm` that only replays a real log."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.dashboard import MOETUI
from benchmarks.result import Result

_LOG = Path(__file__).parents[1] / "tests/data/logs/vllm/throughput.log"
_REPEATS = 3
_VLLM = f"""#!/bin/bash
[[ $1 == --version ]] && exec echo 0.35.0
cat {shlex.quote(str(_LOG))}
while (($#)); do [[ $1 == --num-prompts ]] && count=$2; last=$1; shift; done
echo "{{\\"num_requests\\": $count, \\"total_num_tokens\\": $((count * 256))}}" > "$last"
"""


def vllm_point() -> Iterator[Result]:
    """From typing `moetui run --wait` to its return, less the same calls in a bare loop."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "vllm").write_text(_VLLM)
        (folder / "vllm").chmod(0o755)
        env = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}

        def seconds(*command: str | Path) -> float:
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
            return time.perf_counter() - started

        for count in (1, 100):
            sizes = f"batches = {[*range(1, count + 1)]}\nprompts = [128]\ncompletions = [128]"
            (folder / "sweep.toml").write_text(f'kind = "vllm"\n[model.1]\npath = "a/b"\n{sizes}\n')
            loop = f"for n in $(seq {count}); do vllm --num-prompts $n out.json | tee out.log; done"
            added = [
                seconds(MOETUI, "run", "sweep.toml", "--wait") - seconds("bash", "-c", loop)
                for _ in range(_REPEATS + 1)
            ][1:]  # the first round writes the bytecode
            yield Result(f"added to a point, sweep of {count}", median(added) / count, "s", limit=1)
