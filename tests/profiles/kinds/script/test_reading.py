"""Finding the launch, its size and its folder."""

import json
import os
from pathlib import Path

import pytest

from profiles.actions import importing, verdicts
from profiles.core import profile
from profiles.estimating import cases
from profiles.importing import writing
from tests.profiles.kinds.script.running import lay_out

PY = "pretrain_gpt.py --num-layers 4"
JOB = "#SBATCH -N 2 --gpus-per-node 4\n"
MODEL = (
    "torchrun pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 2"
    " --seq-length 64 --max-position-embeddings 64 --micro-batch-size 1"
)


def reports(text, **variables):
    lay_out(text)
    return verdicts.of_file("train.sh", [], [], variables)


@pytest.mark.parametrize(
    ("script", "world_size"),
    [
        (f"mpirun --allow-run-as-root -H a:4,b:4 -x A=1 python -u {PY}", 8),
        (f"printf 'a slots=8\\nb slots=8\\n' > h; mpirun --hostfile h python {PY}", 16),
        (f"{JOB}mpirun --map-by ppr:4:node python {PY}", 8),
        (f"mpirun --hostfile /no/hosts python {PY}", None),
        (f"#PBS -l select=3:mpiprocs=4\nmpiexec python {PY}", 12),
        (
            f"#PBS -l select=3\nN=$(uniq $PBS_NODEFILE | wc -l)\n"
            f"aprun -n $((N * 4)) ./r.sh python {PY}",
            12,
        ),
        (f"deepspeed --include a:0,1@b:0,1 {PY}", 4),
        (f"deepspeed --num_gpus=2 {PY}", 2),
        (f"deepspeed {PY}", None),
        (f"python -m deepspeed.launcher.runner --num_nodes 3 --num_gpus 2 {PY}", 6),
        (f"accelerate launch --use_megatron_lm --num_processes 16 --num_machines 2 {PY}", 16),
        (f"echo 'num_processes: 6' > a.yaml; accelerate launch --config_file a.yaml {PY}", 6),
        (f"{JOB}srun ft_launcher --ft-param-x 3 --nnodes=$SLURM_NNODES --nproc-per-node 4 {PY}", 8),
        (f"msrun --worker_num 16 --local_worker_num=8 --join=False {PY}", 16),
        (f"bcprun --nnodes 3 -p 4 --cmd 'cd /w; python {PY}'", 12),
        (f"bcprun -c 'python {PY}' -n 2 --npernode 8", 16),
        (f"bcprun -p 8 -c 'python {PY}'", None),
        (f"bcprun --env N=2 -c 'torchrun --nproc_per_node $N {PY}'", 2),
        (f"pdsh -w a,b 'torchrun --nnodes 2 --nproc_per_node 8 --node_rank %n {PY}'", 16),
        (
            f"for h in a b; do ssh -p 22 $h torchrun --nnodes 2 --master_addr $h {PY} & done; wait",
            2,
        ),
        (f"ssh a <<E\ncd /w\ntorchrun --nproc_per_node 4 {PY}\nE", 4),
        (f"{JOB}H=($(scontrol show hostnames))\ntorchrun --nnodes ${{#H[@]}} {PY}", 2),
        (f"docker run --gpus all -e N=4 image bash -c 'torchrun --nproc_per_node $N {PY}'", 4),
        (f"N=4; export N; docker exec c sh -c 'torchrun --nproc_per_node ${{N:-2}} {PY}'", 2),
        (f"enroot start --rw -m /a:/a image torchrun --nproc_per_node 8 {PY}", 8),
        (f"{JOB}srun -n 8 singularity exec i.sif ./with-rank {PY}", 8),
        (f"torchrun --nproc_per_node 2 --no-python numactl -l python {PY}", 2),
        (f"salloc -N 2 -n 16 srun python {PY}", 16),
        ("NPROC_PER_NODE=4 NNODES=2 megatron pt --micro_batch_size 1", 8),
        ("CUDA_VISIBLE_DEVICES=0,1 megatron sft --micro_batch_size 1", 2),
        ("megatron sft --micro_batch_size 1", None),
        ("python3 train.py --actor-num-nodes 4 --actor-num-gpus-per-node 4", 16),
        (f"python {PY}", 1),
        (f"python {PY} --tensor-model-parallel-size 2", None),
        (f"export WORLD_SIZE=4; python {PY} --tensor-model-parallel-size 2", 4),
        (f"#SBATCH -N FILL_IN\nsrun python {PY}", None),
        (f"while true; do torchrun --nproc_per_node 2 {PY}; sleep 60; done", 2),
        (f"{JOB}sbatch -d afterany:$SLURM_JOB_ID $0\nsrun -n 8 python {PY}", 8),
        (f"torchrun tools/convert.py --num-layers 1; torchrun --nproc_per_node 2 {PY}", 2),
    ],
)
def test_world_size(script, world_size):
    (report,) = reports(script)
    assert report.world_size == world_size
    assert world_size or report.ok is None


def test_an_inner_script_is_found_through_a_containers_mount():
    (report,) = reports(
        "==> train.sh\nsrun -n 4 --container-image=i --container-mounts=$PWD/bin:/w bash /w/go.sh\n"
        f"==> bin/go.sh\npython {PY}\n"
    )
    assert (report.where, report.world_size) == ("bin/go.sh:1", 4)


def test_a_batch_script_finds_itself_through_scontrol():
    (report,) = reports(
        f"==> train.sh\n{JOB}"
        f"me=$(scontrol show job $SLURM_JOB_ID | awk -F= '/Command=/{{print $2}}')\n"
        f"source $(dirname $me)/sizes\nsrun -n $N python {PY}\n==> sizes\nN=6\n"
    )
    assert report.world_size == 6


def test_the_callers_environment_counts(monkeypatch):
    monkeypatch.setenv("GPUS", "4")
    assert reports(f"torchrun --nproc_per_node ${{GPUS:-8}} {PY}")[0].world_size == 4


def test_arguments_are_asked_for_by_their_own_names():
    text = f"OUT=$1\nTOKENIZER=$2\ntorchrun {PY} --save $OUT --tokenizer-model $TOKENIZER --seed $3"
    assert reports(text)[0].unresolved == ["OUT", "TOKENIZER", "3"]
    (given,) = reports(text, OUT="o", **{"2": "t", "3": "7"})
    assert (given.unresolved, given.args[3::2]) == ([], ("o", "t", "7"))


def test_a_blank_in_a_published_script_is_asked_for():
    text = f"DATA=<Specify path>_text_document\ntorchrun {PY} --data-path $DATA"
    assert reports(text)[0].unresolved == ["DATA"]
    assert reports(text, DATA="/d")[0].args[-1] == "/d"
    assert "DATA=/d\n" in profile.load("train.sh").with_variables({"DATA": "/d"}).script()


def test_a_front_end_is_judged_on_its_layout_alone():
    flags = "--tensor_model_parallel_size 8 --expert_model_parallel_size"
    oks = [reports(f"NPROC_PER_NODE=16 megatron sft {flags} {n}")[0].ok for n in (16, 32)]
    assert oks == [None, False]


@pytest.mark.parametrize("stands_in", [".", "examples", "..", "other"])
def test_it_starts_where_its_relative_paths_lead(stands_in):
    lay_out(f"==> examples/go.sh\ntorchrun {PY}\n==> pretrain_gpt.py\n\n==> other/x\n")
    script, root = Path("examples/go.sh").absolute(), Path.cwd()
    os.chdir(stands_in)
    assert profile.load(str(script)).shown.values["launch", "cwd"] == str(root)


def test_without_a_sign_it_starts_where_the_user_stands():
    lay_out(f"==> examples/go.sh\ntorchrun /code/{PY}\n")
    assert profile.load("examples/go.sh").shown.values["launch", "cwd"] == str(Path.cwd())


def test_each_value_has_the_line_that_set_it():
    lay_out(
        "==> train.sh\n#SBATCH -t 5\n. ./sizes\nexport A=1\n# --lr 9\n"
        "if false; then L='--lr 2'; else\nL='--lr 1'; fi\ntorchrun t.py $L \\\n --num-layers $N\n"
        "==> sizes\nDEPTH=4\nN=$DEPTH\n"
    )
    places = profile.load("train.sh").shown.places
    keys = [
        ("launch", "slurm", "time"),
        ("env", "A"),
        ("megatron", "lr"),
        ("megatron", "num-layers"),
    ]
    assert [places[key] for key in keys] == ["train.sh:1", "train.sh:3", "train.sh:6", "sizes:1"]


@pytest.mark.parametrize(
    ("flags", "name", "content", "size"),
    [
        ("--tokenizer-model tok", "tok/config.json", json.dumps({"vocab_size": 700}), 700),
        ("--vocab-file v.json", "v.json", json.dumps({"a": 0, "b": 1, "c": 2}), 3),
        ("--tokenizer-model sp.model", "sp.model", "\n\x03\n\x01a" * 5 + "\x12\x01x", 5),
        (
            "--tokenizer-model tok",
            "tok/tokenizer.json",
            json.dumps({"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 8}]}),
            9,
        ),
        ("--tokenizer-type GPT2BPETokenizer --vocab-file gone", "x", "", 50257),
        ("--tokenizer-model tok", "tok/config.json", "{broken", 128000),
    ],
)
def test_an_estimate_needs_no_vocabulary_size(flags, name, content, size):
    lay_out(f"==> train.sh\n{MODEL} {flags}\n==> {name}\n{content}")
    forecast = cases.of(profile.load("train.sh")).forecast()
    assert forecast.estimate.run.vocab_size == size
    assert ("assumed" in forecast.notes[0]) == (size > 1000)


@pytest.mark.parametrize(
    "script",
    [
        f"{JOB}mpirun -np 8 python {PY}",
        f"docker run image torchrun {PY}",
        f"#PBS -l select=1\ntorchrun {PY}",
        f"srun --container-image=i bash -c 'cd /workspace; python {PY}'",
        f"deepspeed --num_gpus 2 {PY}",
        f"bcprun -n 2 -p 8 -c 'python {PY}'",
        f"[ -f ckpt/latest.txt ] && L='--load ckpt'\ntorchrun {PY} $L",
    ],
)
def test_import_keeps_a_script_that_it_cannot_convert(script):
    lay_out(script)
    found = importing.read(Path("train.sh"))
    (written,) = writing.write(found, Path("out"))
    assert "names the script as its source" in found.left_out[0]
    assert profile.load(str(written)).script() == script


@pytest.mark.parametrize(
    ("before", "flags", "ok"),
    [
        ("", "--data-path $(find /corpus -name '*.idx')", True),
        ("SHARDS=($(list-shards | sort))", "--train-data-path ${SHARDS[*]}", True),
        ("", "--data-path `list-shards` --num-attention-heads 3", False),
        ("", "--data-path /corpus/a $(more-options)", None),
        ("", "--data-path $CORPUS", None),
    ],
)
def test_data_that_a_program_lists_does_not_hold_up_the_verdict(before, flags, ok):
    assert reports(f"{before}\n{MODEL} {flags}")[0].ok is ok
