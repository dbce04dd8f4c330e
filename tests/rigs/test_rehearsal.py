"""Rehearsals on 8 CPU ranks."""

import math
from pathlib import Path

import pytest

from tests.support import moetui_json
from tests.training import Run

pytestmark = pytest.mark.rig


def rehearse(name, *sets):
    job = moetui_json("run", name, "--rehearse", "--wait", *(f"--set={each}" for each in sets))
    run = Run(Path(job["log"]).read_text(), moetui_json("report", job["id"]))
    losses = run.column("loss")
    assert len(losses) == 5
    assert math.isfinite(losses[0])
    assert losses[-1] < losses[0]
    return run


def test_the_uniform_launch_starves_half_its_experts():
    run = rehearse("moe-v2-uniform")
    assert run.layers == [[[], [2], [4], [6], [8]]] * 4 + [[[1], [3], [5], [7], []]] * 4
    assert [tokens.count(0) for tokens in run.expert_load.values()] == [4] * 8


def test_the_uneven_launch():
    run = rehearse("moe-v3-uneven")
    assert run.layers[::2] == [[[1], [5]], [[2], [6]], [[3], [7]], [[4], [8]]]


def test_latent_attention_mtp_and_context_parallelism_are_stood_in_for():
    flags = "num-layers=3 moe-layer-freq=[0,1,1] pipeline-model-parallel-layout=Ett|t|m|L"
    flags += " tensor-model-parallel-size=1 pipeline-model-parallel-size=2 num-experts=32"
    flags += " context-parallel-size=2 expert-model-parallel-size=2"
    sets = ["launch.nodes=1", "launch.procs_per_node=4", *(f"megatron.{f}" for f in flags.split())]
    assert rehearse("deepseek-v3", *sets).layers[::2] == [[[1, 2], []], [[3], []]]
