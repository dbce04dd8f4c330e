"""A grid on real Slurm."""

from pathlib import Path

import pytest

from engines.jobs import store
from tests.support import eventually, moetui_json

SCRIPT = """#!/bin/bash
#SBATCH --cpus-per-task=1
#SBATCH --mem=50M
#SBATCH --output=run.out
echo "point $N"
touch began-$N
until [ -e end-$N ]; do sleep 0.1; done
exit 1
"""


def begun():
    return sorted(path.name[-1] for path in Path().glob("began-*"))


@pytest.mark.rig
@pytest.mark.usefixtures("cluster")
def test_a_cap_holds_past_a_failure_and_the_group_stops_as_one():
    Path("train.sbatch").write_text(SCRIPT)
    jobs = moetui_json("run", "train.sbatch", "--grid=N=1,2,3,4,5", "--at-once=2")
    eventually(lambda: begun() == ["1", "2"])
    Path("end-1").touch()
    eventually(lambda: "3" in begun())
    moetui_json("stop", jobs[0]["group"])
    states = [store.wait(store.find(job["id"])).state for job in jobs]
    assert states == ["failed", *["stopped"] * 4]
    assert begun() == ["1", "2", "3"]
    assert len([*Path().glob("run.*.N-?.out")]) == 3
