import json
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.models import reading
from engines.models.mixers import Cache

DATA = Path(__file__).parents[2] / "data/models"
EXPECTED = json.loads((DATA / "expected.json").read_text())


def read(family, **entries):
    return reading.read({"model_type": family, **entries})


@pytest.mark.parametrize("name", EXPECTED)
def test_the_count_is_that_of_transformers(name):
    assert reading.load(DATA / name).parameters == EXPECTED[name]["params_total"]


def test_published_sizes():
    maverick = read(
        "llama4", text_config={"num_local_experts": 128, "interleave_moe_layer_step": 2}
    )
    for model, billions in [(maverick, (401, 17)), (read("deepseek_v3"), (671, 38))]:
        assert (round(model.parameters / 1e9), round(model.active_parameters / 1e9)) == billions


@pytest.mark.parametrize(
    ("family", "kinds"),
    [
        ("gpt_oss", ["sliding", "full"] * 2),
        ("llama4_text", ["chunked"] * 3 + ["full"]),
        ("qwen3_next", ["gated delta"] * 3 + ["full"]),
        ("glm5_next_text", ["kimi delta"] * 3 + ["sparse latent"]),
        ("nemotron_h", ["mamba", "full"]),
    ],
)
def test_each_layers_kind(family, kinds):
    assert [mixer.kind for mixer in read(family, num_hidden_layers=4).mixers] == kinds


def test_what_decoding_keeps():
    def kept(family):
        return sum(mixer.cache.elements(1000) for mixer in read(family).mixers)

    assert kept("deepseek_v3") == 61 * 576 * 1000
    assert read("deepseek_v32").mixers[0].cache == Cache(576, None, 1, 128)
    assert kept("gpt_oss") == 18 * 8 * 128 * (1000 + 128)
    linear = read("qwen3_next").mixers[0].cache
    assert linear.elements(1) == linear.elements(10**6) == 32 * 128 * 128 + 3 * 8192


@pytest.mark.parametrize(
    ("table", "found"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, ("fp8", 8, True, (128, 128))),
        ({"quant_method": "mxfp4"}, ("mxfp4", 4, True, (1, 32))),
        ({"quant_method": "AWQ", "bits": 4, "group_size": 64}, ("awq", 4, False, (1, 64))),
        ({"bits": 3, "group_size": 64}, ("affine", 3, False, (1, 64))),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"0": {"weights": {"num_bits": 8, "type": "int"}}},
            },
            ("compressed-tensors", 8, False, None),
        ),
    ],
)
def test_quantisation(table, found):
    assert read("mixtral", quantization_config=table).quantization[:4] == found


def test_a_key_that_repeats_another_must_agree_with_it():
    assert read("minimax_m3", moe_intermediate_size=3072) == read("minimax_m3")
    with pytest.raises(ValueError, match="give the experts two widths"):
        read("minimax_m3", moe_intermediate_size=1024)


def test_a_class_that_never_ties_keeps_both_tables():
    assert read("nemotron_h", tie_word_embeddings=True) == read("nemotron_h")


def test_an_absent_key_has_the_familys_default():
    assert [read(name).rope.base for name in ("mixtral", "gpt_oss", "olmoe")] == [1e6, 1.5e5, 1e4]
    assert read("qwen3_moe", num_experts=16).experts[0].count == 16  # under its other name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "novel_moe"}, "does not know the model_type 'novel_moe'"),
        ({"text_config": {"model_type": "novel"}}, "does not know the model_type 'novel'"),
        ({"model_type": None}, "model_type is missing"),
        ({"num_memory_experts": 4}, "does not know what 'num_memory_experts' does"),
        ({"kv_lora_rank": 512}, "does not know what 'kv_lora_rank' does"),
        ({"hiden_size": 64}, "did you mean hidden_size"),
        ({"layer_types": ["novel_attention"] * 32}, "layer_types holds 'novel_attention'"),
        ({"layer_types": ["full_attention"]}, "layer_types must list all 32 layers"),
        ({"scoring_func": "tanh"}, "scoring_func is 'tanh'"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_local_experts": "8"}, "num_local_experts must be a whole number above 0, not '8'"),
        ({"num_experts_per_tok": 9}, "num_experts_per_tok 9 is above"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be from 1 to 10000"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps must be a number"),
    ],
)
def test_what_is_not_understood_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        reading.read({"model_type": "mixtral"} | change)


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [0, -1, "x", [], [[]], {"a": []}, True, None])
def test_a_wrong_value_is_read_or_refused_in_every_family(wrong):
    for family in reading.registry.FAMILIES:
        shallow = {"model_type": family, "num_hidden_layers": 2}
        for name in reading.registry.defaults(family):
            try:
                count = reading.read(shallow | {name: wrong}).parameters
            except ValueError:
                continue
            assert count > 0, (family, name)


def test_a_folder_and_a_name_in_the_cache(tmp_path, monkeypatch):
    model = tmp_path / "models--acme--tiny"
    folder = model / "snapshots/abc"
    folder.mkdir(parents=True)
    (folder / "config.json").write_bytes(b'\xef\xbb\xbf{"model_type": "Mixtral"}\r\n')
    (model / "refs").mkdir()
    (model / "refs/main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert reading.locate("acme/tiny") == reading.locate(str(folder)) == folder / "config.json"
    assert reading.load(folder / "config.json").family == "mixtral"
    assert reading.locate("acme/run.toml") is reading.locate("mixtral-8x7b") is None
    (folder / "config.json").write_text("{\n,")
    with pytest.raises(UserError, match=r"config.json:2: not valid JSON"):
        reading.load(folder / "config.json")
