"""The `moetui` command."""

import importlib
import sys
from pathlib import Path


def main() -> int:
    try:
        status = _run()
    except Exception as error:
        if not _explain_a_clash(f"{type(error).__name__}: {error}"):
            raise
        return 2
    # The dashboard prints its own traceback.
    if status and "tui_app.app" in sys.modules:
        _explain_a_clash("the dashboard failed")
    return status


def _explain_a_clash(symptom: str) -> bool:
    from tui_app.cli import clashes

    if clash := clashes.find():
        print(f"moetui: {clash} ({symptom})", file=sys.stderr)
    return bool(clash)


def _run() -> int:
    # PYTHONPATH often holds the working folder, which may have packages of the same names.
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    importlib.import_module("engines")
    importlib.import_module("profiles")
    del sys.path[0]

    from tui_app.cli.dispatch import dispatch

    return dispatch(sys.argv[1:])
