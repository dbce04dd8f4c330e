"""Warnings that are true of a release, and not of its forks."""

from engines.megatron import checker, checkout, version
from engines.megatron.config import MegatronConfig
from tests.engines.megatron import checkouts

DENSE = """
    --num-layers 6 --hidden-size 64 --num-attention-heads 4 --seq-length 64
    --max-position-embeddings 64 --micro-batch-size 1 --lr 0.1 --train-iters 5
"""


def fork_with(folder, *lines):
    more = ["group.add_argument('--kestrel', action='store_true')", *lines]
    root = checkouts.write(folder, "0.8", more=more)
    return checkout.of(checkout.Place(root / "pretrain_gpt.py"))


def said(megatron, flags, env=None):
    run = MegatronConfig(f"{DENSE} {flags}".split(), 8, megatron=megatron, env=env)
    return {finding.rule: finding.message for finding in checker.check(run).findings}


def test_a_default_split_does_not_exclude_data_for_each_split(tmp_path):
    fork = fork_with(tmp_path, "group.add_argument('--split', default='8,1,1')")
    assert "data-split" not in said(fork, "--train-data-path a")
    assert "data-split" in said(fork, "--train-data-path a --split 8,1,1")


def test_a_default_of_one_expert_is_a_dense_model(tmp_path):
    fork = fork_with(tmp_path, "group.add_argument('--num-experts', type=int, default=[1])")
    assert "moe-with-tp-needs-sp" not in said(fork, "--tensor-model-parallel-size 2")
    assert "moe-with-tp-needs-sp" in said(fork, "--tensor-model-parallel-size 2 --num-experts 4")


def test_the_flags_that_deepspeed_adds_are_known(tmp_path):
    fork = fork_with(tmp_path, "import deepspeed", "group = deepspeed.add_config_arguments(group)")
    assert said(fork, "--mock-data --deepspeed --deepspeed_config zero.json") == {}


def test_a_warning_says_that_the_fork_may_do_otherwise(tmp_path):
    fork = fork_with(tmp_path, "group.add_argument('--pad-layers', action='store_true')")
    uneven = "--pipeline-model-parallel-size 4"
    assert "but" not in said(fork, uneven)["dropped-layers"]
    assert "but --pad-layers may" in said(fork, f"{uneven} --pad-layers")["dropped-layers"]
    assert "but a fork may" in said(fork, "", env={})["device-connections"]


def test_a_launch_from_yaml_lacks_nothing():
    run = MegatronConfig(["--yaml-cfg", "model.yaml"], 8, megatron=version.ASSUMED)
    verdict = checker.check(run)
    assert ([finding.rule for finding in verdict.findings], verdict.ok) == (["not-modelled"], None)
