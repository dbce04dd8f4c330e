"""The verdict and the cache, against the real vLLM's. VLLM_LAUNCHES=300 is the full trial."""

import json
import os
from pathlib import Path

import pytest

from profiles.estimating.serving import cases
from tests.profiles.kinds.vllm.support import published
from tests.rigs.vllm import launches

pytestmark = pytest.mark.rig
COUNT = int(os.environ.get("VLLM_LAUNCHES", "40"))
FIRST = int(os.environ.get("VLLM_FIRST_SEED", "0"))
# On a CPU vLLM keeps recurrent states in float32, whatever the config says.
_NEXT = {"model_type": "qwen3_next", "num_experts": 16, "mamba_ssm_dtype": "float32"}
# Windows, a latent, two sizes of head, chunks and recurrent states.
CACHES = {
    "gpt-oss-20b": ("GptOss", {}),
    "DeepSeek-V2-Lite-Chat": ("DeepseekV2", {}),
    "gemma-4-26B-A4B": ("Gemma4", {}),
    "Llama-4-Scout-17B-16E-Instruct": ("Llama4", {}),
    "Qwen3.5-35B-A3B": ("Qwen3Next", _NEXT),
}


def test_the_verdict_and_its_fixes_agree_with_vllm():
    folder = Path("models").absolute()
    launches.write_models(folder)
    drawn = [launches.draw(folder, seed) for seed in range(FIRST, FIRST + COUNT)]
    ours = [launches.errors_of(launches.profile_of(words)) for words in drawn]
    refused = [words for words, errors in zip(drawn, ours, strict=True) if errors]
    fixed = [*filter(None, map(launches.mended, refused))]
    theirs = launches.answers(drawn + fixed, folder / "cache")

    both = [*zip(drawn, ours, theirs, strict=False)]
    wrongly_refused = [(words, errors) for words, errors, real in both if errors and not real]
    missed = [(words, real) for words, errors, real in both if real and not errors]
    unmended = [each for each in zip(fixed, theirs[COUNT:], strict=True) if each[1]]
    print(f"{len(refused)} of {COUNT} refused, {len(fixed)} of them with fixes")
    for name, found in {"refused": wrongly_refused, "missed": missed, "unmended": unmended}.items():
        print(f"{len(found)} {name}", *found, sep="\n")
    assert COUNT / 5 < len(refused) < COUNT * 4 / 5
    assert not wrongly_refused
    assert len(missed) <= COUNT // 100
    assert len(unmended) <= COUNT // 100


def test_a_cache_holds_as_many_requests_as_vllm_says():
    same = "--kv-cache-memory-bytes 10G --block-size 32 --no-async-scheduling --max-num-seqs 16"
    ways = ["4096 --no-enable-prefix-caching", "32768 -tp 2"]
    drawn = []
    for name, (architecture, changes) in CACHES.items():
        path = published(name).absolute() / "config.json"
        config = json.loads(path.read_text())
        config = config.get("text_config", config) | changes
        config.pop("quantization_config", None)  # a CPU has no kernels for it
        path.write_text(json.dumps(config | {"architectures": [f"{architecture}ForCausalLM"]}))
        flags = (f"{same} --max-num-batched-tokens 4096 --max-model-len {way}" for way in ways)
        drawn += [[str(path.parent), *each.split()] for each in flags]
    profiles = (launches.profile_of(words).overridden(["gpu_gib=1000"], []) for words in drawn)
    ours = [cases.of(each)[0].estimate.memory.max_concurrency for each in profiles]
    assert ours == pytest.approx(launches.answers(drawn, Path("cache").absolute()), rel=0.02)
