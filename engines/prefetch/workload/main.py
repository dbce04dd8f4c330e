"""The worker's command: loads the model, compares the modes, and prints the result."""

import argparse
import resource
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

import mlx.core as mx
import moetui_prefetch as prefetch

from engines import weights
from engines.errors import UserError, explained
from engines.prefetch import architecture, blobs, log_lines
from engines.prefetch.settings import Settings, Shape
from engines.prefetch.trace_file import TraceFile
from engines.prefetch.workload import generated, loading, packing
from engines.prefetch.workload.comparison import Comparison, WrongLogits
from engines.prefetch.workload.loading import Loaded
from engines.prefetch.workload.streaming import Streamer

_Group = TypeVar("_Group", Settings, Shape)
_LARGEST_TO_CHECK = 128 << 20  # of experts: holding more would spoil the measure of memory
_FREED_BUT_KEPT = 128 << 20  # by MLX, which would otherwise keep as much as the machine has
_PAGE_CACHE = {
    "bypass": "page cache bypassed",
    "drop": "page cache dropped after each read",
    "keep": "page cache in use",
}


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="worker.py", allow_abbrev=False)
    parser.add_argument("--model")
    parser.add_argument("--copy", action="store_true")
    for name in ("blobs", "trace"):
        parser.add_argument(f"--{name}", type=Path, required=name == "blobs")
    for field in (*fields(Settings), *fields(Shape)):
        kind = float if field.name == "memory_gib" else str if field.type is str else int
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=kind, default=field.default)
    args = parser.parse_args(words)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # leaves no half blobs
    mx.set_cache_limit(_FREED_BUT_KEPT)
    try:
        with explained("stream the experts"):
            _work(args, _group(Settings, args))
    except UserError as error:
        sys.exit(f"worker.py: error: {error}")
    except WrongLogits as error:
        sys.exit(f"RuntimeError: {error}")


def _group(kind: type[_Group], args: argparse.Namespace) -> _Group:
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind)})


def _work(args: argparse.Namespace, settings: Settings) -> None:
    store = args.blobs
    if args.model:
        architecture.config_of(given := weights.obtain(args.model, architecture.sizes))
        folder = weights.folder_of(given)
    else:
        folder = generated.checkpoint(_group(Shape, args), settings.seed, store)
    if not settings.steps:
        print(f"Blobs are in {packing.packed(folder, store).absolute()}")
        return
    loaded = loading.lazily(folder)
    streamer = Streamer(loaded, settings, store, copy=args.copy)
    blobs = streamer.blobs
    print(f"Blobs are in {blobs.absolute()}" if blobs else f"Reading from {folder}")
    if not streamer.scorers and settings.predictor == "gate":
        print("Warning: no router was found that could predict, so nothing is read ahead")
    _compare(loaded, streamer, settings, args.trace)


def _compare(loaded: Loaded, streamer: Streamer, settings: Settings, path: Path | None) -> None:
    sizes, page_cache, steps = loaded.sizes, streamer.page_cache, settings.steps
    cached_share = min(1, streamer.budget.cache / sizes.count)
    note = (
        f"{_PAGE_CACHE[page_cache]}; {cached_share:.0%} of {sizes.count} experts cached,"
        f" {loaded.stride / 2**20:.3g} MiB each"
    )
    print(f"Streaming with the {note}")
    is_small = sizes.count * loaded.stride <= _LARGEST_TO_CHECK and settings.memory_gib is None
    is_small &= not blobs.are_in(loaded.folder)
    resident = loading.resident(loaded.folder) if is_small else None
    tokenizer = loading.tokenizer(loaded)
    print("Reading the prompt" if tokenizer else "It has no tokenizer, so tokens are sampled")
    comparison = Comparison(loaded, streamer, tokenizer, settings, resident)
    future = comparison.rehearse(steps) if settings.predictor == "perfect" else None
    blocks_before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    with prefetch.Trace(path, note=note) as trace:
        for step in range(steps):
            streamer.foreseen = future[step] if future else None
            if not comparison.step(step, trace) or step + 1 == steps:
                print(log_lines.progress(step + 1, step + 1))
                break
            if step % -(-steps // 100) == 0:
                print(log_lines.progress(step + 1, steps))
    from_disk = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks_before) * 512

    analysis = TraceFile(trace.path).read_whole()
    asked = sum(totals.bytes_read for totals in analysis.modes.values())
    if sys.platform == "linux" and page_cache != "keep" and from_disk < asked / 2:
        print(f"Warning: {from_disk / asked:.0%} of the bytes came from a disk; is this a tmpfs?")
    also = ", and agree with those of the model held in memory" * is_small
    print(f"The logits of both modes are identical{also}.")
    chosen = vars(settings) | vars(streamer.budget)
    facts = {name: chosen[name] for name in log_lines.SETTINGS}
    facts |= {"page_cache": page_cache, "cached_share": cached_share}
    for row in analysis.rows():
        print(log_lines.result(row | facts | {"experts_gib": streamer.memory.nbytes / 2**30}))
