"""Runs the user's command for an event."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence

_WITHIN_S = 30


def send(command: Sequence[str], cwd: str, payload: Mapping[str, object]) -> None:
    """What goes wrong is only noted, in the guard's own log."""
    try:
        subprocess.run(
            command,
            input=f"{json.dumps(payload)}\n".encode(),
            stdout=sys.stderr,
            cwd=cwd,
            timeout=_WITHIN_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__  # the words may be secret
        print(f"cannot notify of {payload['event']} by {command[0]}: {cause}", file=sys.stderr)
