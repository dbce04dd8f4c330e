"""Jobs that end while no moetui looks, on a real Slurm that has forgotten them since."""

import subprocess

import pytest

from engines.jobs import store
from engines.jobs.slurm import backend, queue_cache
from tests.support import eventually, moetui_json

pytestmark = pytest.mark.rig


def slurm(*words):
    return subprocess.check_output(list(map(str, words)), text=True).strip()


def submit(script, *sets):
    words = [f"--set=launch.{each}" for each in ("backend=slurm", *sets)]
    return store.find(moetui_json("run", *words, "--", "bash", "-c", script)["id"])


def test_each_job_has_its_true_state_as_far_as_anything_recorded_it(forgetful_slurm, monkeypatch):
    folder, has_accounts = forgetful_slurm
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setattr(queue_cache, "STEADY_S", 1)
    monkeypatch.setattr(backend, "_FILES_ARRIVE_S", 1)
    jobs = {
        "fine": submit("true"),
        "broken": submit("exit 3"),
        "never started": submit("true", "slurm.hold=true"),
        "cancelled": submit("echo begun; sleep 300"),
        "node down": submit(
            "echo begun; sleep 300", "slurm.nodelist=node02", "slurm.no-requeue=true"
        ),
    }
    eventually(lambda: jobs["cancelled"].log.read_text() and jobs["node down"].log.read_text())
    slurm("scancel", jobs["never started"].slurm_id, jobs["cancelled"].slurm_id)
    eventually(lambda: slurm("squeue", "-h", "-o%i") == jobs["node down"].slurm_id)
    slurm("scontrol", "update", "nodename=node02", "state=down", "reason=test")
    eventually(lambda: not slurm("squeue", "-h", "--states=all"), 120)

    def ended(job):
        now = eventually(lambda: not (now := store.find(job.id)).is_live and now)
        return now.state, now.reason

    found = {name: ended(job) for name, job in jobs.items()}
    assert (found["fine"], found["broken"]) == (("succeeded", None), ("failed", None))
    assert store.find(jobs["broken"].id).exit_code == 3
    if has_accounts:
        assert found["never started"] == found["cancelled"] == ("stopped", None)
        assert found["node down"] == ("failed", "node failure")
    else:
        assert found["never started"] == ("lost", None)
        assert found["cancelled"][0] == "failed"
        assert found["node down"][0] in ("failed", "lost")
