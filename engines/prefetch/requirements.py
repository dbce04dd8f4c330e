"""What the workload needs, and how to get it."""

import importlib.util
import shutil

NEEDED = ("mlx", "mlx_lm", "moetui_prefetch")
_BUILD = "in moetui's folder, run pip install ./ext"


def lacking_here() -> str | None:
    names = " and ".join(name for name in NEEDED if not importlib.util.find_spec(name))
    return f"{names} not installed: {remedy()}" if names else None


def remedy() -> str:
    if any(map(shutil.which, ("c++", "g++", "clang++"))):
        return _BUILD
    return f"no C++20 compiler is on PATH; get one, then {_BUILD}"
