"""Quantising and streaming a trained model, which is downloaded by its name."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from tests import published
from tests.published import GRANITE
from tests.support import moetui_json

ROOT = Path(__file__).parents[2]
VLLM = ROOT / ".rigs/vllm/env.sh"

pytestmark = pytest.mark.rig


def test_int8_raises_granites_perplexity_by_under_half_a_percent():
    sets = [f"--set=quantize.checkpoint={GRANITE}", "--set=quantize.output=int8"]
    job = moetui_json("run", "dts-quantize", *sets, "--wait")
    (result,) = moetui_json("report", job["id"])["quantize"]
    assert (result["experts"], result["error_percent"] < 0.8) == (768, True)
    before, after = map(published.perplexity, (GRANITE, Path("int8")))
    assert before < 20
    assert after == pytest.approx(before, rel=0.005)
    for shard in Path("int8").glob("*.safetensors"):  # pytest keeps the folders of three runs
        shard.unlink()


def test_vllm_loads_the_result_and_computes_what_transformers_does():
    published.tiny("granitemoe", "model", logits_scaling=0.5, residual_multiplier=2.0)
    sets = ["quantize.checkpoint=model", "quantize.output=int4", "quantize.bits=4"]
    sets += ["launch.procs_per_node=1"]
    moetui_json("run", "dts-quantize", *(f"--set={each}" for each in sets), "--wait")
    text, script = published.PROSE[:200], Path(__file__).with_name("vllm_perplexity.py")
    command = ["bash", "-c", 'source "$0" && python -P "$@"', VLLM, script, "int4"]
    said = subprocess.check_output(command, input=text, text=True)
    found = float(re.findall(r"perplexity (\S+)", said)[-1])
    assert found == pytest.approx(published.perplexity("int4", text), rel=1e-4)
    assert found != pytest.approx(published.perplexity("model", text), rel=1e-3)


@pytest.mark.skipif(not importlib.util.find_spec("moetui_prefetch"), reason="needs the extension")
def test_granite_streams_the_text_of_the_resident_model_in_a_fraction_of_its_memory():
    """Against Transformers, as mlx-lm takes a minute over the chat template on a CPU."""
    import torch
    import transformers

    sets = [f"model={GRANITE}", "memory_gib=0.375", "prompt=Name a river.", "steps=6"]
    job = moetui_json("run", "prefetch-demo", *(f"--set=prefetch.{s}" for s in sets), "--wait")
    demand, ahead = moetui_json("report", job["id"])["prefetch"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    chat = [{"role": "user", "content": "Name a river."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    resident = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    wanted = resident.generate(**prompt, max_new_tokens=6, do_sample=False)
    answer = tokenizer.decode(wanted[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
    assert demand["text"] == ahead["text"] == answer != ""
    assert ahead["experts_gib"] <= 0.375 < ahead["peak_gib"] < 1.8  # the model's file has 2.5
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
