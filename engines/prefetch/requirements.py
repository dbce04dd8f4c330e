"""What the workload needs, and how to get it."""

import importlib.util
import shutil

from engines.interpreters import install_command

NEEDED = ("mlx", "mlx_lm", "moetui_prefetch")


def lacking_here() -> str | None:
    names = " and ".join(name for name in NEEDED if not importlib.util.find_spec(name))
    return f"{names} not installed: {remedy()}" if names else None


def remedy() -> str:
    build = f"in moetui's clone, run {install_command('./ext')}"
    if any(map(shutil.which, ("c++", "g++", "clang++"))):
        return build
    return f"no C++20 compiler is on PATH; get one, then {build}"
