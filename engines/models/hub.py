"""Models by their Hugging Face names. Nothing is downloaded."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?", re.ASCII)


def is_a_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def cached(name: str, env: Mapping[str, str]) -> Path | None:
    """The folder of its main branch, in the cache that a job with this environment would use."""
    caches = env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    hub = env.get("HF_HUB_CACHE") or Path(env.get("HF_HOME") or f"{caches}/huggingface", "hub")
    model = Path(hub, f"models--{name.replace('/', '--')}")
    with suppress(OSError, ValueError):
        if is_a_name(name):
            return model / "snapshots" / (model / "refs/main").read_text("ascii").strip()
    return None
