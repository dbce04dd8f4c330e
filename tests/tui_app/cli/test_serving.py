"""`moetui estimate` and `search` on vLLM's profiles and scripts."""

import shlex
from pathlib import Path

import pytest

from tests.profiles.kinds.vllm.support import published, write_server
from tests.support import moetui, moetui_json

LENGTHS = ("--input-len", "2000", "--output-len", "500")


def test_a_layout_from_a_search_has_the_same_estimate_as_a_script():
    path = write_server("Qwen3-235B-A22B-FP8", "-tp", "4", "--max-model-len", "8K")
    first, *_ = moetui_json("search", path, "--gpus", "8", "--tpot-ms", "40", *LENGTHS)
    assert (first["world_size"], first["tpot_ms"] <= 40) == (8, True)
    model = published("Qwen3-235B-A22B-FP8")
    Path("serve.sh").write_text(f"vllm serve {model} {shlex.join(first['args'])}\n")
    load = (*LENGTHS, "--concurrency", str(first["concurrency"]), "--set", "gpu_gib=80")
    (again,) = moetui_json("estimate", "serve.sh", *load)
    for name in ("weights_gib", "kv_tokens", "max_model_len", "ttft_ms", "output_tokens_per_s"):
        assert again[name] == pytest.approx(first[name])


def test_what_cannot_be_served_says_why():
    path = write_server("DeepSeek-R1")
    (alone,) = moetui_json("estimate", path, *LENGTHS)
    assert (alone["fits"], alone["kv_tokens"], alone["tpot_ms"]) == (False, 0, None)
    assert "Try 16 GPUs" in moetui("search", path, "--gpus", "4", *LENGTHS, status=1).stdout
    assert "not divisible" in moetui("estimate", path, "--set", "model.1.tp=3", status=1).stderr


def test_a_models_folder_is_enough():
    found = moetui_json("search", published("Qwen3-30B-A3B"), "--gpus", "1", *LENGTHS)
    assert [each["args"] for each in found] == [["--tensor-parallel-size", "1"]]


def test_of_an_unknown_gpu_only_the_memory_is_estimated():
    words = ("estimate", write_server("gpt-oss-20b", more="gpu_gib = 24"), "--gpu", "RTX-4090")
    (found,) = moetui_json(*words)
    assert (found["gpu"], found["fits"], 21 < found["usable_gib"] < 22) == ("RTX-4090", True, True)
    assert "simulator.memory_gb_s" in moetui(*words, *LENGTHS, status=2).stderr


def test_a_damaged_config_is_named_with_its_line():
    path = write_server("gpt-oss-20b")
    Path("models/gpt-oss-20b/config.json").write_text('{\n"a": 1,')
    assert "config.json:2: not valid JSON" in moetui("estimate", path, status=2).stderr


def test_lengths_with_a_missing_file_or_a_training_run_name_the_cause():
    assert "no file or profile named" in moetui("estimate", "gone.sh", *LENGTHS, status=2).stderr
    assert "is a training run" in moetui("estimate", "tiny-moe", *LENGTHS, status=2).stderr
