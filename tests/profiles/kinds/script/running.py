"""Runs a script by itself and as a job, against stand-ins, to see what differs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from engines.jobs import store
from engines.shell import slurm
from profiles.actions import gate
from profiles.core import profile
from tests.support import DATA, eventually

_PARTS = re.split(r"^#### (.*)\n", (DATA / "scripts/ways.txt").read_text("utf-8"), flags=re.M)
WAYS = dict(zip(_PARTS[1::2], _PARTS[2::2], strict=True))


def lay_out(text):
    """Writes the files that follow each `==> name`. A text with none is `train.sh`."""
    parts = re.split(
        r"^==> (.*)\n", text if "==> " in text else f"==> train.sh\n{text}", flags=re.M
    )
    for name, content in zip(parts[1::2], parts[2::2], strict=True):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
        Path(name).chmod(0o755)


def files():
    """Slurm's own logs name the script's copy, and the lines of a trace come in any order."""
    paths = [path for path in Path().rglob("*") if path.is_file()]
    return {str(p): p.suffix in (".out", ".pid") or p.read_bytes() for p in paths}


def by_itself(stand_ins, *command):
    """Its calls and the files that it leaves. The folder is then put back as it was."""
    before = files()
    if not command:
        is_batch = slurm.header(Path("train.sh").read_text("utf-8-sig"))
        command = "sbatch" if is_batch else "bash", "train.sh"
    # The pipe on descriptor 3 stays open until what it left in the background has ended too.
    subprocess.run(
        ["bash", "-c", '"$@" 3>&1', "-", *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ,
        timeout=60,
        check=False,
    )
    after = files()
    for name in after.keys() - before.keys():
        Path(name).unlink()
    return stand_ins.take(), after


def launch(sets=(), unsets=(), variables=None, name="train.sh"):
    chosen = profile.load(name).with_variables(variables or {}).overridden(sets, unsets)
    return gate.launch(gate.prepare(chosen), force=True)


def ended(job):
    eventually(lambda: job.folder.read_exit())
    return store.find(job.id)


def as_a_job(stand_ins, *edits, **options):
    ended(launch(*edits, **options))
    return stand_ins.take(), files()


def trainings(calls):
    return [call for call in calls if call.env and "tools/convert.py" not in call.args]


def value_of(flag, call):
    """As argparse would have it: the words after its last use, or None."""
    words = [
        part for word in call.args for part in re.sub(r"^(--[^= ]+)=", "\\1\0", word).split("\0")
    ]
    starts = [at for at, word in enumerate(words) if word == f"--{flag}"]
    if not starts:
        return None
    rest = words[starts[-1] + 1 :]
    return rest[: next((at for at, word in enumerate(rest) if word.startswith("--")), len(rest))]


def copy_case(path):
    """With the files beside it that it reads."""
    for other in path.parent.glob(f"{path.stem}.*"):
        shutil.copy(other, ".")
    shutil.copy(path, "train.sh")
