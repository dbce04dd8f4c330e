"""Runs the built-in trainer for real, and reads what it did."""

import ast
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import moetui, moetui_json

STEPS = 6
TOKENS_ROUTED = 16 * 32 * 2  # tiny-moe's global batch x sequence length x top-k
STARVING_SCRIPT = """#!/bin/bash
export CUDA_DEVICE_MAX_CONNECTIONS=1
MODEL=(--num-layers 4 --hidden-size 1024 --num-attention-heads 8 --swiglu --disable-bias-linear
       --seq-length 1024 --max-position-embeddings 1024 --vocab-size 32000 --bf16)
MOE=(--num-experts 8 --moe-router-topk 1 --moe-router-pre-softmax
     --moe-router-num-groups 4 --moe-router-group-topk 2)
torchrun --nproc_per_node 2 pretrain_gpt.py "${MODEL[@]}" "${MOE[@]}" \\
    --pipeline-model-parallel-size 2 --micro-batch-size 1 --global-batch-size 32 \\
    --lr 1e-4 --train-iters 1000 --mock-data --tokenizer-type NullTokenizer
"""


@dataclass
class Run:
    log: str
    report: dict

    def column(self, name):
        return [row[name] for row in self.report["iterations"]]

    @property
    def layers(self):
        found = re.findall(r"\[Rank (\d+)\] layers: (\[.*\]) \|", self.log)
        return [ast.literal_eval(layers) for _, layers in sorted(found)]

    @property
    def expert_load(self):
        return {row["layer"]: row["tokens"] for row in self.report["expert_load"]}


def train(ranks, flags, python=None):
    """A few steps of tiny-moe without EP, and with `flags`: name=value, apart by spaces."""
    flags = f"expert-model-parallel-size=1 train-iters={STEPS} eval-interval=3 {flags}"
    sets = [f"launch.procs_per_node={ranks}", *(f"megatron.{flag}" for flag in flags.split())]
    sets += [f"launch.python={python}"] if python else []
    job = moetui_json("run", "tiny-moe", *(f"--set={assignment}" for assignment in sets))
    moetui("logs", job["id"], "--follow", "--tail", 0)
    log = Path(job["log"]).read_text()
    assert f"iteration {STEPS:8d}/" in log, log
    return Run(log, moetui_json("report", job["id"]))


# Ranks, flags, and the layers that each rank must then hold in each virtual stage.
LAYOUTS = {
    "tensor": (2, "tensor-model-parallel-size=2 sequence-parallel=true", [[[1, 2, 3, 4]]] * 2),
    "uneven stages": (
        2,
        "pipeline-model-parallel-size=2 decoder-first-pipeline-num-layers=1"
        " untie-embeddings-and-output-weights=false bf16=true",
        [[[1]], [[2, 3, 4]]],
    ),
    "virtual stages": (
        2,
        "pipeline-model-parallel-size=2 num-layers=6 num-layers-per-virtual-pipeline-stage=2"
        " account-for-embedding-in-pipeline-split=true account-for-loss-in-pipeline-split=true",
        [[[1], [4, 5]], [[2, 3], [6]]],
    ),
    "layout string with recompute": (
        2,
        "pipeline-model-parallel-size=2 pipeline-model-parallel-layout=Et|t|tt|L"
        " recompute-granularity=full recompute-method=uniform recompute-num-layers=1",
        [[[1], [3, 4]], [[2], []]],
    ),
}


def assert_trains(ranks, flags, layers, python=None):
    run = train(ranks, flags, python)
    assert run.layers == layers
    assert run.column("loss")[-1] < 0.85 * run.column("loss")[0]
    assert len(run.report["validation"]) == 2
    every_layer = {layer for rank in layers for stage in rank for layer in stage}
    totals = {layer: sum(tokens) for layer, tokens in run.expert_load.items()}
    assert totals == dict.fromkeys(every_layer, TOKENS_ROUTED)
    return run


def assert_resumes_exactly(ranks, flags, python=None):
    """Stopped half way and continued, it logs the losses of a run that was never stopped."""
    flags += " hidden-dropout=0.1 save=saved save-interval=3"
    whole = train(ranks, flags, python)
    Path("saved/latest_checkpointed_iteration.txt").write_text("3")
    second_half = moetui_json("resume", whole.report["job"]["id"], "--wait")
    rows = moetui_json("report", second_half["id"])["iterations"]
    assert [row["iteration"] for row in rows] == [4, 5, 6]
    for name in ("loss", "grad_norm", "learning_rate"):
        assert [row[name] for row in rows] == pytest.approx(whole.column(name)[3:], rel=1e-5)


def stand_in():
    """A profile whose script logs five steps from its checkpoint, and saves after the third."""
    Path("steps.py").write_text(
        "import pathlib, sys\n"
        "given = dict(zip(sys.argv, sys.argv[1:]))\n"
        "tracker = pathlib.Path(given['--save'], 'latest_checkpointed_iteration.txt')\n"
        "done = int(tracker.read_text()) if '--load' in given else 0\n"
        "for n in range(done + 1, done + 6):\n"
        "    loss = (20 if done else 10) - n\n"
        "    print(f' iteration {n}/ 50 | elapsed time per iteration (ms): 5.0 |'\n"
        "          f' lm loss: {loss} |')\n"
        "tracker.parent.mkdir(exist_ok=True)\n"
        "tracker.write_text(str(done + 3))\n"
    )
    Path("steps.toml").write_text(
        'script = "steps.py"\n[launch]\nlauncher = "none"\n'
        '[megatron]\nsave = "saved"\ntrain-iters = 50\n'
    )
    return "steps.toml"


def dataset(prefix, lengths, largest=100):
    """In Megatron's format, with two bytes to a token."""
    count, places = len(lengths), [2 * sum(lengths[:n]) for n in range(len(lengths))]
    index = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, count, count + 1)
    index += struct.pack(f"<{count}i{count}q{count + 1}q", *lengths, *places, *range(count + 1))
    Path(f"{prefix}.idx").write_bytes(index)
    Path(f"{prefix}.bin").write_bytes(bytes(2 * sum(lengths) - 2) + struct.pack("<H", largest))
