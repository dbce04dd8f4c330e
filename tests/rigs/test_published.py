"""Quantising and streaming a trained model, which is downloaded by its name."""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import published
from tests.published import GRANITE
from tests.support import moetui_json

ROOT = Path(__file__).parents[2]
VLLM = ROOT / ".rigs/vllm/env.sh"
ASK_VLLM = """
import json, sys, torch
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors as ct

config = ct.CompressedTensorsConfig.from_config(json.load(open(sys.argv[1]))["quantization_config"])
for name in sys.argv[2:]:
    scheme = config.get_scheme_dict(torch.nn.Module(), f"model.layers.3.{name}")
    fits = scheme and config._is_wNa16_group_channel(scheme["weights"], scheme["input_activations"])
    print("scheme", *([scheme["format"], scheme["weights"].num_bits] if fits else [scheme]))
"""

pytestmark = pytest.mark.rig


def test_int8_raises_granites_perplexity_by_under_half_a_percent():
    sets = [f"--set=quantize.checkpoint={GRANITE}", "--set=quantize.output=int8"]
    job = moetui_json("run", "dts-quantize", *sets, "--wait")
    (result,) = moetui_json("report", job["id"])["quantize"]
    assert (result["experts"], result["error_percent"] < 0.8) == (768, True)
    before, after = map(published.perplexity, (GRANITE, Path("int8")))
    assert before < 20
    assert after == pytest.approx(before, rel=0.005)

    experts = [f"block_sparse_moe.experts.0.{name}" for name in ("w1", "w2", "w3")]
    names = [*experts, "block_sparse_moe.gate", "self_attn.o_proj"]
    ask = ["bash", "-c", 'source "$0" && python -c "$@"', VLLM, ASK_VLLM, "int8/config.json"]
    said = subprocess.check_output([*ask, *names], text=True)
    assert re.findall("^scheme (.*)", said, re.M) == ["pack-quantized 8"] * 3 + ["None"] * 2
    for shard in Path("int8").glob("*.safetensors"):  # pytest keeps the folders of three runs
        shard.unlink()


@pytest.mark.skipif(not importlib.util.find_spec("moetui_prefetch"), reason="needs the extension")
def test_granite_streams_the_text_of_the_resident_model_in_a_fraction_of_its_memory():
    sets = [f"model={GRANITE}", "memory_gib=0.375", "prompt=Name a river.", "steps=6"]
    job = moetui_json("run", "prefetch-demo", *(f"--set=prefetch.{s}" for s in sets), "--wait")
    demand, ahead = moetui_json("report", job["id"])["prefetch"]
    resident = f"""
import json, mlx.core as mx, mlx_lm
from engines import weights
model, tokenizer = mlx_lm.load(weights.obtain({GRANITE!r}), lazy=True)
model.set_dtype(mx.float32)
chat = [{{"role": "user", "content": "Name a river."}}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
print(json.dumps(mlx_lm.generate(model, tokenizer, prompt, max_tokens=6)))
"""
    wanted = json.loads(subprocess.check_output([sys.executable, "-c", resident], cwd=ROOT))
    assert demand["text"] == ahead["text"] == wanted != ""
    assert ahead["experts_gib"] <= 0.375 < ahead["peak_gib"] < 1.2
    assert ahead["recall"] > 0.9
    assert 0 < demand["cached"] == ahead["cached"]
    assert "Reading from" in Path(job["log"]).read_text()  # and not from a copy


def test_stacks_are_split_only_for_types_that_transformers_loads_by_expert():
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    from engines.dts.quantizing.layout import UNSTACKED

    # Llama 4 gets a module for each expert instead, and Qwen3.5's mapping is its text model's.
    for family in UNSTACKED.keys() - {"llama4", "llama4_text", "qwen3_5_moe"}:
        mapping = get_checkpoint_conversion_mapping(family)
        patterns = " ".join(pattern for each in mapping for pattern in each.source_patterns)
        assert all(f"experts.*.{name}.weight" in patterns for name in UNSTACKED[family]), family
