"""`FOLDER SUPERVISOR FORCED ACTION [STATUS]`. Stored jobs name this module, so it never moves."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from engines.jobs import processes
from engines.jobs.folder import JobFolder
from profiles.actions.guarding import restarting, watching
from profiles.actions.guarding.guarded import GuardedJob

_WITHIN_S = 300  # the job waits for `begin` and `end`
_OF_THE_ALLOCATION = ("SLURM_", "SLURMD_", "SRUN_", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")


def main(argv: list[str]) -> None:
    path, supervisor, forced, action, *status = argv
    if action != "watch":
        signal.alarm(_WITHIN_S)
    run = GuardedJob(JobFolder(Path(path)), int(supervisor), forced.split())
    is_requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
    _leave_the_job(is_in_slurm=bool(run.slurm_id))
    with suppress(OSError):
        os.chdir(run.record.cwd)
    if action == "watch":
        watching.watch(run)
    elif action == "begin":
        restarting.begin(run, is_requeued=is_requeued)
    else:
        sys.exit(restarting.end(run, int(status[0])))


def _leave_the_job(*, is_in_slurm: bool) -> None:
    """So that a job which this one submits gets the environment that this one was given."""
    for name in [*os.environ]:
        is_granted = name.startswith(_OF_THE_ALLOCATION) or name.endswith("_VISIBLE_DEVICES")
        if name == processes.GUARD_MARK or (
            is_in_slurm and is_granted and not name.startswith(_OF_THE_CLUSTER)
        ):
            del os.environ[name]
