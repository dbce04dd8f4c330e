"""Granite with its experts on disk, beside mlx-lm's own resident and lazy loading."""

import json
import math
import os
import shutil
import subprocess
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.quantize import GRANITE
from benchmarks.result import Result
from engines import weights
from engines.prefetch.cache import RowCache

_ROOT = Path(__file__).parents[1]
_MOETUI = Path(sys.executable).with_name("moetui")
_PROMPT = "The sky is blue because"
_NO_TARGET = math.inf
_GENERATE = """
import json, resource, sys
from pathlib import Path
import mlx.core as mx, mlx_lm
from engines.prefetch import load
from engines.prefetch.workload import loading

folder, way, prompt, tokens = sys.argv[1:]
if way == "all cached":
    model, tokenizer = load(folder, memory_gib=1000)
    mlx_lm.generate(model, tokenizer, prompt, max_tokens=int(tokens))
else:
    loaded = loading.lazily(Path(folder))
    model, tokenizer = loaded.model, loading.tokenizer(loaded)
    if way == "resident":
        loading.read(model, as_float32=loaded.needs_float32)
    elif loaded.needs_float32:
        model.set_dtype(mx.float32)
steps = [*mlx_lm.stream_generate(model, tokenizer, prompt, max_tokens=int(tokens))]
text = "".join(step.text for step in steps)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(json.dumps({"text": text, "step_s": 1 / steps[-1].generation_tps, "peak_gib": peak}))
"""

Routes = dict[int, list[list[int]]]  # by layer, each token's experts


def streaming_granite() -> Iterator[Result]:
    """As it is published, in bfloat16, with a sixth of its experts in memory."""
    with _without_chat_template(weights.obtain(GRANITE)) as folder:
        yield from _against_mlx_lm("Granite", folder, tokens=24)


def streaming_granite_4bit() -> Iterator[Result]:
    from mlx_lm import convert

    converted = Path(os.environ["MOETUI_HOME"], "granite-4bit")
    convert(str(weights.obtain(GRANITE)), str(converted), quantize=True)
    with _without_chat_template(converted) as folder:
        yield from _against_mlx_lm("4 bits", folder, tokens=8)
    shutil.rmtree(converted)


def streaming_costs() -> Iterator[Result]:
    """Against the same code with nothing to read, with a second copy, and with other widths."""
    blobs, tokens = Path(os.environ["MOETUI_HOME"], "granite-blobs"), 16
    with _without_chat_template(weights.obtain(GRANITE)) as folder:
        _, own = _streamed(folder, tokens)
        cached = _generated(folder, "all cached", tokens)
        _, copied = _streamed(folder, tokens, f"prefetch.blobs={blobs}")
        widths = _streamed(folder, tokens, "prefetch.width=8,12,16", f"sweep.results={blobs}/sweep")
    shutil.rmtree(blobs)
    for demand, ahead in zip(widths[::2], widths[1::2], strict=True):
        for name in ("stall", "step"):
            label, key = f"width {ahead['width']}, {name} / on demand", f"{name}_s"
            yield Result(label, ahead[key], "s", _NO_TARGET, demand[key])
    yield Result("token / all experts cached", own["step_s"], "s", _NO_TARGET, cached["step_s"])
    yield Result("token, own files / blobs", own["step_s"], "s", _NO_TARGET, copied["step_s"])
    own_rate, copied_rate = (row["bytes_per_s"] / 1e9 for row in (own, copied))
    yield Result("reading, own files / blobs", own_rate, "GB/s", _NO_TARGET, copied_rate)


@contextmanager
def _without_chat_template(model: Path) -> Iterator[Path]:
    """It would add 60 tokens to the prompt, which take mlx-lm a minute on a CPU."""
    with TemporaryDirectory() as name:
        settings = weights.read_object(model / "tokenizer_config.json") | {"chat_template": None}
        Path(name, "tokenizer_config.json").write_text(json.dumps(settings))
        for path in model.iterdir():
            if path.name not in ("tokenizer_config.json", "chat_template.jinja"):
                Path(name, path.name).symlink_to(path)
        yield Path(name)


def _against_mlx_lm(name: str, folder: Path, tokens: int) -> Iterator[Result]:
    demand, ahead = _streamed(folder, tokens)
    resident, lazy = (_generated(folder, way, tokens) for way in ("resident", "lazy"))
    assert ahead["text"].strip() == resident["text"].strip(), (ahead["text"], resident["text"])
    assert ahead["page_cache"] != "keep"
    yield Result(f"{name}, stall / on demand", ahead["stall_s"], "s", 0.25, demand["stall_s"])
    for way, other in {"resident": resident, "on demand": demand, "lazy": lazy}.items():
        limit = 1 / 0.85 if other is resident else _NO_TARGET
        yield Result(f"{name}, token / {way}", ahead["step_s"], "s", limit, other["step_s"])
    for way, other in {"resident": resident, "lazy": lazy}.items():
        peak = other["peak_gib"]
        yield Result(f"{name}, memory / {way}", ahead["peak_gib"], "GiB", _NO_TARGET, peak)
    read, needed = (row["bytes_read"] / row["steps"] / 1e9 for row in (ahead, demand))
    yield Result(f"{name}, read / on demand", read, "GB", _NO_TARGET, needed)
    yield Result(f"{name}, the disk's speed", demand["bytes_per_s"] / 1e9, "GB/s", _NO_TARGET)


def _streamed(folder: Path, tokens: int, *more: str) -> list[dict[str, Any]]:
    def moetui(*words: str) -> Any:
        return json.loads(subprocess.check_output([_MOETUI, *words, "--json"]))

    _forget_pages(folder)
    keys = (f"prefetch.model={folder}", f"prefetch.prompt={_PROMPT}", f"prefetch.steps={tokens}")
    job = moetui("run", "prefetch-demo", "--wait", *(f"--set={key}" for key in (*keys, *more)))
    rows: list[dict[str, Any]] = moetui("report", job["id"])["prefetch"]
    return rows


def _generated(folder: Path, way: str, tokens: int) -> dict[str, Any]:
    _forget_pages(folder)
    command = [sys.executable, "-c", _GENERATE, str(folder), way, _PROMPT, str(tokens)]
    found: dict[str, Any] = json.loads(subprocess.check_output(command, cwd=_ROOT))
    return found


def _forget_pages(folder: Path) -> None:
    for path in weights.shards(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def streaming_choices() -> Iterator[Result]:
    """The share of needed experts that a cache or a prediction misses, on Granite reading prose."""
    routes, ranks = _routes()
    for kept in (48, 108, 384):
        ours = _missed(routes, kept)
        for name, queues in (("one LRU", 1), ("LRU by layer", len(routes))):
            theirs = _missed_by_lru(routes, kept, queues)
            yield Result(f"{kept} cached, misses / {name}", ours, "", 1, theirs)
    for width in (4, 8, 10, 12, 16):
        missed = sum(rank >= width for rank in ranks) / len(ranks)
        yield Result(f"unpredicted at width {width}", missed, "", _NO_TARGET)


def _routes() -> tuple[Routes, list[int]]:
    """With the place that each needed expert had in its prediction."""
    import mlx.core as mx

    from engines.prefetch import load

    model, tokenizer = load(GRANITE, page_cache="keep")
    streamer = model.layers[0].block_sparse_moe.switch_mlp.streamer
    run, routes, places, ranks = streamer.run, Routes(), dict[int, Any](), list[int]()

    def noting(layer: int, tokens: list[list[int]], hidden: Any, compute: Any) -> Any:
        routes[layer] = tokens
        if layer in places:
            ranks.extend(places[layer][n][e] for n, chosen in enumerate(tokens) for e in chosen)
        if scorer := streamer.scorers.get(layer + 1):
            places[layer + 1] = mx.argsort(mx.argsort(-scorer(hidden))).tolist()
        return run(layer, tokens, hidden, compute)

    streamer.run = noting
    model(mx.array([tokenizer.encode((_ROOT / "tests/data/prose.txt").read_text())]))
    return routes, ranks


def _in_order(routes: Routes) -> Iterator[tuple[int, list[int]]]:
    for token in zip(*routes.values(), strict=True):
        yield from zip(routes, token, strict=True)


def _missed(routes: Routes, kept: int) -> float:
    cache, misses, needed = RowCache([*routes], kept, spare_rows=8), 0, 0
    for layer, chosen in _in_order(routes):
        cache.count(layer, [chosen])
        missing = [expert for expert in chosen if expert not in cache.resident(layer)]
        cache.settle(layer, dict(zip(missing, cache.borrow(len(missing)), strict=True)))
        misses, needed = misses + len(missing), needed + len(chosen)
    return misses / needed


def _missed_by_lru(routes: Routes, kept: int, count: int) -> float:
    queues, misses, needed = [OrderedDict[tuple[int, int], None]() for _ in range(count)], 0, 0
    for layer, chosen in _in_order(routes):
        queue, share = queues[layer % count], kept // count + (layer % count < kept % count)
        misses, needed = misses + sum((layer, e) not in queue for e in chosen), needed + len(chosen)
        for expert in chosen:
            queue[layer, expert] = None
            queue.move_to_end((layer, expert))
        while len(queue) > share:
            queue.popitem(last=False)
    return misses / needed
