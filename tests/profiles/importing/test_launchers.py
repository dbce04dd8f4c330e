"""How a launch is started, and where its words go in the profile."""

from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.actions import importing
from profiles.core import profile
from profiles.core.profile import Profile
from profiles.document.values import Number, nested
from profiles.importing import writing

JOB = "#SBATCH -N2 --gres=gpu:a100:4\n"
PY = "python pretrain_gpt.py"


def settings(found):
    Profile(found.name, found.values, {}).script()  # it is valid, and can be exported
    return {key: value for key, value in nested(found.values)["launch"].items() if key != "cwd"}


@pytest.mark.parametrize(
    ("script", "world_size"),
    [
        (PY, 1),
        ("torchrun --nproc 3 --nnodes=1:4 t.py", 12),
        (
            "python3.11 -u -W ignore -m torch.distributed.launch --use_env --nproc_per_node=2 t.py",
            2,
        ),
        ("CUDA_VISIBLE_DEVICES=0,1,2 torchrun --nproc-per-node gpu t.py", 3),
        (f"mpirun -np 6 {PY}", 6),
        (f"srun -N 2 -n 6 {PY}", 6),
        (f"{JOB}srun torchrun --nnodes $SLURM_NNODES --nproc-per-node auto t.py", 8),
        (f"{JOB}srun --ntasks-per-node $SLURM_GPUS_ON_NODE {PY}", 8),
        (f"{JOB}#SBATCH --ntasks=8\nsrun -N1 -n2 {PY}", 2),
        (f"{JOB}echo\n#SBATCH --ntasks=8\n #SBATCH -n 6\nsrun {PY}", 2),
        (f"sbatch -N 3 --ntasks-per-node 2 --wrap 'srun {PY}'", 6),
        (f"cat > j.sh <<E\n{JOB}srun {PY}\nE\nid=$(sbatch --parsable -N4 j.sh)", 4),
        (f'[ -z "$SLURM_JOB_ID" ] && exec sbatch -n 5 "$0"; srun {PY}', 5),
    ],
)
def test_world_size(launch, script, world_size):
    found = launch(script)
    assert (found.world_size, found.unresolved) == (world_size, [])
    assert settings(found)


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("torchrun --nproc_per_node auto t.py", "NPROC_PER_NODE"),
        ("torchrun --nnodes $SLURM_NNODES t.py", "SLURM_NNODES"),
        ("#SBATCH -N1\ntorchrun --nproc_per_node $SLURM_GPUS_ON_NODE t.py", "SLURM_GPUS_ON_NODE"),
        (f"N=$(nproc); sbatch -N $N --wrap 'srun {PY}'", "N"),
        (f"N=$(nproc); srun -n $N {PY}", "N"),
    ],
)
def test_a_size_that_only_the_node_knows_is_asked_for(launch, script, name):
    found = launch(script)
    assert (found.world_size, [each.name for each in found.unresolved]) == (None, [name])
    assert settings(found)
    assert launch(script, {name: "3"}).world_size == 3


def test_prefixes_go_and_wrappers_stay(launch):
    found = launch(
        'eval "$(conda shell.bash hook)"; conda activate moe\n'
        "time setsid env -u X A=1 nsys profile -o 'a b' singularity exec i.sif bash -c"
        " 'B=2 exec /env/bin/torchrun --tee 3 t.py'"
    )
    assert found.env == {"A": "1", "B": "2"}
    assert settings(found) == {
        "procs_per_node": "1",
        "python": "/env/bin/python",
        "wrapper": ["nsys", "profile", "-o", "a b", "singularity", "exec", "i.sif"],
        "setup": ['eval "$(conda shell.bash hook)"', "conda activate moe"],
        "torchrun": {"tee": "3"},
    }


def test_sbatch_lines_are_read_as_sbatch_reads_them(launch):
    found = launch(
        "#!/bin/bash\n\n#SBATCH -J 'a b' -t10 # --mem=1\n##SBATCH -p no\n"
        '#SBATCH --exclusive --comment="c#\\"d" -A $X --export=ALL,V=1\nRUN '
    )
    assert found.env == {"V": "1"}
    assert settings(found)["slurm"] == {
        "job-name": "a b",
        "time": "10",
        "exclusive": True,
        "comment": 'c#"d',
        "account": "$X",
        "gpus-per-node": False,
    }


def test_flags_are_typed_and_keep_their_spelling(launch):
    found = launch(
        "RUN --lr=1E-4 --min-lr .5 --split 100 --data-path 1 a --bf16 --own -1 --save ''"
    )
    flags = nested(found.values)["megatron"]
    assert flags == {
        "lr": "1E-4",
        "min-lr": ".5",
        "split": "100",
        "data-path": ["1", "a"],
        "bf16": True,
        "own": "-1",
        "save": "",
    }
    assert [name for name, value in flags.items() if isinstance(value, Number)] == ["lr", "own"]


@pytest.mark.parametrize(
    ("written", "extra"),
    [
        ("--seed 1 --bf16 --seed 2", "--seed 1 --seed 2"),
        ("--own=1 --bf16 --num_layers 2 --save=-x", "--own=1 --num_layers 2 --save=-x"),
        ("--fp16 stray --bf16 --seed 1 -x 2", "--fp16 stray --seed 1 -x 2"),
        ("config.yaml --bf16", "config.yaml --bf16"),
        ("--bf16 -- --seed 1", "-- --seed 1"),
    ],
)
def test_what_a_table_cannot_hold_goes_to_extra_args(launch, written, extra):
    found = launch(f"RUN {written}")
    assert found.args == tuple(written.split())
    assert found.values["extra_args",] == extra.split()
    assert sorted(Profile("p", found.values, {}).spec().words) == sorted(found.args)


def test_the_rendezvous_of_a_slurm_job_is_left_to_the_export(launch):
    found = launch(
        f"{JOB}H=$(scontrol show hostnames | head -1)\n"
        'srun bash -c "torchrun --nnodes 2 --master_addr $H --node_rank \\$SLURM_PROCID t.py"'
    )
    assert settings(found)["torchrun"] == {"node-rank": Expand("${SLURM_PROCID}")}


def test_files_sort_in_launch_order_and_never_overwrite(read):
    found = read("for i in {1..11}; do RUN --seed $i; done")
    first, second = writing.write(found, Path("out")), writing.write(found, Path("out"))
    assert len({*first, *second}) == 22
    for paths in (first, second):
        seeds = [profile.load(str(path)).values["megatron", "seed"] for path in sorted(paths)]
        assert seeds == [str(seed) for seed in range(1, 12)]


def test_a_bundled_profiles_name_is_not_taken():
    Path("tiny-moe.sh").write_text("torchrun t.py")
    assert writing.write(importing.read(Path("tiny-moe.sh")), Path()) == [Path("tiny-moe-2.toml")]


def test_one_unresolved_launch_keeps_all_from_being_written(read):
    with pytest.raises(
        UserError, match=r"s\.sh:2: S comes from \$\(probe\); give it with --var S="
    ):
        writing.write(read("RUN --seed 1\nS=$(probe); RUN --seed $S"), Path("out"))
    assert not Path("out").exists()
