import pytest

from engines.megatron import checker, huggingface
from engines.megatron.config import MegatronConfig
from tests import launches

CASES = {case["config"]["model_type"]: case for case in launches.recorded("huggingface")}
MIXTRAL = CASES["mixtral"]["config"]


@pytest.mark.parametrize("family", CASES)
def test_the_model_has_as_many_parameters_as_in_transformers(family):
    flags = huggingface.translate(CASES[family]["config"]).flags
    flags.pop("mtp-num-layers", None)  # which Transformers does not build
    words = launches.words_of({name: [] if v is True else [str(v)] for name, v in flags.items()})
    words += "--seq-length 1024 --micro-batch-size 1 --mock-data --lr 1 --train-iters 1".split()
    verdict = checker.check(MegatronConfig(words, 1))
    assert (verdict.findings, verdict.shape.params_total) == ([], CASES[family]["parameters"])


def test_deepseeks_routing():
    flags = huggingface.translate(CASES["deepseek_v3"]["config"]).flags
    assert flags.items() >= {
        ("moe-layer-freq", "[0]*3+[1]*1"),
        ("moe-router-score-function", "sigmoid"),
        ("moe-router-enable-expert-bias", True),
        ("moe-router-num-groups", 8),
        ("moe-router-group-topk", 4),
        ("moe-router-topk-scaling-factor", 2.5),
    }


def test_scores_that_are_not_normalised_again_come_from_a_softmax_before_top_k():
    def is_before(family):
        return "moe-router-pre-softmax" in huggingface.translate(CASES[family]["config"]).flags

    assert [*map(is_before, ["mixtral", "qwen3_moe", "qwen2_moe"])] == [False, False, True]


def test_the_older_spelling_of_the_rotary_base():
    older = MIXTRAL | {"rope_parameters": None, "rope_theta": 500000.0}
    assert huggingface.translate(older).flags["rotary-base"] == 500000


def test_what_is_not_carried_over_is_said():
    result = huggingface.translate({"text_config": MIXTRAL | {"model_type": "novel"}})
    assert result.flags["num-experts"] == 8
    assert "text_config" in result.left_out[0]
    assert "model_type novel" in result.left_out[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_local_experts": "8"}, "num_local_experts must be a whole number, not '8'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be from 1 to 10000"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps must be a number"),
    ],
)
def test_a_wrong_entry_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        huggingface.translate(MIXTRAL | change)
