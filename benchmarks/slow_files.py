"""Runs moetui with a delay before every call that names a file: `slow_files.py SECONDS ARGS`.

Python's own imports are not delayed, nor are reads of a file that is open.
"""

import builtins
import io
import os
import sys
import time
from collections.abc import Callable
from typing import Any

_CALLS = ("stat", "lstat", "open", "access", "listdir", "scandir", "readlink", "mkdir", "replace")


def _delayed(call: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    def delayed(*args: Any, **options: Any) -> Any:
        time.sleep(seconds)
        return call(*args, **options)

    return delayed


if __name__ == "__main__":
    from tui_app.cli import main

    if delay := float(sys.argv.pop(1)):
        for module, name in (*((os, name) for name in _CALLS), (io, "open"), (builtins, "open")):
            setattr(module, name, _delayed(getattr(module, name), delay))
    sys.exit(main())
