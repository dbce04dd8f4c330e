"""The verdict and the cache, against the real vLLM's. VLLM_LAUNCHES=300 is the full trial."""

import json
import os
from pathlib import Path

import pytest

from profiles.estimating.serving import cases
from tests.profiles.kinds.vllm.support import published
from tests.rigs.vllm import launches
from tests.support import DATA

pytestmark = pytest.mark.rig
COUNT = int(os.environ.get("VLLM_LAUNCHES", "40"))
FIRST = int(os.environ.get("VLLM_FIRST_SEED", "0"))
_NEXT = {"model_type": "qwen3_next", "num_experts": 16}
# A CPU has no kernels for Nemotron's experts.
_MAMBA = {"hybrid_override_pattern": "M-M*-M--", "max_position_embeddings": 32768}
_MAMBA |= {"ssm_state_size": 512}
# Only some CPUs make vLLM widen a recurrent state, so these cases have it wide on all of them.
_WIDE = "--mamba-ssm-cache-dtype float32"
# Windows, a latent, two sizes of head, chunks and recurrent states.
CACHES = [
    ("gpt-oss-20b", "GptOss", {}, ""),
    ("DeepSeek-V2-Lite-Chat", "DeepseekV2", {}, ""),
    ("gemma-4-26B-A4B", "Gemma4", {}, ""),
    ("Llama-4-Scout-17B-16E-Instruct", "Llama4", {}, ""),
    ("Qwen3.5-35B-A3B", "Qwen3Next", _NEXT, _WIDE),
    ("Qwen3.5-35B-A3B", "Qwen3Next", _NEXT, "--mamba-cache-dtype float32"),
    ("hybrid_layers", "NemotronH", _MAMBA, ""),
]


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
    for number, (name, architecture, changes, more) in enumerate(CACHES):
        own = DATA / f"models/{name}.json"
        config = json.loads((own if own.exists() else published(name) / "config.json").read_text())
        config = config.get("text_config", config) | changes
        config.pop("quantization_config", None)  # a CPU has no kernels for it
        config["architectures"] = [f"{architecture}ForCausalLM"]
        folder = Path(f"model-{number}").absolute()
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        flags = f"{same} {more} --max-num-batched-tokens 4096 --max-model-len"
        drawn += [[str(folder), *f"{flags} {way}".split()] for way in ways]
    profiles = (launches.profile_of(words).overridden(["gpu_gib=1000"], []) for words in drawn)
    ours = [cases.of(each)[0].estimate.memory.max_concurrency for each in profiles]
    theirs = launches.answers(drawn, Path("cache").absolute())
    assert not [refusal for refusal in theirs if isinstance(refusal, str)]
    assert ours == pytest.approx(theirs, rel=0.02)
