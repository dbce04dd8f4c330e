"""Quantising Granite, beside llm-compressor's data-free path."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.result import Result
from engines import weights
from engines.dts.quantizing import layout, source

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_ROOT = Path(__file__).parents[1]
_RIG = os.environ.get("LLMCOMPRESSOR_PYTHON", str(_ROOT / ".rigs/llmcompressor/python"))
_THEIRS = """
import sys
from llmcompressor import model_free_ptq
others = ["re:(?!.*experts)"]
model_free_ptq(*sys.argv[1:3], scheme=sys.argv[3], ignore=others, max_workers=2, device="cpu")
"""
_PERPLEXITY = "import sys, tests.published as p; print(p.perplexity(sys.argv[1]))"
_SHARDS = 4  # so that its two workers have a file each


def quantize_granite() -> Iterator[Result]:
    """Whole processes, imports included. Both quantise only the experts, in groups of 128."""
    home = Path(os.environ["MOETUI_HOME"])
    model, ours, theirs = _by_expert(home / "granite"), home / "ours", home / "theirs"
    for bits in (8, 4):
        our_s, our_gib = _measured(_ours(model, ours, bits, ranks=2))
        their_s, their_gib = _measured(
            [_RIG, "-c", _THEIRS, str(model), str(theirs), f"W{bits}A16"]
        )
        our_error, their_error = (_error(model, result, bits) for result in (ours, theirs))
        yield Result(f"int{bits}, time / llm-compressor", our_s, "s", 1 / 1.5, their_s)
        yield Result(f"int{bits}, memory / llm-compressor", our_gib, "GiB", 0.5, their_gib)
        yield Result(f"int{bits}, error / llm-compressor", our_error, "%", 1, their_error)
        for result in (ours, theirs):
            shutil.rmtree(result)
    shutil.rmtree(model)


def quantize_ranks() -> Iterator[Result]:
    """Seconds inside run() for a model: two ranks on one, against two processes on one each."""
    model, home = weights.obtain(GRANITE), Path(os.environ["MOETUI_HOME"])

    def seconds(copies: int, ranks: int) -> float:
        commands = [_ours(model, home / f"copy{n}", 8, ranks) for n in range(copies)]
        running = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
        logs = "".join(process.communicate()[0] for process in running)
        for number in range(copies):
            shutil.rmtree(home / f"copy{number}")
        walls = [float(wall) for wall in re.findall(r"t_run_wall_s=(\S+)", logs)]
        return 1 / sum(1 / wall for wall in walls)

    rounds = [(seconds(1, 2), seconds(2, 1)) for _ in range(3)]
    shared, apart = map(median, zip(*rounds, strict=True))
    yield Result("2 ranks / 2 independent processes", shared, "s", 1 / 0.9, apart)


def quantize_perplexity() -> Iterator[Result]:
    """As Transformers measures it in float32, on the tests' prose."""
    model, output = weights.obtain(GRANITE), Path(os.environ["MOETUI_HOME"], "quantized")

    def perplexity(folder: Path) -> float:
        command = [sys.executable, "-c", _PERPLEXITY, str(folder)]
        return float(subprocess.check_output(command, cwd=_ROOT, stderr=subprocess.DEVNULL))

    yield Result("perplexity as published", before := perplexity(model), "", math.inf)
    for bits, limit in ((8, 0.5), (4, math.inf)):
        _measured(_ours(model, output, bits, ranks=2))
        rise = 100 * (perplexity(output) / before - 1)
        yield Result(f"int{bits}, rise in perplexity", rise, "%", limit)
        shutil.rmtree(output)


def _ours(model: Path, output: Path, bits: int, ranks: int) -> list[str]:
    words = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    words += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    words += [str(_ROOT / "engines/worker.py"), "engines.dts.workloads.main", f"--bits={bits}"]
    return [*words, "--policy=queue", "--device=cpu", f"--checkpoint={model}", f"--output={output}"]


def _measured(command: list[str]) -> tuple[float, float]:
    """Seconds, and the most that it and its children held together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 2**30


def _by_expert(folder: Path) -> Path:
    """Granite as an unquantised Mixtral, since llm-compressor passes over Granite's stacks."""
    from safetensors.torch import save_file

    from engines.dts.workloads import quantize

    config, pieces = layout.of(source.checkpoint(weights.obtain(GRANITE)))
    folder.mkdir()
    (folder / weights.CONFIG).write_text(json.dumps(config))
    files: dict[str, str] = {}
    for number in range(_SHARDS):
        tensors = {piece.name: quantize.load(piece) for piece in pieces[number::_SHARDS]}
        save_file(tensors, folder / (name := f"model-{number}.safetensors"), {"format": "pt"})
        files |= dict.fromkeys(tensors, name)
    (folder / weights.INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


def _error(model: Path, result: Path, bits: int) -> float:
    """Of every tenth matrix."""
    import torch

    from engines.dts.workloads import quantize

    stored = weights.tensors(weights.shards(model)) | weights.tensors(weights.shards(result))
    noise = signal = 0.0
    for name in sorted(name for name in stored if re.search(r"experts.*weight$", name))[::10]:
        pieces = (layout.Piece(name, stored[name + end]) for end in ("", "_packed", "_scale"))
        weight, packed, scales = map(quantize.load, pieces)
        fields = packed[..., None] >> torch.arange(0, 32, bits) & (1 << bits) - 1
        values = fields.flatten(1) - (1 << bits - 1)
        rounded = values * scales.float().repeat_interleave(128, dim=1)
        noise += float((rounded - weight).square().sum())
        signal += float(weight.float().square().sum())
    return 100 * math.sqrt(noise / signal)
