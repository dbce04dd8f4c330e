"""The sbatch script of a Slurm profile, run with a stand-in for srun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.actions import checks, importing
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
        ([], "--nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=16 --mem=128G"),
        (
            ["launch.launcher=srun"],
            "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=4 --mem=128G",
        ),
        (
            ["launch.slurm.gres=gpu:4", "launch.slurm.exclusive=true"],
            "--gres=gpu:4 --exclusive --nodes=2 --ntasks-per-node=1",
        ),
        (["launch.slurm.gpus-per-node=false"], "--nodes=2 --ntasks-per-node=1"),
    ],
)
def test_the_request(sets, expected):
    assert directives(cluster(*sets)) == expected.split()


def test_torchrun_meets_on_the_first_node():
    argv, _ = run(
        cluster("launch.srun.container-image=/a b.sqsh", values={("extra_args",): AWKWARD})
    )
    assert Path("srun.txt").read_text().splitlines() == [
        "--container-image=/a b.sqsh",
        f"--container-mounts={Path.cwd()}:{Path.cwd()}",
        f"--container-workdir={Path.cwd()}",
        "--kill-on-bad-exit=1",
    ]
    options = "--nnodes 2 --nproc-per-node 4 --master-addr n1 --master-port 22345 --node-rank 1"
    assert argv == [*options.split(), "t.py", *AWKWARD]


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


def test_a_mounted_checkpoint_is_found_on_the_host():
    mounts = f"launch.srun.container-mounts=/big/ckpt:/ckpt:rw,{Path.cwd()}:/code"
    chosen = cluster("launch.srun.container-image=x", mounts, "env.A=1")
    assert (chosen.spec().path_of("/ckpt/a"), chosen.spec().path_of("b")) == (
        Path("/big/ckpt/a"),
        Path.cwd() / "b",
    )
    assert {"--container-workdir=/code", "--container-env=A"} <= {*chosen.script().split()}


@pytest.mark.parametrize(
    "sets",
    [
        "slurm.ntasks-per-node=8",
        "slurm.nodes=3",
        "launcher=srun slurm.gpus-per-task=1",
        "slurm.gres=gpu:4 slurm.gpus-per-node=4",
        "slurm.gpus-per-node=8",
        "torchrun.master-addr=localhost",
        "torchrun.node-rank=0",
    ],
)
def test_a_request_that_contradicts_itself_is_named_with_a_fix(sets):
    chosen = cluster(*(f"launch.{each}" for each in sets.split()))
    (finding,) = checks.check(chosen)
    assert finding.rule == "slurm-request"
    assert checks.check(chosen.overridden([], finding.fix)) == []


@pytest.mark.parametrize("sets", [["launch.slurm.signal=B:USR1@300"], ["launch.setup=trap : USR1"]])
def test_what_passes_signals_on_is_not_imported(sets):
    Path("a.sh").write_text(script := cluster(*sets).script())
    found = importing.read(Path("a.sh"))
    assert found.left_out == []
    assert Profile("p", found.launches[0].values, {}).script() == script
