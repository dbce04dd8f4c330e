"""What an edit does to a script's text, and when it is refused."""

import codecs
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import store
from profiles.actions import gate, verdicts
from profiles.actions.draft import Draft
from profiles.core import profile
from profiles.kinds.script import edits
from tests.profiles.kinds.script.running import (
    as_a_job,
    ended,
    launch,
    lay_out,
    trainings,
    value_of,
)
from tests.support import moetui

RUN = "torchrun t.py --num-layers 4"


def edited(text, *sets):
    """`-key` removes."""
    lay_out(text)
    removals = [each[1:] for each in sets if each[0] == "-"]
    chosen = profile.load("train.sh").overridden([s for s in sets if s[0] != "-"], removals)
    return edits.edited(chosen.spec()).text


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (f"LR=1\n{RUN} --lr $LR", "megatron.lr=2", f"LR=2\n{RUN} --lr $LR"),
        (f"LR=1\n{RUN} --lr $LR --save o$LR", "megatron.lr=2", f"LR=1\n{RUN} --lr 2 --save o$LR"),
        (f"export LR=1\n{RUN} --lr $LR", "megatron.lr=2", f"export LR=1\n{RUN} --lr 2"),
        (f"{RUN} --lr 1 --lr 3", "megatron.lr=2", f"{RUN} --lr 1 --lr 2"),
        (f"{RUN} --lr 1 --lr 3", "-megatron.lr", RUN),
        (f"{RUN} --lr=1 --min-lr 1", "megatron.lr=2", f"{RUN} --lr=2 --min-lr 1"),
        (f"{RUN} --lr 1 $(more)", "megatron.lr=2", f"{RUN} --lr 2 $(more) --lr 2"),
        (f"{RUN} --lr $(awk 'BEGIN {{print 1}}')", "megatron.lr=2", f"{RUN} --lr 2"),
        (f"{RUN} \\\n  --bf16\necho", "-megatron.bf16", f"{RUN}\necho"),
        (f"A=(\n  --bf16  # why\n)\n{RUN} ${{A[@]}}", "-megatron.bf16", f"A=(\n)\n{RUN} ${{A[@]}}"),
        (f"{RUN} > log", "megatron.bf16=true", f"{RUN} --bf16 > log"),
        (RUN, 'megatron.save={ expand = "$HOME/a" }', f'{RUN} --save "${{HOME}}/a"'),
        (RUN, 'extra_args=["-x", "y"]', f"{RUN} -x y"),
        (f"export P=1\n{RUN} --seed $P", "env.P=2", f"export P=1\nP=2 {RUN} --seed $P"),
        (f"export P=1\n{RUN} --seed $P", "-env.P", f"export P=1\nenv -u P {RUN} --seed $P"),
        (f"srun --export=NONE {RUN}", "env.A=1", f"srun --export=NONE env A=1 {RUN}"),
        (f"#SBATCH -t 5 -N 2\n{RUN}", "-launch.slurm.time", f"#SBATCH -N 2\n{RUN}"),
        (
            f"#SBATCH -t 5\n{RUN}",
            "launch.slurm.qos=a b",
            f'#SBATCH -t 5\n#SBATCH --qos="a b"\n{RUN}',
        ),
        (f"sbatch -t 5 --wrap '{RUN}'", "launch.slurm.time=9", f"sbatch -t 9 --wrap '{RUN}'"),
        (f"srun -l {RUN}", "launch.srun.mpi=pmix", f"srun --mpi=pmix -l {RUN}"),
        (RUN, "launch.torchrun.tee=3", "torchrun --tee=3 t.py --num-layers 4"),
        ("megatron sft --lr 1 --bf16 true", "-megatron.bf16", "megatron sft --lr 1 --bf16 false"),
        ("megatron sft --min_lr 1", "megatron.min-lr=2", "megatron sft --min_lr 2"),
        (
            "megatron sft --lr 1",
            "megatron.use-flash-attn=true",
            "megatron sft --lr 1 --use_flash_attn true",
        ),
    ],
)
def test_the_text(before, edit, after):
    assert edited(before, edit) == after


@pytest.mark.parametrize(
    "script",
    [
        "#SBATCH -N 2 --gres=gpu:a100:8\n"
        "srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 t.py",
        "#SBATCH -N2 -n2 --gpus-per-node=8\nN=2\n"
        "srun -N2 torchrun --nnodes=$N --nproc-per-node=8 t.py",
        "#SBATCH -N 2 --ntasks-per-node 8\nexport WORLD_SIZE=16\nsrun python pretrain_gpt.py",
        "#SBATCH -N 2 -n 16\nmpirun -np 16 --npernode 8 python pretrain_gpt.py",
        "sbatch <<E\n#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=8\n"
        "srun python pretrain_gpt.py\nE",
        "deepspeed --num_nodes 2 --num_gpus 8 pretrain_gpt.py",
        "NNODES=2 NPROC_PER_NODE=8 megatron sft --lr 1",
        "python3 train.py --actor-num-nodes 2 --actor-num-gpus-per-node 8",
    ],
)
def test_another_size_leaves_no_count_behind(script):
    text = edited(script, "launch.nodes=3", "launch.procs_per_node=4")
    Path("train.sh").write_text(text)
    assert verdicts.of_file("train.sh", [], [], {})[0].world_size == 12
    assert "8" not in text
    assert "16" not in text


def test_an_edit_holds_on_the_branch_that_is_not_taken_yet(stand_ins):
    lay_out(
        "#SBATCH -t 5\nif [ -f tracker ]; then MORE='--lr 5 --finetune'; fi\n"
        f"if python probe.py; then {RUN} --lr 1 $MORE; else {RUN} --lr 4; fi"
    )
    stand_ins.held.touch()
    job = launch(["megatron.lr=2"], ["megatron.finetune"])
    Path("tracker").touch()
    stand_ins.held.unlink()
    ended(job)
    call = trainings(stand_ins.take())[-1]
    assert (value_of("lr", call), value_of("finetune", call)) == (["2"], None)


@pytest.mark.parametrize(
    ("script", "edit", "cause"),
    [
        ("echo hello", "megatron.lr=1", "finds no launch"),
        (f"{RUN}; fi", "megatron.lr=1", "cannot follow the script: train.sh:1: syntax error"),
        (RUN, "launch.slurm.time=5", "no #SBATCH lines"),
        (RUN, "launch.srun.mpi=pmix", "does not go through srun"),
        (
            f"{RUN} --save o$(x)",
            'megatron.save={ expand = "p${LINE_1}" }',
            "is computed",
        ),
        (RUN, "launch.python=python3", "chooses that itself"),
        (f"ssh a {RUN}", "launch.nodes=2", "own list of hosts"),
        ("deepspeed --num_nodes 2 --num_gpus 1 train.py", "env.A=1", ".deepspeed_env"),
        (
            f'A="--lr $(x)"; python convert.py $A; B="{RUN} $A"; sh -c "$B"',
            "-megatron.lr",
            "shared",
        ),
        (
            f"==> train.sh\ndocker run i bash in.sh\n==> in.sh\nexport HF_TOKEN=abcdefgh\n{RUN}",
            "megatron.num-layers=2",
            "no safe way",
        ),
    ],
)
def test_what_cannot_hold_is_refused_even_by_force(script, edit, cause, stand_ins):
    lay_out(script)
    stand_ins.add("docker", "#!/bin/sh\n")
    option = f"--unset={edit[1:]}" if edit[0] == "-" else f"--set={edit}"
    assert cause in moetui("run", "train.sh", option, "--force", status=2).stderr
    assert store.list_jobs() == []


def test_a_script_that_cannot_be_followed_runs_as_it_is(stand_ins):
    lay_out(f"select x in a; do :; done < /dev/null\ncoproc cat\n{RUN}")
    assert trainings(as_a_job(stand_ins)[0])[0].args == ["t.py", "--num-layers", "4"]


def test_variables_and_arguments_reach_the_script(stand_ins):
    lay_out(f'OUT=$2\nN=$(nproc)\n{RUN} --save "$OUT" --lr ${{LR:-1}} --seed $N --load "$1"')
    calls, _ = as_a_job(stand_ins, variables={"OUT": "a b", "LR": "2", "N": "999", "1": "$x"})
    (call,) = trainings(calls)
    assert call.args[3:] == ["--save", "a b", "--lr", "2", "--seed", "999", "--load", "$x"]
    assert "OUT" not in call.env


@pytest.mark.parametrize(
    ("script", "variables", "rule"),
    [(f"EP=8\n{RUN} --seed $EP", {"EP": "4"}, "overridden"), (f"{RUN} --save $1", {}, "arguments")],
)
def test_a_value_that_would_not_reach_it_blocks_the_launch(script, variables, rule):
    lay_out(script)
    prepared = gate.prepare(profile.load("train.sh").with_variables(variables))
    assert [found.rule for found in prepared.findings if found.severity == "error"] == [rule]


def test_crlf_and_a_bom_run_as_a_clean_file_does_and_are_kept_when_written_back(stand_ins):
    Path("train.sh").write_bytes(codecs.BOM_UTF8 + f". ./lr\r\n{RUN} \\\r\n $L\r\n".encode())
    Path("real").write_bytes(b"L='--lr 1'\r\n")
    Path("real").chmod(0o640)
    Path("lr").symlink_to("real")
    assert trainings(as_a_job(stand_ins)[0])[0].args[-2:] == ["--lr", "1"]
    moetui("diff", "train.sh", "--set=megatron.lr=2", "--set=megatron.num-layers=5", "--write")
    assert Path("train.sh").read_bytes().startswith(codecs.BOM_UTF8 + b". ./lr\r\n")
    assert b"--num-layers 5 \\\r\n" in Path("train.sh").read_bytes()
    assert (Path("real").read_bytes(), Path("real").stat().st_mode & 0o777) == (
        b"L='--lr 2'\r\n",
        0o640,
    )


def test_a_saved_profile_holds_only_the_edits_and_never_replaces_the_script():
    lay_out(f"{RUN} --bf16")
    draft = Draft(Path("train.sh").absolute())
    draft.set({("megatron", "lr"): "2"})
    draft.unset(("megatron", "bf16"))
    with pytest.raises(UserError, match="your script"):
        draft.save()
    saved = profile.load(str(draft.save_copy("mine")))
    assert {key[-1] for key in saved.values} == {"format", "source", "lr", "bf16"}
    assert saved.script() == f"{RUN} --lr 2"
    assert Path("train.sh").read_text() == f"{RUN} --bf16"


def test_a_file_of_secrets_is_not_copied(stand_ins):
    lay_out(f"==> train.sh\n#SBATCH -t 5\n. ./keys\n{RUN}\n==> keys\nexport HF_TOKEN=abcdefgh123\n")
    job = launch(["megatron.lr=2"])
    assert trainings(stand_ins.take())[0].env["HF_TOKEN"] == "abcdefgh123"
    assert not [
        p for p in job.folder.path.rglob("*") if p.is_file() and b"abcdefgh" in p.read_bytes()
    ]


def test_a_flag_that_only_a_program_gives_cannot_be_removed():
    lay_out(f"MORE=$(python flags.py)\n{RUN} --lr 1 $MORE")
    with pytest.raises(UserError, match="comes from a program's output"):
        launch([], ["megatron.swiglu"])


def test_a_variable_from_unread_set_up_is_removed(stand_ins):
    lay_out(f'eval "$(base64 -d <<< ZXhwb3J0IExPVUQ9MQo=)"\n{RUN}')
    for removals, has_it in (([], True), (["env.LOUD"], False)):
        ended(launch([], removals))
        assert ("LOUD" in trainings(stand_ins.take())[-1].env) == has_it


def test_an_edit_holds_over_a_file_that_the_script_writes_anew(stand_ins):
    lay_out(
        f"==> train.sh\nshuf --output=lr.env new.env\n. ./lr.env\n{RUN} --lr $LR\n"
        "==> lr.env\nLR=2\n==> new.env\nLR=3\n"
    )
    ended(launch(["megatron.lr=2"]))
    assert value_of("lr", trainings(stand_ins.take())[-1]) == ["2"]
