"""Streams what the extension does to a file, which moetui's Prefetch pane follows."""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import mlx.core as mx

from . import _native

_FORMAT = 1


class Trace:
    """Records from `with` to its end. A process has one open at a time.

    Without a path it makes a new file in the folder of its moetui job, or else in the working one.
    """

    _is_one_open = False

    def __init__(self, path: str | os.PathLike[str] | None = None, *, note: str = "") -> None:
        self._path, self._note, self._gen = path, note, -1

    def __enter__(self) -> Self:
        if Trace._is_one_open:
            raise RuntimeError("another Trace is open in this process")
        self.path = Path(self._path or _new_file()).absolute()
        self._file = self.path.open("w", encoding="utf-8")
        self._write([{"prefetch_trace": _FORMAT, "note": self._note}])
        print(f"prefetch trace: {self.path}", file=sys.stderr, flush=True)
        _native.trace_enable(True)
        Trace._is_one_open = True
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with self._file:
                self._write(_drained())
        finally:
            _native.trace_enable(False)
            Trace._is_one_open = False

    @contextmanager
    def step(self, gen: int, mode: str = "prefetch") -> Iterator[None]:
        """One forward pass, which must be evaluated inside. Modes are summed up apart."""
        if not Trace._is_one_open:
            raise RuntimeError("a Trace records only inside `with Trace() as trace:`")
        self._gen, start = int(gen), _native.staging_hprof_now()
        _native.trace_step_begins()
        yield
        end = _native.staging_hprof_now()
        self._write([("step", self._gen, str(mode), round(start, 7), round(end, 7)), *_drained()])

    def generated(self, text: str, tokens: int = 1) -> None:
        """After a step: what it added to its mode's text. The process's peak memory is noted."""
        self._write([("generated", self._gen, str(text), int(tokens), _peak_bytes())])

    def computed(self, layer: int, value: mx.array) -> mx.array:
        """`value`, to be used in its place. The moment it is ready ends the layer's compute."""
        tied = mx.depends(value, _native.trace_computed(value, layer, self._gen))
        assert isinstance(tied, mx.array)
        return tied

    @contextmanager
    def stall(self, layer: int) -> Iterator[None]:
        """Around your own wait for experts. `prefetch_staging_fetch` records its own."""
        since = _native.staging_hprof_now()
        yield
        _native.trace_stalled(layer, self._gen, since)

    def used(self, layer: int, experts: Sequence[int], resident: Iterable[int]) -> None:
        """After a take: what the layer needed, and what it had without staging."""
        _native.trace_used(layer, experts, resident)

    def _write(self, lines: Iterable[object]) -> None:
        self._file.write("".join(f"{json.dumps(line)}\n" for line in lines))
        self._file.flush()


def _peak_bytes() -> int:
    """On a Mac the resident size may leave out what MLX holds for the GPU."""
    unit = 1 if sys.platform == "darwin" else 1024
    return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, mx.get_peak_memory())


def _new_file() -> str:
    folder, prefix = os.environ.get("MOETUI_JOB_FOLDER", "."), time.strftime("trace-%Y%m%d-%H%M%S-")
    folder = folder if Path(folder).is_dir() else "."  # a container may not see it
    descriptor, name = tempfile.mkstemp(".jsonl", prefix, folder)
    os.close(descriptor)
    return name


def _drained() -> list[object]:
    events, dropped = _native.trace_drain()
    lines: list[object] = [("dropped", dropped)] if dropped else []
    return lines + [(*what, round(start, 7), round(end, 7), n) for *what, start, end, n in events]
