"""Asks a Python interpreter what it has installed."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from engines.errors import UserError, explained

# Reads package metadata only: importing torch would take seconds.
_PROBE = """
import sys
del sys.path[0]  # the working folder
import importlib.metadata, importlib.util, json
def version(module, distribution):
    try:
        return importlib.util.find_spec(module) and importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "from source"
    except ImportError:
        return None
found = {name: version(name.split("-")[0], name) for name in sys.argv[1:]}
print(json.dumps([sys.version_info[:3], found]))
"""
_TIMEOUT_S = 20


@dataclass(frozen=True)
class Interpreter:
    version: tuple[int, ...]
    packages: dict[str, str | None]  # None if it is not installed


def probe(python: str, *packages: str, cwd: Path | None = None) -> Interpreter:
    with explained(f"run {python}"):
        try:
            done = subprocess.run(
                [python, "-c", _PROBE, *packages],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_S,
                check=True,
                cwd=cwd,
            )
            version, found = json.loads(done.stdout.splitlines()[-1])
        except (subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
            raise UserError(f"{python} is not a working Python 3.8 or later") from error
    return Interpreter(tuple(version), found)
