"""A home with a profile and a job of each kind, as format 1 stores them."""

import json
import os
import shutil
from pathlib import Path

from tests.support import DATA

WRITTEN_IN = "/home/me/.moetui"


def restore(home):
    """Returns the jobs' ids by name. Git keeps no times, so each job is made to take 10 s."""
    shutil.copytree(DATA / "format-1-kinds", home, dirs_exist_ok=True)
    for path in filter(Path.is_file, home.rglob("*")):
        path.write_bytes(path.read_bytes().replace(WRITTEN_IN.encode(), os.fsencode(home)))
    ids = {}
    for folder in home.glob("jobs/*"):
        record = json.loads((folder / "job.json").read_text())
        ids[record["name"]] = folder.name
        for path in folder.rglob("*"):
            written = record["created"] + (0 if path.name.startswith("started") else 10)
            os.utime(path, (written, written))
    return ids
