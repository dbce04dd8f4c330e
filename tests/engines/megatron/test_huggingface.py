import pytest

from engines.megatron import checker, huggingface
from engines.megatron.config import MegatronConfig
from engines.models import reading
from tests import launches

CASES = {case["config"]["model_type"]: case for case in launches.recorded("huggingface")}
MIXTRAL = CASES["mixtral"]["config"]


def translate(config):
    return huggingface.translate(reading.read(config))


@pytest.mark.parametrize("family", CASES)
def test_the_model_has_as_many_parameters_as_in_transformers(family):
    flags = translate(CASES[family]["config"]).flags
    flags.pop("mtp-num-layers", None)  # which Transformers does not build
    words = launches.words_of({name: [] if v is True else [str(v)] for name, v in flags.items()})
    words += "--seq-length 1024 --micro-batch-size 1 --mock-data --lr 1 --train-iters 1".split()
    verdict = checker.check(MegatronConfig(words, 1))
    assert (verdict.findings, verdict.shape.params_total) == ([], CASES[family]["parameters"])


def test_deepseeks_routing():
    flags = translate(CASES["deepseek_v3"]["config"]).flags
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
        return "moe-router-pre-softmax" in translate(CASES[family]["config"]).flags

    assert [*map(is_before, ["mixtral", "qwen3_moe", "qwen2_moe"])] == [False, False, True]


def test_the_older_spelling_of_the_rotary_base():
    older = MIXTRAL | {"rope_parameters": None, "rope_theta": 500000.0}
    assert translate(older).flags["rotary-base"] == 500000


@pytest.mark.parametrize("family", ["deepseek_v32", "glm_moe_dsa"])
def test_routing_that_only_the_class_knows_of(family):
    flags = translate({"model_type": family}).flags
    assert flags["moe-router-score-function"] == "sigmoid"
    assert flags["moe-router-enable-expert-bias"]
    assert (flags["experimental-attention-variant"], flags["dsa-indexer-topk"]) == ("dsa", 2048)


def test_linear_attention_stays_linear():
    result = translate({"model_type": "qwen3_next"})
    assert result.flags["experimental-attention-variant"] == "gated_delta_net"
    assert (result.flags["linear-attention-freq"], result.notes) == (4, [])


def test_a_hybrid_model_gets_its_pattern_and_its_script():
    result = translate({"model_type": "jamba", "num_hidden_layers": 6})
    assert (result.script, result.flags["hybrid-layer-pattern"]) == (
        "pretrain_hybrid.py",
        "M-MEM-ME*-ME",
    )
    assert "Mamba-2 stands in for Mamba-1" in result.notes[0]


def test_latent_heads_need_not_divide_the_hidden_size():
    config = {"model_type": "deepseek_v3", "num_attention_heads": 96, "num_key_value_heads": 96}
    assert translate(config).flags["kv-channels"] == 128
    assert "kv-channels" not in translate({"model_type": "deepseek_v3"}).flags


def test_yarn():
    yarn = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 8192, "beta_fast": 16}
    flags = translate({"model_type": "qwen3_moe", "rope_scaling": yarn}).flags
    assert flags.items() >= {
        ("position-embedding-type", "yarn"),
        ("yarn-original-max-position-embeddings", 8192),
        ("yarn-beta-fast", 16),
    }
    latent = translate({"model_type": "deepseek_v3", "rope_scaling": yarn})
    assert latent.flags["original-max-position-embeddings"] == 8192
    assert "beta_fast 16" in latent.notes[0]


def test_what_is_not_carried_over_is_said():
    inside, differing = translate({"model_type": "llama4", "text_config": {"head_dim": 64}}).notes
    assert "text_config" in inside
    assert differing.endswith("llama4_text as it is: the flags leave out chunked attention")
