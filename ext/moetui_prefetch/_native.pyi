from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Literal, TypeAlias

import mlx.core as mx

_Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
_Stream: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None
_PageCache: TypeAlias = Literal["keep", "drop", "bypass"]

class Scattered:
    """In place of a blob's path: experts that lie in pieces, as in a checkpoint's own files.

    Each expert is a list of `(path, offset, length, place in its row)`. The files are opened at
    once, with the use of the page cache that is then configured.
    """

    def __init__(self, experts: Sequence[Sequence[tuple[_Path, int, int, int]]]) -> None: ...

def prefetch_on_complete(
    expert_ids: mx.array, path: _Path, stride: int, do_read: bool = True, stream: _Stream = None
) -> mx.array:
    """Once `expert_ids` is computed, have the readers bring those experts into the page cache.

    Nothing happens until the result is evaluated. That evaluation raises for a bad id, and the
    next call for a failed read.
    """

def prefetch_into_staging(
    staging: mx.array,
    expert_ids: mx.array,
    layer: int,
    gen: int,
    path: _Path | Scattered,
    stride: int,
    resident: Iterable[int],
    cap: int,
    parallel: bool = False,
    stream: _Stream = None,
    *,
    rows: Sequence[int] | None = None,
) -> mx.array:
    """Once `expert_ids` is computed, read the first `cap` not resident into rows of `staging`.

    Nothing happens until the result is evaluated. With `parallel` the readers do the work, and
    else the stream does. `rows` are the rows to fill, in place of 0, 1, 2 and so on.
    """

def prefetch_staging_take(layer: int) -> list[int]:
    """`[gen, expert, row, ...]`, once, when the layer's newest reads are all done; else `[]`.

    Raises what went wrong for this layer on another thread.
    """

def prefetch_staging_fetch(
    staging: mx.array,
    experts: Sequence[int],
    layer: int,
    gen: int,
    path: _Path | Scattered,
    stride: int,
    resident: Iterable[int],
    *,
    rows: Sequence[int] | None = None,
) -> list[int]:
    """`[gen, expert, row, ...]` for all of `experts` that are not resident, in place of a take.

    Waits for those under way, calls off the other reads of this generation, and reads what is
    missing into those of `rows` that hold nothing needed.
    """

def staging_array(rows: int, stride: int) -> mx.array:
    """Zeros that start on a page boundary, so that a read past the page cache needs no copy."""

def staging_configure(*, readers: int | None = None, page_cache: _PageCache | None = None) -> None:
    """Set the number of reader threads, 4 at first, and how staging treats the page cache."""

def staging_page_cache(path: _Path) -> _PageCache:
    """How this file is read. A file system that refuses `bypass` gets `drop`."""

def widened_matmul(x: mx.array, weight: mx.array) -> mx.array:
    """`x @ weight.T` on the CPU, of a float32 matrix and a contiguous one in bfloat16."""

def staging_hprof_enable(on: bool) -> None:
    """Switch the probe on or off, and empty it."""

def staging_hprof_now() -> float:
    """Seconds on the probe's clock."""

def staging_hprof_get() -> list[float]:
    """`[gen, layer, seconds, ...]` for the newest 262,144 staging callbacks."""

# Private: these serve `Trace` and the benchmarks.
def trace_enable(on: bool, /) -> None: ...
def trace_drain() -> tuple[list[tuple[str, int, int, int, float, float, int]], int]: ...
def trace_step_begins() -> None: ...
def trace_computed(value: mx.array, layer: int, gen: int, /) -> mx.array: ...
def trace_stalled(layer: int, gen: int, since: float, /) -> None: ...
def trace_used(layer: int, experts: Sequence[int], resident: Iterable[int], /) -> None: ...
def fire_probe(times: int, /) -> None: ...
