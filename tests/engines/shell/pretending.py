"""Gives a script to the reader, and to real bash with a stub for torchrun."""

import subprocess
from pathlib import Path

from engines.shell.reading import follow
from engines.shell.shell import Assumptions

# `t` shows its arguments, by launching with them.
PRELUDE = 't() { torchrun t.py "$@"; }\n'
_STUB = """#!/bin/sh
shift; { for word; do printf '%s\\0' "$word"; done; printf '\\1'; } >> "$LAUNCHES"
"""


def read(script, **answers):
    Path("s.sh").write_text(PRELUDE + script)
    return follow(Path("s.sh"), PRELUDE + script, Assumptions(answers))


def by_reader(script, **answers):
    shell = read(script, **answers)
    return [list(map(shell.unknowns.shown, each.command.args)) for each in shell.report.launches]


def by_bash(script):
    stubs, record = Path("../stubs").resolve(), Path("../launches").resolve()
    stubs.mkdir(exist_ok=True)
    (stubs / "torchrun").write_text(_STUB.replace("$LAUNCHES", str(record)))
    (stubs / "torchrun").chmod(0o755)
    record.write_text("")
    Path("s.sh").write_text(PRELUDE + script)
    env = {"PATH": f"{stubs}:/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    subprocess.run(["bash", "./s.sh"], env=env, stdin=subprocess.DEVNULL, timeout=60, check=False)
    return [launch.split("\0")[:-1] for launch in record.read_bytes().decode().split("\1")[:-1]]
