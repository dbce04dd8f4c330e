"""Granite with its experts on disk, beside mlx-lm's own resident and lazy loading."""

import json
import math
import os
import shutil
import subprocess
import sys
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.quantize import GRANITE
from benchmarks.result import Result
from engines import weights
from engines.prefetch.cache import RowCache
from engines.prefetch.settings import Settings

_ROOT = Path(__file__).parents[1]
_MOETUI = Path(sys.executable).with_name("moetui")
_TOKENS = int(os.environ.get("STREAMING_TOKENS", 32))
_NO_TARGET = math.inf
_MLX_LM = """
import json, sys
from pathlib import Path
import mlx.core as mx, mlx_lm
from engines.prefetch.workload import comparison, loading

folder, way, prompt, tokens = sys.argv[1:]
loaded = loading.lazily(Path(folder))
if way == "resident":
    loading.read(loaded.model, as_float32=loaded.needs_float32)
elif loaded.needs_float32:
    loaded.model.set_dtype(mx.float32)
tokenizer = loading.tokenizer(loaded)
prompt = comparison.encoded(tokenizer, prompt)
steps = [*mlx_lm.stream_generate(loaded.model, tokenizer, prompt, max_tokens=int(tokens))]
text, rate = "".join(step.text for step in steps), steps[-1].generation_tps
print(json.dumps({"text": text, "tokens_per_s": rate, "peak_gib": mx.get_peak_memory() / 2**30}))
"""

Routes = dict[int, list[list[int]]]  # by layer, each token's experts


def streaming_granite() -> Iterator[Result]:
    """As it is published, in bfloat16, with a sixth of its experts in memory."""
    return _against_mlx_lm("Granite", weights.obtain(GRANITE))


def streaming_granite_4bit() -> Iterator[Result]:
    from mlx_lm import convert

    folder = Path(os.environ["MOETUI_HOME"], "granite-4bit")
    convert(str(weights.obtain(GRANITE)), str(folder), quantize=True)
    yield from _against_mlx_lm("4 bits", folder)
    shutil.rmtree(folder)


def _against_mlx_lm(name: str, folder: Path) -> Iterator[Result]:
    demand, ahead = _streamed(folder)
    resident, lazy = (_mlx_lm(folder, way) for way in ("resident", "lazy"))
    assert ahead["text"] == resident["text"], (ahead["text"], resident["text"])
    assert ahead["page_cache"] != "keep"
    yield Result(f"{name}, stall / on demand", ahead["stall_s"], "s", 0.25, demand["stall_s"])
    others = {"resident": resident, "on demand": demand, "lazy": lazy}
    for way, other in others.items():
        limit, seconds = 1 / 0.85 if other is resident else _NO_TARGET, 1 / other["tokens_per_s"]
        yield Result(f"{name}, token / {way}", 1 / ahead["tokens_per_s"], "s", limit, seconds)
    for way in ("resident", "lazy"):
        peak = others[way]["peak_gib"]
        yield Result(f"{name}, memory / {way}", ahead["peak_gib"], "GiB", _NO_TARGET, peak)
    yield Result(
        f"{name}, read for a token", ahead["bytes_read"] / ahead["steps"] / 1e9, "GB", _NO_TARGET
    )
    _, copied = _streamed(folder, f"prefetch.blobs={os.environ['MOETUI_HOME']}/blobs")
    own, blobs = (row["bytes_per_s"] / 1e9 for row in (ahead, copied))
    yield Result(f"{name}, own files / blobs", own, "GB/s", _NO_TARGET, blobs)
    shutil.rmtree(f"{os.environ['MOETUI_HOME']}/blobs")


def _streamed(folder: Path, *more: str) -> list[dict[str, Any]]:
    def moetui(*words: str) -> Any:
        return json.loads(subprocess.check_output([_MOETUI, *words, "--json"]))

    sets = [
        f"--set={each}" for each in (f"prefetch.model={folder}", f"prefetch.steps={_TOKENS}", *more)
    ]
    job = moetui("run", "prefetch-demo", "--wait", *sets)
    rows: list[dict[str, Any]] = moetui("report", job["id"])["prefetch"]
    return rows


def _mlx_lm(folder: Path, way: str) -> dict[str, Any]:
    for path in weights.shards(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    command = [sys.executable, "-c", _MLX_LM, str(folder), way, Settings.prompt, str(_TOKENS)]
    found: dict[str, Any] = json.loads(subprocess.check_output(command, cwd=_ROOT))
    return found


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
