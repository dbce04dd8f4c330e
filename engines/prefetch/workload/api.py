"""What users call. docs/prefetch.md is its manual."""

import os
from pathlib import Path
from typing import Any

from engines import weights
from engines.prefetch import architecture
from engines.prefetch.settings import Settings
from engines.prefetch.workload import loading
from engines.prefetch.workload.streaming import Streamer


def load(
    model: str | os.PathLike[str],
    *,
    memory_gib: float | None = None,
    width: int | None = None,
    readers: int = Settings.readers,
    page_cache: str = Settings.page_cache,
    blobs: str | os.PathLike[str] | None = None,
) -> tuple[Any, Any]:
    """A model and its tokenizer, as from `mlx_lm.load`, but that the experts stay on disk.

    Args:
        model: A folder, or a Hugging Face name.
        memory_gib: For the experts. By default, a sixth of them are in memory.
        width: Experts predicted for each layer. By default, half as many again as a token uses.
        readers: Threads that read, for all models in this process.
        page_cache: "bypass", "drop" or "keep".
        blobs: A folder for a second copy of the experts, which is then the one that is read. By
            default one is made, in ~/.cache/moetui, only if the checkpoint's files will not do.
    """
    word = os.path.expanduser(model)  # noqa: PTH111  # a Path would make a name of ./a/b
    loaded = loading.lazily(weights.obtain(word, architecture.sizes))
    settings = Settings(width, memory_gib=memory_gib, readers=readers, page_cache=page_cache)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    store = Path(blobs or caches / "moetui/blobs").expanduser()
    Streamer(loaded, settings, store, copy=blobs is not None)
    return loaded.model, loading.tokenizer(loaded)
