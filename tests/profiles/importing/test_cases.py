"""Scripts whose launches were recorded under bash 5.2, with stub launchers."""

import json
import shutil
from pathlib import Path

import pytest

from engines.jobs.words import Expand
from profiles.actions import importing
from profiles.core import profile
from profiles.importing import writing
from tests.support import DATA

SCRIPTS = DATA / "scripts"
CASES = sorted(path.stem for path in SCRIPTS.glob("*.sh"))
COMPLETE = [name for name in CASES if not name.startswith("unresolved")]


def expected(name):
    return json.loads((SCRIPTS / f"{name}.expected.json").read_text("utf-8"))


def only_launch(name, **variables):
    (launch,) = importing.read(SCRIPTS / f"{name}.sh", variables).launches
    return launch


def parted(words):
    return [p for word in words for p in (word.split("=", 1) if word[:2] == "--" else [word])]


@pytest.mark.parametrize("name", COMPLETE)
def test_the_launches_are_those_of_bash(name):
    found = importing.read(SCRIPTS / f"{name}.sh")
    assert not found.unresolved
    assert [
        {
            "world_size": launch.world_size,
            "script": launch.script,
            "args": list(launch.args),
            "env": {key: value for key, value in launch.env.items() if isinstance(value, str)},
        }
        for launch in found.launches
    ] == expected(name)


@pytest.mark.parametrize("name", COMPLETE)
def test_the_profiles_say_the_same_and_sort_in_order(name):
    written = writing.write(importing.read(SCRIPTS / f"{name}.sh"), Path("out"))
    assert written == sorted(Path("out").iterdir())
    for path, launch in zip(written, expected(name), strict=True):
        spec = profile.load(str(path)).spec()
        assert (spec.words, spec.extra_args) == (parted(launch["args"]), [])
        assert spec.launch.nodes * spec.launch.procs_per_node == launch["world_size"]
        assert launch["env"].items() <= spec.env.items()


@pytest.mark.parametrize("name", sorted(set(CASES) - set(COMPLETE)))
def test_what_a_program_gives_is_asked_for(name):
    (wanted,) = expected(name)["unresolved"]
    assert [each.name for each in only_launch(name).unresolved] == [wanted]
    answered = only_launch(name, **{wanted: "4"})
    assert not answered.unresolved
    assert answered.args == tuple(
        "4" if isinstance(w, Expand) else w for w in only_launch(name).args
    )


def test_nothing_is_run():
    shutil.copy(SCRIPTS / "side_effect_marker.sh", "marker.sh")
    found = importing.read(Path("marker.sh"))
    assert [path.name for path in Path.cwd().iterdir()] == ["marker.sh"]
    assert found.left_out == [f"marker.sh:{line}: touch executed.marker" for line in (6, 7)]


def test_slurm_options_and_the_container_are_kept():
    values = only_launch("sbatch_one_task_per_gpu").values
    assert {key[1:]: value for key, value in values.items() if key[0] == "launch"} == {
        ("backend",): "slurm",
        ("nodes",): "2",
        ("procs_per_node",): "8",
        ("launcher",): "srun",
        ("wrapper",): ["numactl", "--interleave=all"],
        ("cwd",): str(SCRIPTS.resolve()),
        ("setup",): ["export STAMP=$(date +%Y%m%d-%H%M)"],
        ("slurm", "job-name"): "moe-tasks",
        ("slurm", "gpus-per-node"): "8",
        ("slurm", "signal"): "TERM@300",
        ("srun", "label"): True,
        ("srun", "unbuffered"): True,
        ("srun", "mpi"): "pmix",
        ("srun", "container-image"): "/images/train.sqsh",
        ("srun", "container-mounts"): "/data:/data",
        ("srun", "output"): Expand("logs/%x_%j_${STAMP}.log"),
    }


def test_set_up_lines_and_references_are_kept():
    assert only_launch("sbatch_srun_torchrun").values["launch", "setup"] == [
        "module load cuda/12.6",
        "ulimit -c 0",
    ]
    python_path = only_launch("source_sibling").values["env", "PYTHONPATH"]
    assert python_path == Expand("/opt/Megatron-LM:${PYTHONPATH}")
