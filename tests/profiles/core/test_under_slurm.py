from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.slurm import client
from profiles.actions import gate
from profiles.core import profile
from tests.support import moetui, moetui_json


def prepared(*sets, words=("true",)):
    return gate.prepare(gate.command_profile(words).overridden(sets, []))


@pytest.mark.parametrize(
    ("setting", "rule", "blocks"),
    [
        ("env.CUDA_VISIBLE_DEVICES=0,1", "slurm-devices", False),
        ("launch.slurm.array=0-3", "sbatch-option", True),
        ("launch.slurm.wait=true", "sbatch-option", True),
        ("launch.srun.output=x.log", "other-log", False),
    ],
)
def test_options_that_would_surprise(slurm, setting, rule, blocks):
    found = prepared("launch.backend=slurm", setting)
    assert ([finding.rule for finding in found.findings], found.is_blocked) == ([rule], blocks)


def test_a_plain_command_asks_for_gpus_only_if_told_to(slurm):
    assert "gpus" not in prepared("launch.backend=slurm", "launch.nodes=2").script
    assert "--gpus-per-node=4" in prepared("launch.backend=slurm", "launch.procs_per_node=4").script


def test_a_line_break_cannot_reach_the_batch_script(slurm):
    with pytest.raises(UserError, match="line break"):
        prepared("launch.backend=slurm", "launch.slurm.comment=a\ntouch pwned")


def test_without_slurm_nothing_is_launched():
    done = moetui("run", "--set=launch.backend=slurm", "--", "true", status=1)
    assert "no sbatch" in done.stderr
    assert moetui_json("jobs", "--all") == []


def test_only_heavy_local_work_burdens_a_login_node(slurm, monkeypatch):
    tiny = profile.load("tiny-moe").overridden(["launch.setup=true"], [])
    assert gate.prepare(tiny).burdens_the_login_node
    assert gate.prepare_rehearsal(tiny).burdens_the_login_node
    assert prepared(words=["/env/bin/torchrun", "x.py"]).burdens_the_login_node
    assert not prepared(words=["srun", "python", "x.py"]).burdens_the_login_node
    assert not prepared().burdens_the_login_node
    assert not gate.prepare(tiny.overridden(["launch.backend=slurm"], [])).burdens_the_login_node
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert not gate.prepare(tiny).burdens_the_login_node


def test_the_built_in_trainer_leaves_a_login_nodes_gpus_alone(slurm, monkeypatch):
    tiny = profile.load("tiny-moe").overridden(["launch.setup=true"], [])
    assert gate.prepare(tiny).plan.env["CUDA_VISIBLE_DEVICES"] == ""
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "CUDA_VISIBLE_DEVICES" not in gate.prepare(tiny).plan.env


def test_a_link_from_the_systems_folder_to_a_sites_slurm_counts(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: "/usr/bin/sbatch")
    assert not client.is_present()
    monkeypatch.setattr(Path, "resolve", lambda _: Path("/opt/slurm/bin/sbatch"))
    assert client.is_present()
