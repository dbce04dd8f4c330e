"""Against megatron-core 0.21, whichever version the main environment has."""

from pathlib import Path

import pytest

from tests.training import LAYOUTS, assert_trains, train

pytestmark = pytest.mark.rig
PYTHON = Path(__file__).parents[2] / ".rigs/megatron/python"


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name):
    assert "megatron-core 0.21.0" in assert_trains(*LAYOUTS[name], PYTHON).log


def test_every_kind_of_parallelism_at_once():
    flags = "tensor-model-parallel-size=2 sequence-parallel=true expert-model-parallel-size=2"
    flags += " pipeline-model-parallel-size=2 num-virtual-stages-per-pipeline-rank=2"
    assert_trains(8, flags, [[[1], [3]]] * 4 + [[[2], [4]]] * 4)


def test_uneven_and_virtual_stages_together():
    flags = "pipeline-model-parallel-size=3 num-virtual-stages-per-pipeline-rank=2 num-layers=8"
    flags += " decoder-first-pipeline-num-layers=2 decoder-last-pipeline-num-layers=2"
    layers = [[[1], [5]], [[2, 3], [6, 7]], [[4], [8]]]
    assert_trains(3, f"{flags} microbatch-group-size-per-virtual-pipeline-stage=4", layers)


def test_both_dispatchers_give_the_same_losses_under_expert_tp():
    """Only all-to-all goes through our stand-ins for gloo's uneven collectives."""
    flags = "tensor-model-parallel-size=2 sequence-parallel=true expert-model-parallel-size=2"
    ours = train(4, f"{flags} moe-token-dispatcher-type=alltoall", PYTHON)
    gloos = train(4, f"{flags} moe-token-dispatcher-type=allgather", PYTHON)
    for name in ("loss", "grad_norm"):
        assert ours.column(name) == pytest.approx(gloos.column(name), rel=2e-3)


@pytest.mark.parametrize("python", [None, PYTHON], ids=["installed", "0.21"])
def test_selective_recompute_with_biases_changes_no_number(python):
    flags = "disable-bias-linear=false moe-layer-freq=2"
    plain = train(1, flags, python)
    flags += ' recompute-granularity=selective recompute-modules=["mlp","moe","core_attn"]'
    recomputed = train(1, flags, python)
    assert recomputed.column("loss") == pytest.approx(plain.column("loss"), rel=1e-4)
    assert recomputed.expert_load == plain.expert_load


def test_starved_experts_show_in_the_load():
    """With top-k 1 and group top-k 4 all groups tie, so the same four experts always win."""
    flags = "num-experts=8 moe-router-topk=1 moe-router-pre-softmax=true"
    load = train(1, f"{flags} moe-router-num-groups=8 moe-router-group-topk=4", PYTHON).expert_load
    assert all(tokens.count(0) >= 4 for tokens in load.values())
