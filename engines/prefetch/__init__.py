"""Streams a model's experts from disk. `load` is public: see docs/prefetch.md.

It is imported on first use, since it needs MLX and the readers in this package must not.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engines.prefetch.workload.api import load

__all__ = ["load"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.workload.api"), name)
