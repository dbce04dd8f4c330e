"""The sbatch script of a Slurm profile, run with a stand-in for srun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.core.profile import Profile
from tests.support import AWKWARD

# One task, the last of eight, after recording its options.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do echo "$1" >> srun.txt; shift; done
SLURM_NODEID=1 SLURM_PROCID=7 SLURM_LOCALID=3 SLURM_NTASKS=8 exec "$@"
"""
RECORD = f"""#!{sys.executable}
import json, os, sys
json.dump([sys.argv[1:], dict(os.environ)], open("seen.json", "w"))
"""


def cluster(*sets, values=None):
    sizes = ["launch.backend=slurm", "launch.nodes=2", "launch.procs_per_node=4"]
    return Profile("p", {("script",): "t.py"} | (values or {}), {}).overridden([*sizes, *sets], [])


def directives(profile):
    return [line[8:] for line in profile.script().split("\n") if line.startswith("#SBATCH ")]


def run(profile):
    stubs = {"srun": SRUN, "hostname": "#!/bin/sh\necho n1"}
    for name, text in (stubs | {"torchrun": RECORD, "python3": RECORD}).items():
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    env = {"PATH": f"{Path.cwd()}:{os.defpath}", "SLURM_JOB_ID": "12345", "SLURM_NODEID": "0"}
    subprocess.run(["bash", "-c", profile.script()], env=env, check=True)
    return json.loads(Path("seen.json").read_text())


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        ([], "--nodes=2 --ntasks-per-node=1 --gpus-per-node=4"),
        (["launch.launcher=srun"], "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4"),
        (["launch.slurm.gres=gpu:h100:4"], "--gres=gpu:h100:4 --nodes=2 --ntasks-per-node=1"),
        (["launch.slurm.gpus-per-node=false"], "--nodes=2 --ntasks-per-node=1"),
    ],
)
def test_the_request(sets, expected):
    assert directives(cluster(*sets)) == expected.split()


def test_torchrun_meets_on_the_first_node():
    argv, _ = run(
        cluster("launch.srun.container-image=/a b.sqsh", values={("extra_args",): AWKWARD})
    )
    assert Path("srun.txt").read_text() == "--container-image=/a b.sqsh\n"
    options = "--nnodes 2 --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint n1:22345"
    assert argv == [*options.split(), "--rdzv-id", "12345", "t.py", *AWKWARD]


def test_a_static_rendezvous_has_the_rank_of_each_node():
    values = {("launch", "wrapper"): ["env", Expand("A=${OWN}")]}
    argv, env = run(
        cluster("launch.torchrun.master-port=6000", "launch.setup=OWN=1", values=values)
    )
    assert argv[4:] == "--master-addr n1 --master-port 6000 --node-rank 1 t.py".split()
    assert env["A"] == "1"


def test_under_srun_each_task_is_a_rank():
    values = {("extra_args",): AWKWARD, ("env", "CACHE"): Expand("/c/$SLURM_LOCALID")}
    argv, env = run(cluster("launch.launcher=srun", values=values))
    assert argv == ["t.py", *AWKWARD]
    names = "RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT CACHE".split()
    assert [env[name] for name in names] == ["7", "3", "8", "n1", "22345", "/c/3"]
    assert not Path("pwned").exists()


@pytest.mark.parametrize("value", ["a\ntouch pwned", Expand("$HOME")])
def test_what_sbatch_cannot_read_is_refused(value):
    with pytest.raises(UserError, match=r"launch\.slurm\.comment"):
        cluster(values={("launch", "slurm", "comment"): value}).script()
