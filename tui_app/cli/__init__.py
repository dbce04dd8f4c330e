"""The `moetui` command."""

import importlib
import sys
from pathlib import Path


def main() -> int:
    # PYTHONPATH often holds the working folder, which may have packages of the same names.
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    importlib.import_module("engines")
    importlib.import_module("profiles")
    del sys.path[0]

    from tui_app.cli.dispatch import dispatch

    return dispatch(sys.argv[1:])
