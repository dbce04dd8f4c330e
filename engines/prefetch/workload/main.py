"""The worker's command: makes or finds the blobs, compares the modes, and prints the result."""

import argparse
import resource
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

import moetui_prefetch as prefetch

from engines.errors import UserError, explained
from engines.prefetch import architecture, blobs, log_lines
from engines.prefetch.settings import Settings, Shape
from engines.prefetch.trace_file import TraceFile
from engines.prefetch.workload import packing, sources
from engines.prefetch.workload.comparison import Comparison

_Group = TypeVar("_Group", Settings, Shape)
_LARGEST_IN_MEMORY = 2 << 30
_PAGE_CACHE = {
    "bypass": "page cache bypassed",
    "drop": "page cache dropped after each read",
    "keep": "page cache in use",
}


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="worker.py", allow_abbrev=False)
    for name in ("model", "blobs", "trace"):
        parser.add_argument(f"--{name}", type=Path, required=name == "blobs")
    for field in (*fields(Settings), *fields(Shape)):
        flag = f"--{field.name.replace('_', '-')}"
        parser.add_argument(flag, type=type(field.default), default=field.default)
    args = parser.parse_args(words)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # leaves no half blobs
    try:
        settings = _group(Settings, args)
        folder = _blobs(args.model, _group(Shape, args), settings, args.blobs)
        print(f"Blobs are in {folder}")
        if settings.steps:
            with explained("stream the experts"):
                _compare(folder, settings, args.trace)
    except UserError as error:
        sys.exit(f"worker.py: error: {error}")
    except KeyError as error:
        if not str(error.args[0]).endswith((".weight", ".biases")):
            raise
        sys.exit(f"worker.py: error: the model has no weight {error}: is the checkpoint whole?")


def _group(kind: type[_Group], args: argparse.Namespace) -> _Group:
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind)})


def _blobs(model: Path | None, shape: Shape, settings: Settings, store: Path) -> Path:
    if settings.steps:  # before the wait for the blobs
        config = architecture.read_config(model) if model else architecture.config_of(shape)
        sizes = architecture.of(config)
        if problem := settings.problem(sizes.experts, sizes.top_k):
            raise UserError(problem)
    if model and (model / blobs.INDEX).exists():
        return model
    source = sources.checkpoint(model) if model else sources.generated(shape, settings.seed)
    return packing.packed(source, store)


def _compare(folder: Path, settings: Settings, trace_path: Path | None) -> None:
    comparison = Comparison(folder, settings)
    index = comparison.index
    page_cache = prefetch.staging_page_cache(blobs.layer_file(folder, index.layers[0]))
    cached_share = min(1, settings.cache / index.count)
    note = (
        f"{_PAGE_CACHE[page_cache]}; {cached_share:.0%} of {index.count} experts cached,"
        f" {index.stride / 2**20:.3g} MiB each"
    )
    print(f"Streaming with the {note}")
    blocks_before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    with prefetch.Trace(trace_path, note=note) as trace:
        for step in range(settings.steps):
            comparison.step(step, trace)
            if (step + 1) % -(-settings.steps // 10) == 0 or step + 1 == settings.steps:
                print(log_lines.progress(step + 1, settings.steps))
    from_disk = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks_before) * 512

    analysis = TraceFile(trace.path).read_whole()
    asked = sum(totals.bytes_read for totals in analysis.modes.values())
    if sys.platform == "linux" and page_cache != "keep" and from_disk < asked / 2:
        print(f"Warning: {from_disk / asked:.0%} of the bytes came from a disk; is this a tmpfs?")
    is_small = index.count * index.stride <= _LARGEST_IN_MEMORY
    _require_equal(comparison.digests, comparison.digest_in_memory() if is_small else None)
    facts = {name: getattr(settings, name) for name in log_lines.SETTINGS}
    facts |= {"page_cache": page_cache, "cached_share": cached_share}
    for row in analysis.rows():
        print(log_lines.result(row | facts))


def _require_equal(digests: dict[str, str], in_memory: str | None) -> None:
    expected = in_memory or digests["demand"]
    if wrong := [mode for mode, digest in digests.items() if digest != expected]:
        sys.exit(f"RuntimeError: the logits of {' and '.join(wrong)} mode came out wrong")
    if in_memory:
        print("The logits of both modes are identical to those of the model held in memory.")
    else:
        print("The logits of both modes are identical. The model is too large to check in memory.")
