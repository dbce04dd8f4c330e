"""The files that make a job guarded."""

import os
import shlex
import sys
from collections.abc import Collection
from pathlib import Path

from engines import home, probe

RESTART, FAIL = 75, 76  # what the guard's exit status asks of guard.sh
HEARTBEAT_S = 30
ON_THE_PATH = 'export PYTHONPATH="$MOETUI_JOB_FOLDER/guard/probe${PYTHONPATH:+:$PYTHONPATH}"'
PROBE_FOLDER = "${MOETUI_JOB_FOLDER}/guard/probe"
_DELAY_S = 60  # before a guard starts that would only take notes
_CODE = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    " from profiles.actions.guarding.main import main; main(sys.argv[2:])"
)


def files(
    *, acts: bool, has_waited: bool, forced: Collection[str], in_ranks: Collection[str]
) -> dict[str, str]:
    """By their names in the job's `guard` folder. `in_ranks` names modules of the probe."""
    here = Path(__file__).resolve()
    jobs, is_moved = home.jobs_folder(), bool(os.environ.get("MOETUI_HOME"))
    variables = {
        "python": sys.executable,
        "root": str(here.parents[2]),
        "code": _CODE,
        "delay": str(0 if acts else _DELAY_S),
        "acts": "1" * acts,
        "waited": "1" * has_waited,
        "home": f"MOETUI_HOME={jobs.parent}" if is_moved else f"XDG_STATE_HOME={jobs.parents[1]}",
        "forced": " ".join(sorted(forced)),
    }
    lines = [f"guard_{name}={shlex.quote(text)}" for name, text in variables.items()]
    made = {"guard.sh": "\n".join([*lines, "", here.with_name("guard.sh").read_text("utf-8")])}
    source = Path(probe.__file__).parent
    for name in in_ranks:
        made[f"probe/moetui_{name}.py"] = (source / f"{name}.py").read_text("utf-8")
        made["probe/sitecustomize.py"] = (source / "sitecustomize.py").read_text("utf-8")
    return made
