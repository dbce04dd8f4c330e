"""An ordinary sbatch script, as it is, on real Slurm."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engines.jobs import store
from profiles.core import monitoring
from tests.profiles.kinds.script.running import launch, lay_out
from tests.support import DATA, MOETUI, eventually, moetui_json, needs_trainer
from tests.tui_app.driving import ESCAPE, Terminal

pytestmark = [pytest.mark.rig, pytest.mark.usefixtures("cluster")]


def steps_of(job):
    charts = monitoring.whole(store.find(job.id)).charts
    return [step for step, _ in charts[0].curves["train"].points] if charts else []


@needs_trainer
def test_it_is_edited_trains_on_two_nodes_is_stopped_and_resumes(monkeypatch):
    shutil.copytree(DATA / "scripts/two_nodes", ".", dirs_exist_ok=True)
    originals = {name: Path(name).read_bytes() for name in ("train.sbatch", "model.conf")}
    monkeypatch.setenv("PYTHON", sys.executable)
    with Terminal(MOETUI, "train.sbatch") as user:

        def until(condition):
            return eventually(lambda: user.read() and condition(), 180)

        user.sees("EP1")
        user.type("/expert-model-parallel-size\r\r")
        user.sees_anew("divided among")
        user.type(f"2\r{ESCAPE}")
        user.sees("EP2")
        user.type("r")
        user.sees("+EP=2")
        user.type("\r")
        (first,) = until(store.list_jobs)
        until(lambda: len(steps_of(first)) > 11)
        user.type("x")
        user.sees("This cancels Slurm job")
        user.type("\r")
        until(lambda: store.find(first.id).state == "stopped")
        until(lambda: not subprocess.check_output(["squeue", "--noheader"]))
        saved = int(Path("checkpoints/latest_checkpointed_iteration.txt").read_text())
        user.type("c")
        user.sees("--load checkpoints")
        user.type("\r")
        second = until(
            lambda: next((j for j in store.list_jobs() if j.slurm_id and j.id != first.id), None)
        )
        until(lambda: steps_of(second)[-1] > steps_of(first)[-1] + 2)
    assert moetui_json("stop", second.id)["nodes"] == "node[01-02]"
    steps = steps_of(second)
    assert steps == list(range(1, len(steps) + 1))
    assert f"at iteration {saved}" in store.find(second.id).log.read_text()
    assert "EP: 2" in Path("train.log").read_text()
    assert {name: Path(name).read_bytes() for name in originals} == originals
    assert moetui_json("report", first.id)["failure"] is None
    assert Path(f"logs/moe-{second.slurm_id}.err").exists()


SHOWS = """#!/bin/bash -e
#SBATCH -N 2 --ntasks-per-node=1
#SBATCH --chdir=inner
trap 'echo USR1 >> ../seen' USR1
{
    pwd; umask; echo "$-" "$@"; trap -p | cut -c-12
    env | grep -v '^_=\\|SHLVL\\|MOETUI_JOB\\|JOB_\\?ID\\|_PID=' | sort
    srun -N1 -n1 printenv SLURM_STEP_ID
    scontrol show job $SLURM_JOB_ID | grep Command= | cut -d' ' -f4
} > ../seen
"""


def test_it_sees_what_it_sees_under_sbatch():
    lay_out(f"==> train.sh\n{SHOWS}==> inner/x\n")
    subprocess.run(["sbatch", "--wait", "train.sh", "a b"], check=True, env=os.environ)
    alone = Path("seen").read_text()
    job = store.wait(launch(variables={"1": "a b"}))
    assert (job.state, Path("seen").read_text()) == ("succeeded", alone)
    assert job.log.resolve() == Path(f"inner/slurm-{job.slurm_id}.out").resolve()


def test_a_queued_job_runs_its_files_as_they_were():
    lay_out(
        "==> train.sh\n#!/bin/bash\n#SBATCH --hold\n. ./a\nsrun bash b\n"
        "==> a\necho a\n==> b\necho $0\n"
    )
    job = launch()
    for name in ("train.sh", "a", "b"):
        Path(name).write_text("echo changed\n")
    subprocess.run(["scontrol", "release", job.slurm_id], check=True)
    assert store.wait(job).log.read_text().split("\n")[1:] == ["a", "b", ""]


def test_an_arrays_tasks_all_run_and_are_listed():
    lay_out("#!/bin/bash\n#SBATCH --array=0-2\necho task $SLURM_ARRAY_TASK_ID\n")
    job = store.wait(launch())
    eventually(lambda: len([*Path().glob("slurm-*.out")]) == 3)
    assert job.state == "succeeded"
    assert job.log.read_text().startswith("task ")
