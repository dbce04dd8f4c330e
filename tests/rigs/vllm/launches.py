"""Seeded launches of small models, and what moetui and the real vLLM say of each."""

import json
import random
import shlex
import subprocess
from pathlib import Path

from profiles.actions import checks, importing
from profiles.core.profile import Profile

RIG = Path(__file__).parents[3] / ".rigs/vllm"
_SMALL = {"hidden_size": 384, "num_hidden_layers": 4, "head_dim": 64, "vocab_size": 1536}
_SMALL |= {"max_position_embeddings": 4096, "dtype": "bfloat16", "intermediate_size": 384}
_ROUTED = {"num_experts_per_tok": 2}
MODELS = {
    "mixtral": {"num_attention_heads": 8, "num_key_value_heads": 2, "num_local_experts": 8},
    "mixtral-odd": {"num_attention_heads": 12, "num_key_value_heads": 3, "num_local_experts": 12}
    | {"intermediate_size": 132, "vocab_size": 1000},
    "qwen3_moe": {"num_attention_heads": 24, "num_key_value_heads": 6, "num_experts": 16}
    | {"moe_intermediate_size": 96},
    "llama": {"num_attention_heads": 12, "num_key_value_heads": 4, "intermediate_size": 510},
    "qwen2_moe": {"num_attention_heads": 8, "num_key_value_heads": 8, "num_experts": 6}
    | {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 260},
    "olmoe": {"num_attention_heads": 6, "num_key_value_heads": 6, "num_experts": 8},
    "glm4_moe": {"num_attention_heads": 24, "num_key_value_heads": 2, "n_routed_experts": 8}
    | {"moe_intermediate_size": 128, "n_shared_experts": 1, "num_hidden_layers": 8},
}
_CLASSES = {"mixtral": "Mixtral", "qwen3_moe": "Qwen3Moe", "llama": "Llama"}
_CLASSES |= {"qwen2_moe": "Qwen2Moe", "olmoe": "Olmoe", "glm4_moe": "Glm4Moe"}
# A flag's spellings, and the values to draw from. Some of each are wrong.
FLAGS = [
    ("--tensor-parallel-size -tp --tensor_parallel_size --tensor-parallel", "1 2 2 2 4 4 3 6 8 0"),
    ("--pipeline-parallel-size -pp", "1 2 2 4"),
    ("--data-parallel-size -dp", "1 2 2 3 4"),
    ("--data-parallel-size-local -dpl", "1 1 2 8"),
    ("--enable-expert-parallel -ep --no-enable-expert-parallel", ""),
    ("--decode-context-parallel-size -dcp", "1 1 2"),
    ("--max-model-len --max_model_len", "512 2048 4096 4K 2k 2.5k auto -1 0 4097 8k 1.5K long"),
    ("--max-num-seqs", "1 16 64 256 512 0 1k"),
    ("--max-num-batched-tokens", "128 512 2048 8192 8K"),
    ("--enable-chunked-prefill --no-enable-chunked-prefill", ""),
    ("--enable-prefix-caching --no-enable-prefix-caching --enable-prefix-cache", ""),
    ("--gpu-memory-utilization", "0.9 0.95 .8 1 0.5 90 0"),
    ("--kv-cache-dtype", "auto auto auto bfloat16 fp9 FP8"),
    ("--dtype", "auto bfloat16 half float32 bf16"),
    ("--block-size", "32 64 128 0"),
    ("--seed", "0 7 42 -1"),
    ("--served-model-name", "tiny chat"),
    ("--port", "8000 9001 http"),
    ("--uvicorn-log-level", "info warning debug loud"),
    ("--scheduling-policy", "fcfs priority fifo"),
    ("--generation-config", "auto vllm"),
    ("--override-generation-config", '{"temperature":0.5} {"top_k":5} {temperature:1}'),
    ("--override-generation-config.temperature", "0.5 1"),
    ("--long-prefill-token-threshold", "0 256 512 100000"),
    ("--enforce-eager --trust-remote-code --disable-log-stats --enable-log-requests", ""),
    ("--disable-log-requests --enable-log-outputs --enable-auto-tool-choice --enforce", ""),
    ("--tool-call-parser", "hermes mistral hermes2 json"),
    ("--load-format", "auto dummy safetensors safetensor"),
    ("--quantization -q", "None awq int8"),
    ("--distributed-executor-backend", "mp mp multiprocessing"),
    ("--moe-backend", "auto AUTO atuo"),
    ("--optimization-level", "0 1 2 3 4"),
    ("--compilation-config -cc", '{"mode":0} {"cudagraph_mode":"NONE"} {"level":3}'),
    ("--eplb-config.window_size --eplb-config.step_interval --eplb-config.window", "100"),
    ("--hf-overrides", "{} {} {a:1}"),
    ("--max-loras --shutdown-timeout --stream-interval --data-parallel-rank", "0 1 4"),
    ("--swap-space --tensor-paralel-size --num-scheduler-steps --max --max-logprobs --seed", "4"),
]


def write_models(folder):
    for name, sizes in MODELS.items():
        family = name.partition("-")[0]
        config = {"model_type": family, "architectures": [f"{_CLASSES[family]}ForCausalLM"]}
        config |= _SMALL | sizes | ({} if family == "llama" else _ROUTED)
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "config.json").write_text(json.dumps(config))


def draw(folder, seed):
    chance = random.Random(seed)
    words = [str(folder / chance.choice([*MODELS]))]
    for number, (spellings, values) in enumerate(FLAGS):
        if chance.random() < (0.6 if number == 0 else 0.08):
            flag = chance.choice(spellings.split())
            given = (
                [chance.choice(values.split())] if values else ["true"] * (chance.random() < 0.05)
            )
            words += [f"{flag}={given[0]}"] if given and chance.random() < 0.2 else [flag, *given]
    return words


def profile_of(words):
    """As a user's script if it has an odd number of words, and else as a profile."""
    values = {("kind",): "vllm", ("mode",): "serve", ("model", "1", "path"): words[0]}
    values["extra_args",] = words[1:]
    if len(words) % 2:
        script = Path(words[0]).with_name("serve.sh")
        script.write_text(f"vllm serve {shlex.join(words)}\n")
        values = importing.read(script).launches[0].values
    return Profile("drawn", values | {("vllm_version",): "0.35"}, {})


def errors_of(profile):
    return [finding for finding in checks.check(profile) if finding.severity == "error"]


def mended(words):
    """The launch with each fix applied in turn, or None if an error has none."""
    profile = profile_of(words)
    for _ in range(8):
        if not (errors := errors_of(profile)):
            _, *rest = profile.kind.hooks.describe(profile.spec()).args
            return rest
        if not (fix := errors[0].fix):
            return None
        sets = [f"{key}={'true' if v is True else v}" for key, v in fix.items() if v is not None]
        profile = profile.overridden(sets, [key for key, value in fix.items() if value is None])
    raise AssertionError(f"the fixes of {words} go round in a circle")


def answers(launches, cache):
    setup = f"source {RIG}/env.sh; unset PYTHONDONTWRITEBYTECODE"
    script = f'{setup}; VLLM_CACHE_ROOT="$1" exec python "$0" "$1.jsonl"'
    done = subprocess.run(
        ["bash", "-c", script, Path(__file__).with_name("oracle.py"), cache],
        input="\n".join(map(json.dumps, launches)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [*map(json.loads, cache.with_suffix(".jsonl").read_text().splitlines())]
