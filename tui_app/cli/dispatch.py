"""Runs one command, and turns what goes wrong into a message and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from types import ModuleType

from engines.errors import UserError
from tui_app.cli import output, parser


def imported(name: str) -> ModuleType:
    """What an import makes is there to stay, so looking for garbage in it only takes time."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module


def dispatch(argv: list[str]) -> int:
    args = parser.parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    module, function = args.handler.split(".")
    try:
        # Imported on demand, so that no command pays for another's libraries.
        status: int = getattr(imported(f"tui_app.cli.{module}"), function)(args)
        sys.stdout.flush()
    except UserError as error:
        output.complain(str(error))
        return output.UNUSABLE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush again at exit
        if isinstance(error, BrokenPipeError):  # as after `| head`
            return output.FINE
        output.complain(str(error))
        return output.UNUSABLE
    gc.freeze()  # or Python would go through everything once more as it exits
    return status
