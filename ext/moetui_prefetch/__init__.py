"""Reads mixture-of-experts weights from disk while MLX computes."""

import mlx.core  # first, so that nanobind knows its types

_BUILT_FOR = "0.32.5"

if mlx.core.__version__ != _BUILT_FOR:
    raise ImportError(
        f"moetui_prefetch was built for mlx {_BUILT_FOR}, and would crash with"
        f" {mlx.core.__version__}: pip install mlx=={_BUILT_FOR}"
    )

from ._native import (  # noqa: E402
    Scattered,
    prefetch_into_staging,
    prefetch_on_complete,
    prefetch_staging_fetch,
    prefetch_staging_take,
    staging_array,
    staging_configure,
    staging_hprof_enable,
    staging_hprof_get,
    staging_hprof_now,
    staging_page_cache,
    widened_matmul,
)
from ._trace import Trace  # noqa: E402

__all__ = [
    "Scattered",
    "Trace",
    "prefetch_into_staging",
    "prefetch_on_complete",
    "prefetch_staging_fetch",
    "prefetch_staging_take",
    "staging_array",
    "staging_configure",
    "staging_hprof_enable",
    "staging_hprof_get",
    "staging_hprof_now",
    "staging_page_cache",
    "widened_matmul",
]
