"""Values that only a program, the caller or the job can give."""

from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.importing.results import Unresolved

ASKED = [
    ("N=$(nproc); M=$((N * 2)); RUN --seed $M", {"N": "3"}, "--seed 6"),
    ("N=$(( $(nproc) / 2 )); RUN --seed $N", {"N": "3"}, "--seed 3"),
    ("N=`ls | wc -l`; RUN --seed ${N:-1}", {"N": "3"}, "--seed 3"),
    ("RUN --seed $(nproc)", {"LINE_1": "3"}, "--seed 3"),
    ('A="--seed $(nproc) --bf16"; RUN $A', {"LINE_1": "3"}, "--seed 3 --bf16"),
    ("A=$(./flags.py); RUN --bf16 $A", {"A": "--seed 3"}, "--bf16 --seed 3"),
    ("A=($(./flags.py)); RUN ${A[@]}", {"A": "--seed 3"}, "--seed 3"),
    ("A=($(./flags.py)); RUN --seed ${#A[@]}", {"A": "a b c"}, "--seed 3"),
    ("mapfile -t A < hosts; RUN --seed ${#A[@]}", {"A": "a b"}, "--seed 2"),
    ("read -p 'seed? ' S; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=$RANDOM; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=$(date +%s); RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("D=$(cat where.txt)/a; RUN --data-path $D", {"D": "/d/a"}, "--data-path /d/a"),
    ("if probe; then S=1; else S=2; fi; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=1; probe | grep -q x && S=2; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("N=$(nproc); [ $N -gt 4 ] && S=1 || S=2; RUN --seed $S", {"N": "3"}, "--seed 2"),
    ("G=$(probe); case $G in H*) S=1;; *) S=2;; esac; RUN --seed $S", {"G": "H1"}, "--seed 1"),
    ("A=(--a 1); if probe; then A+=(--b); fi; RUN ${A[@]}", {"LINE_1": "true"}, "--a 1 --b"),
    ('A="--a 1"; if ! probe; then A+=" --b"; fi; RUN $A', {"LINE_1": "true"}, "--a 1"),
    ("f() { probe && return; S=2; }; S=1; f; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("for i in 1 2; do S=$i; probe && break; done; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=0; for f in $(ls); do S=$((S + 1)); done; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=0; while probe; do S=$((S + 1)); done; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("S=$1; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("OUT=$1; RUN --save $OUT", {"OUT": "a"}, "--save a"),
    ("shift; RUN --data-path /d/$1", {"2": "a"}, "--data-path /d/a"),
    ("RUN --save ${1:?a folder}", {"1": "a"}, "--save a"),
    (': "${OUT:?}"; RUN --save $OUT', {"OUT": "a"}, "--save a"),
    ("set -u; RUN --seed $S", {"S": "3"}, "--seed 3"),
    ("RUN --seed $S --bf16", {"S": "3"}, "--seed 3 --bf16"),
    ("RUN --seed $((8 / S))", {"S": "2"}, "--seed 4"),
    ('[ -z "$D" ] && exit 1; RUN --data-path a$D', {"D": "b"}, "--data-path ab"),
    ("[ $# -lt 1 ] && { echo usage; exit 1; }; RUN --seed $1", {"1": "3"}, "--seed 3"),
    ("case $1 in a) S=1;; b) S=2;; *) exit 1;; esac; RUN --seed $S", {"1": "b"}, "--seed 2"),
    ("M=$1; if [ $M = a ]; then S=1; fi; RUN --seed $S", {"M": "a"}, "--seed 1"),
    ("source /no/such/file.env; RUN --bf16 $MORE", {"MORE": "--a"}, "--bf16 --a"),
    ('eval "$(./flags.py)"; RUN --seed 1$S', {"S": "3"}, "--seed 13"),
]


def test_a_job_arrays_choice_is_asked_for_as_it_is_written(launch):
    script = "#SBATCH --array=0-1\nT=(1 2)\nRUN --num-layers ${T[$SLURM_ARRAY_TASK_ID]}"
    (asked,) = launch(script).unresolved
    assert asked.source == "${T[$SLURM_ARRAY_TASK_ID]}"
    assert launch(script, {asked.name: "2"}).args == ("--num-layers", "2")


@pytest.mark.parametrize(("script", "answers", "args"), ASKED)
def test_it_is_asked_for_and_the_answer_is_used(launch, script, answers, args):
    assert [each.name for each in launch(script).unresolved] == list(answers)
    answered = launch(script, answers)
    assert (answered.unresolved, answered.args) == ([], tuple(args.split()))


@pytest.mark.parametrize(
    ("script", "args"),
    [
        ('RUN --bf16 $1 $EXTRA "$@"', "--bf16"),
        ('if [ "$1" = debug ]; then S=1; else S=2; fi; RUN --seed $S', "--seed 2"),
        ("S=$1; S=${S:-4}; RUN --seed $S", "--seed 4"),
        ('if [ -z "$1" ]; then S=4; else S=$1; fi; RUN --seed $S', "--seed 4"),
        ('export A="$A --bf16"; RUN $A', "--bf16"),
        ("if probe; then S=1; else S=1; fi; RUN --seed $S", "--seed 1"),
        ("S=1; probe || { S=2; exit 1; }; RUN --seed $S", "--seed 1"),
        ("until probe; do sleep 1; done; RUN --bf16", "--bf16"),
        ("while true; do probe && break; sleep 1; done; RUN --bf16", "--bf16"),
        ("while [ ! -f /no/ready ]; do sleep 1; done; RUN --bf16", "--bf16"),
        ("[ -d /no/data ] || exit 1; [ -f /no/file ] || exit 2; RUN --bf16", "--bf16"),
        ("set -e; test -d /no/data; cd /no/code || exit; RUN --bf16", "--bf16"),
        ("if [ -d /no/data ]; then RUN --bf16; else echo no; fi", "--bf16"),
        ("die() { exit 1; }; [[ -e /no/a ]] || die; [ -f /no/b ] && L=--a; RUN --b $L", "--b"),
        ("mkdir -p out; [ -d out ] && A=--a; [ -f s.sh ] && B=--b; RUN $A $B", "--a --b"),
        ("source /no/such/file.env; RUN --seed ${S:-4}", "--seed 4"),
        ("P=$(which python); $P -m torch.distributed.run train.py --bf16", "--bf16"),
    ],
)
def test_what_bash_settles_is_not_asked_for(launch, script, args):
    found = launch(script)
    assert (found.unresolved, found.args) == ([], tuple(args.split()))


def test_a_question_has_its_line_and_text(launch):
    found = launch("\nG=$(nvidia-smi -L | wc -l)\ntorchrun --nproc_per_node $G train.py")
    assert found.unresolved == [Unresolved("G", "s.sh:2", "$(nvidia-smi -L | wc -l)")]
    assert found.world_size is None


def test_ports_addresses_and_log_folders_do_not_block(read):
    found = read(
        "P=$(shuf -i 1-9 -n 1); H=$(probe); OUT=runs/$(git rev-parse HEAD); export GIT=$OUT\n"
        "torchrun --nnodes 2 --master_addr $H --master_port $P --node_rank $1 train.py"
        " --save $OUT --tensorboard-dir=tb/$(date +%F) --wandb-exp-name $(hostname)"
    )
    (launch,) = found.launches
    assert (launch.unresolved, launch.world_size, launch.env) == ([], 2, {})
    assert launch.values["megatron", "save"] == Expand("${OUT}")
    assert launch.values["megatron", "tensorboard-dir"] == Expand("tb/${DATE_2}")
    assert launch.values["launch", "setup"] == [
        "export DATE_2=$(date +%F)",
        "export HOSTNAME_2_2=$(hostname)",
    ]
    assert any("--var OUT=" in line for line in found.left_out)


def test_references_to_the_jobs_environment_are_kept(launch):
    found = launch(
        "#SBATCH -N 1\n"
        "export LD_LIBRARY_PATH=/a${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} HF_TOKEN=$HF_TOKEN\n"
        "PATH=~/bin:$PATH; cd ~/code; source $HOME/venv/bin/activate\n"
        "RUN --save $SCRATCH/$SLURM_JOB_ID --data-path $CORPORA/'$a' ~/b"
    )
    assert found.env == {
        "LD_LIBRARY_PATH": Expand("/a${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}"),
        "HF_TOKEN": Expand("${HF_TOKEN}"),
        "PATH": Expand("${HOME}/bin:${PATH}"),
    }
    assert [word.template for word in found.args if isinstance(word, Expand)] == [
        "${SCRATCH}/${SLURM_JOB_ID}",
        "${CORPORA}/$$a",
        "${HOME}/b",
    ]
    assert found.values["launch", "cwd"] == "~/code"
    assert found.values["launch", "setup"][-1] == 'source "${HOME}"/venv/bin/activate'


def test_other_files_are_followed(launch):
    Path("conf").mkdir()
    Path("conf/size.env").write_bytes(b"\xef\xbb\xbfL=4\r\n")
    Path("conf/go.sh").write_text('. "$(dirname "$0")/size.env"\ntorchrun t.py --a $L "$1" $E')
    found = launch('export E=e; L=9; ./conf/go.sh "$@"', {"1": "x y"})
    assert (found.where, found.args) == ("conf/go.sh:2", ("--a", "4", "x y", "e"))
    assert [each.name for each in launch('bash conf/go.sh "$@"').unresolved] == ["1"]


def test_what_is_left_out_is_said(read):
    found = read(
        "export HF_TOKEN=abcdefgh12345; N=1\nrm -rf out\n"
        "wget --header $HF_TOKEN \\\n  abcdefgh12345\n"
        "RUN $MORE | tee log",
        {"N": "2"},
    )
    assert found.left_out == [
        "s.sh:1: the value given for N, since the script sets it",
        "s.sh:2: rm -rf out",
        "s.sh:3: wget --header $HF_TOKEN ••••••",
        "s.sh:5: tee log",
        "s.sh:5: no other file has the secret HF_TOKEN, so the profile holds it",
        "s.sh:5: $MORE, which is empty unless --var MORE=VALUE sets it",
    ]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("", "s.sh: found no launch"),
        ("python tools/preprocess_data.py --workers 2; pkill -f torchrun x", "found no launch"),
        ("\nexit 1\nRUN ", "s.sh:2: the script exits here"),
        (
            "C=$(./plan.py)\n$C",
            "s.sh:1: what is run comes from $(./plan.py); give it with --var C=",
        ),
        ("bash gone.sh", "s.sh:1: gone.sh, which cannot be read here"),
        ("torchrun --nnodes 0 t.py", "s.sh:1: --nnodes must be from 1"),
    ],
)
def test_a_script_with_no_usable_launch_is_refused(read, script, message):
    with pytest.raises(UserError) as raised:
        read(script)
    assert message in str(raised.value)
