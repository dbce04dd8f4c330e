"""Asks a Python interpreter what it has installed, and says how to add to moetui's own."""

import importlib.util
import json
import shlex
import subprocess
import sys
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


def install_command(what: str) -> str:
    """Into this interpreter's environment, which the `pip` on PATH seldom belongs to."""
    python = shlex.quote(sys.executable)
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return f"pipx runpip {shlex.quote(Path(sys.prefix).name)} install {what}"
    if importlib.util.find_spec("pip"):
        return f"{python} -m pip install {what}"
    return f"uv pip install --python {python} {what}"  # uv leaves pip out


def how_to_add(extra: str) -> str:
    return "in moetui's clone, run " + install_command(f'".[{extra}]"')
