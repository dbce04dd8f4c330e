"""Readers of what records routing. Each adds what is new to a Balance, until a deadline."""

import io
import json
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from engines.errors import UserError
from engines.logs.formats.megatron import line_parser
from engines.logs.io import tensorboard
from engines.logs.io.file import open_log
from engines.logs.io.keywords import Keywords, line_at
from engines.routing.history import MOST_EXPERTS, Balance

_LONGEST_LINE = 4 << 20
_PIECE = 256 << 10
_LINES = Keywords(b"tokens per expert", b"load_balancing_loss_layer_")
_AUX = re.compile(r" aux (\d{1,4}): (\d{1,9}\.\d{1,9}) \|")
_STEP = re.compile(r"""step['"]?: (\d{1,12})""")
_BY_LAYER = re.compile(
    r"""load_balancing_loss_layer_(\d{1,4})['"]?: ?(\d{1,9}(?:\.\d{0,20})?(?:e[-+]?\d{1,3})?)"""
)
_HEAD = re.compile(rb'\{"step": (\d{1,12})')
_DAMAGED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
_TRACED_RANKS, _TRACED_BYTES = 8, 16 << 20  # of a stage; from the end of each file


class Source(Protocol):
    def read(self, balance: Balance, deadline: float) -> bool:
        """Returns whether there is more to read."""


@dataclass
class Log:
    """The built-in trainer's counts, and TensorBoard's values once they are lines."""

    path: Path
    offset: int = 0

    def read(self, balance: Balance, deadline: float) -> bool:
        with suppress(UserError), open_log(self.path) as log:
            self.offset *= self.offset <= log.size
            for start, block in log.blocks(self.offset, finished=False):
                _take_lines(balance, block)
                self.offset = start + len(block)
                if time.monotonic() > deadline:
                    return self.offset < log.size
        return False


def _take_lines(balance: Balance, block: bytes) -> None:
    for start in _LINES.lines(block):
        line = line_at(block, start, _LONGEST_LINE).decode(errors="replace")
        if load := line_parser.expert_load(line):
            balance.count(load.iteration, load.tokens)
            for layer, loss in _AUX.findall(line):
                balance.aux_loss.add(load.iteration, int(layer), float(loss))
        elif step := _STEP.search(line):
            # Megatron counts these from 0, and gives a dense layer a loss of 0.
            for index, loss in reversed(_BY_LAYER.findall(line)):
                if float(loss):
                    balance.aux_loss.add(int(step[1]), int(index) + 1, float(loss))


class Events:
    """A TensorBoard folder. Other runs may have written to it, so only these times count."""

    def __init__(self, folder: Path, since: float) -> None:
        self._folder, self._since, self.until = folder, since, math.inf
        self._offsets: dict[Path, int] = {}

    def read(self, balance: Balance, deadline: float) -> bool:
        with suppress(OSError, UserError):
            for path in filter(self._is_ours, tensorboard.files_of(self._folder)):
                with path.open("rb") as events:
                    while True:
                        lines, before = io.BytesIO(), events.seek(self._offsets.get(path, 0))
                        self._offsets[path] = tensorboard.write_lines(events, lines, _PIECE)
                        _take_lines(balance, lines.getvalue())
                        if self._offsets[path] - before < _PIECE:
                            break
                        if time.monotonic() > deadline:
                            return True
        return False

    def _is_ours(self, path: Path) -> bool:
        opened = re.search(r"tfevents\.(\d{1,12})", path.name)
        return opened is not None and self._since <= int(opened[1]) <= self.until


class _ByRank:
    """A file of JSON lines for each rank. A step counts once all of them have passed it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[Path, tuple[int, int]] = {}  # inode and offset
        self._reached: dict[Path, int] = {}
        self._pending: dict[int, dict[int, Counter[int]]] = defaultdict(dict)
        self._widths: dict[int, int] = {}
        self.is_live = True

    def _records(self, path: Path, most: int, after: int) -> Iterator[Any]:
        with suppress(OSError), path.open("rb") as file:
            status = os.fstat(file.fileno())
            inode, offset = self._places.get(path, (0, 0))
            offset *= inode == status.st_ino and offset <= status.st_size
            file.seek(max(offset, status.st_size - most))
            while (line := file.readline(most)).endswith(b"\n"):
                self._places[path] = status.st_ino, file.tell()
                with suppress(*_DAMAGED):
                    if not (head := _HEAD.match(line)) or int(head[1]) > after:
                        yield json.loads(line)

    def _add(self, step: int, layer: int, counts: dict[int, int], width: int) -> None:
        self._pending[step].setdefault(layer, Counter()).update(counts)
        self._widths[layer] = min(max(width, self._widths.get(layer, 0)), MOST_EXPERTS + 1)

    def _settle(self, balance: Balance, first: int, last: int) -> None:
        for step in sorted(step for step in self._pending if step <= last):
            for layer, counts in self._pending.pop(step).items():
                if step >= first:
                    balance.count(step, {layer: [counts[e] for e in range(self._widths[layer])]})


class Probe(_ByRank):
    """What `engines/probe/experts.py` writes: a folder of files for each start of the ranks."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._done: set[Path] = set()
        self._seen: dict[int, int] = Counter()  # files that had each step

    def read(self, balance: Balance, deadline: float) -> bool:
        starts: dict[int, list[Path]] = defaultdict(list)  # the nth file of each rank
        with suppress(OSError):
            for path in self._folder.iterdir():
                if name := re.fullmatch(r"\d+\.(\d{1,6})\.jsonl", path.name):
                    starts[int(name[1])].append(path)
        for start, paths in sorted(starts.items()):
            for path in (each for each in paths if each not in self._done):
                if time.monotonic() > deadline and path not in self._reached:
                    return True
                self._take(path)
            if not self._done.issuperset(paths):
                last = min(self._reached[path] for path in paths)
                for step in [s for s in self._pending if s <= last and self._seen[s] < len(paths)]:
                    del self._pending[step]  # some rank has thinned it out since
                self._settle(balance, 0, last)
            if start < max(starts) and not self._done.issuperset(paths):
                self._done.update(paths)
                self._pending.clear()
                self._seen.clear()
        return False

    def _take(self, path: Path) -> None:
        for record in self._records(path, 1 << 30, self._reached.setdefault(path, -1)):
            with suppress(*_DAMAGED):
                step = int(record["step"])
                for layer, counts in record["tokens"].items():
                    self._add(step, int(layer), dict(enumerate(map(int, counts))), len(counts))
                self._reached[path] = step
                self._seen[step] += 1


class Traces(_ByRank):
    """Of --moe-routing-trace-path. They hold every token, so only their ends are read.

    Megatron numbers a trace's layers from 0 within each pipeline stage, and its steps from 0.
    """

    def __init__(self, folder: Path, experts: int, ranks: int, stages: list[int]) -> None:
        """`stages` holds the number of each stage's first layer."""
        super().__init__(folder)
        self._experts, each = experts, max(1, ranks // len(stages))
        self._firsts = {
            folder / f"router_trace_rank{stage * each + rank}.jsonl": first
            for stage, first in enumerate(stages)
            for rank in range(min(each, _TRACED_RANKS))
        }
        self._whole_from = 0  # the steps before it were read only in part
        self._turn = 0

    def read(self, balance: Balance, deadline: float) -> bool:
        paths = [*self._firsts]
        while self._turn < len(paths):
            self._take(paths[self._turn])
            self._turn += 1
            if time.monotonic() > deadline and self._turn < len(paths):
                return True
        self._turn = 0
        if self._reached:
            last = min(self._reached.values()) - self.is_live  # a step's lines come one by one
            self._settle(balance, min(self._whole_from, last), last)
        return False

    def _take(self, path: Path) -> None:
        skips = False
        with suppress(OSError):
            skips = path.stat().st_size - self._places.get(path, (0, 0))[1] > _TRACED_BYTES
        for record in self._records(path, _TRACED_BYTES, -1):
            with suppress(*_DAMAGED):
                if record.get("block", "decoder") == "decoder":
                    step, counts = record["step"] + 1, Counter(chain(*record["top_indices"]))
                    layer = self._firsts[path] + record["layer"]
                    self._add(int(step), int(layer), counts, max(self._experts, max(counts) + 1))
                    self._reached[path] = int(step)
                    if skips:
                        self._whole_from, skips = max(self._whole_from, step + 1), False
