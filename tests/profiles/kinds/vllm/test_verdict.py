"""What vLLM would refuse. tests/rigs/test_vllm_verdict.py holds this against the real one."""

import json
from pathlib import Path

import pytest

from benchmarks import serving_fit
from profiles.actions import checks, importing
from profiles.actions.draft import Draft
from profiles.core import profile
from tests.profiles.kinds.vllm.support import published, write_profile, write_server

SMALL, LARGE = "Qwen1.5-MoE-A2.7B", "Qwen3-235B-A22B-FP8"
TOOLS = "--enable-auto-tool-choice --tool-call-parser"
ON_H100S = "gpu_gib = 80\n"


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setattr("engines.jobs.gpus.memories_gib", list)


def findings(path, *sets):
    return checks.check(profile.load(str(path)).overridden(sets, []))


def verdict(path, *sets):
    return [(each.severity, each.rule) for each in findings(path, *sets)]


@pytest.mark.parametrize(
    ("model", "words", "rule", "fix"),
    [
        (SMALL, "--tensor-paralel-size 4", "unknown-flag", {"model.1.tp": "4"}),
        (SMALL, "--swap-space 4", "unknown-flag", {}),
        (SMALL, "--kv-cache-dtype fp9", "bad-choice", {"vllm.kv_cache_dtype": "fp8"}),
        (SMALL, f"{TOOLS} hermess", "bad-choice", {"vllm.tool_call_parser": "hermes"}),
        (SMALL, "--reasoning-parser qwen-3", "bad-choice", {"vllm.reasoning_parser": "qwen3"}),
        (SMALL, "--moe-backend tritn", "bad-choice", {"vllm.moe_backend": "triton"}),
        (SMALL, "--max-model-len 0", "max-model-len", {}),
        (SMALL, "--kv-cache-dtype float16", "cache-dtype", {}),
        (SMALL, "--data-parallel-rank 0", "needs-flag", {}),
        (SMALL, "-q awq", "quantization", {}),
        (SMALL, "--enforce-eager true", "bad-value", {"vllm.enforce_eager": True}),
        (
            SMALL,
            "--gpu-memory-utilization 90",
            "bad-value",
            {"model.1.gpu_memory_utilization": "0.9"},
        ),
        (SMALL, "--enable-auto-tool-choice", "needs-flag", {}),
        (SMALL, "--max-num-seqs 64 --max-num-batched-tokens 32", "batch", {}),
        (SMALL, "-dp 3", "widths", {"vllm.enable_expert_parallel": True}),
        (SMALL, "-tp 2 -dcp 2", "dcp", {}),
        (SMALL, "--kv-cache-memory-bytes 1G", "kv-cache", {"model.1.max_model_len": "4096"}),
        (LARGE, "-tp 8", "blocks", {"vllm.enable_expert_parallel": True}),
        (LARGE, "-tp 3", "heads", {"model.1.tp": "4"}),
        (LARGE, "--tensor-par=3", "heads", {"model.1.tp": "4"}),
        (LARGE, "", "weights", {"model.1.tp": "4"}),
        (LARGE, "-tp 4 -q awq", "quantization", {}),
        ("DeepSeek-R1", "-tp 8", "weights", {"vllm.pipeline_parallel_size": "2"}),
        (
            "Llama-4-Scout-17B-16E-Instruct",
            "-tp 4",
            "kv-cache",
            {"model.1.max_model_len": "524288"},
        ),
    ],
)
def test_a_fault_is_refused_and_its_fix_is_accepted(model, words, rule, fix):
    path = write_server(model, *words.split())
    (finding,) = findings(path)
    assert (finding.severity, finding.rule) == ("error", rule)
    assert fix.items() <= finding.fix.items()
    draft = Draft(path)
    draft.apply(finding.fix)
    assert checks.check(draft.profile) == []


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LARGE, "-tp 2 -dp 2"),
        (LARGE, "-tp 8 -ep"),
        (SMALL, "--max_model_len=8K --enforce --no-enable-prefix-caching -O3 -cc.mode 3"),
        (SMALL, '--served-model-name a b --limit-mm-per-prompt {"image":0} --max-logprobs -1'),
        ("Llama-4-Scout-17B-16E-Instruct", "-tp 4 --max-model-len auto"),
        (SMALL, "--seed -1 --seed 4 --attention-backend FLASH_ATTN --reasoning-parser None"),
        (SMALL, '--speculative-config {"method":"ngram","num-speculative-tokens":3}'),
        ("gpt-oss-120b", "-tp 8"),
        ("Kimi-K2.5", "-tp 8 -pp 2 -dcp 8"),
    ],
)
def test_what_vllm_takes_is_accepted(model, words):
    assert findings(write_server(model, *words.split())) == []


@pytest.mark.parametrize(
    ("version", "words", "expected"),
    [
        ("0.11.0", "--swap-space 4 --disable-log-requests", []),
        ("0.12", "--swap-space 4", []),
        ("v0.19.1", "--disable-log-requests", [("error", "unknown-flag")]),
        ("0.35", "--disable-log-requests", []),
        ("", "--disable-log-requests", [("warning", "removed-flag")]),
        ("0.10", "--language-model-only", [("error", "unknown-flag")]),
        ("0.11", '--compilation-config {"level":3}', []),
        ("0.35", '--compilation-config {"level":3}', [("error", "bad-key")]),
        ("0.35", "--eplb-config.window 10", [("error", "bad-key")]),
        ("0.35", "--hf-overrides {a:1}", [("error", "bad-value")]),
        ("0.35", "--load-format gguf", [("warning", "bad-choice")]),
        ("0.35", "--tool-call-parser ours", [("warning", "bad-choice")]),
        ("0.35", f"{TOOLS} ours", [("error", "bad-choice")]),
        ("0.35", f"{TOOLS} ours --tool-parser-plugin ours.py", [("warning", "bad-choice")]),
        ("0.35", "--max-loras 0", [("warning", "bad-value")]),
        ("0.35", "--max-loras 0 --enable-lora", [("error", "bad-value")]),
        ("1.4", "--a-later-flag", [("warning", "unknown-flag")]),
        ("0.19", "-tp 8", [("error", "blocks")]),
        ("0.35", "-tp 8", [("warning", "blocks")]),
    ],
)
def test_the_release_decides(version, words, expected):
    stated = f'vllm_version = "{version}"' * bool(version)
    assert (
        verdict(write_server(LARGE, "-tp", "4", *words.split(), more=ON_H100S + stated)) == expected
    )


def test_a_version_without_quotes_keeps_its_zero():
    path = write_server(SMALL, more="vllm_version = 0.20")
    assert profile.load(str(path)).spec().vllm_version == (0, 20)


@pytest.mark.parametrize("how", ["launch.python=env/bin/python", "launch.setup=. env/bin/activate"])
def test_the_installed_release_is_found_without_running_it(how):
    Path("env/lib/python3.12/site-packages/vllm-0.11.2+cu129.dist-info").mkdir(parents=True)
    path = write_server(SMALL, "--swap-space", "4")
    assert (verdict(path), verdict(path, how)) == ([("error", "unknown-flag")], [])


def test_only_the_local_engines_need_devices():
    path, eight = write_server(LARGE, "-ep"), "launch.procs_per_node=8"
    assert verdict(path, "vllm.data_parallel_size=16", eight) == [("error", "too-few-gpus")]
    assert (
        verdict(path, "vllm.data_parallel_size=16", "vllm.data_parallel_size_local=8", eight) == []
    )


def test_a_fix_asks_slurm_for_the_gpus_that_it_needs():
    sets = ["launch.backend=slurm", "launch.slurm.gres=gpu:h100:3", "model.1.tp=3"]
    (finding,) = findings(write_server(LARGE, more=""), *sets)
    assert finding.fix == {"model.1.tp": "4", "launch.slurm.gres": "gpu:h100:4"}
    assert verdict("server.toml", *sets[:2]) == [("error", "weights")]


def test_a_fix_beyond_one_node_asks_for_several():
    draft = Draft(
        write_server("DeepSeek-R1", "-tp", "8", more=ON_H100S + 'launch.backend = "slurm"')
    )
    draft.apply(checks.check(draft.profile)[0].fix)
    assert [each.rule for each in checks.check(draft.profile)] == ["one-node"]
    assert "--nodes=2" in draft.profile.script()
    assert "--gpus-per-node=8" in draft.profile.script()


def test_overrides_of_the_config_count():
    path = write_server(SMALL, "--max-model-len", "16K")
    assert verdict(path) == [("error", "max-model-len")]
    assert verdict(path, """vllm.hf_overrides='{"max_position_embeddings": 16384}'""") == []


def test_a_sweep_has_no_dp_and_no_flags_of_a_server():
    path = write_profile("m")
    assert verdict(path, "vllm.data_parallel_size=2") == [("error", "sweep-dp")]
    assert verdict(path, "vllm.port=8000") == [("error", "unknown-flag")]
    assert verdict(path, "vllm.a_vendors_flag=1", "sweep.script=own.py") == []


def test_a_config_file_is_read_and_not_overruled():
    path = write_server(LARGE, "--config", "serve.yaml")
    assert {severity for severity, _ in verdict(path)} == {"warning"}
    Path("serve.yaml").write_text("tensor-parallel-size: 4\nenforce_eager: true\n")
    assert verdict(path) == []
    assert "--tensor-parallel-size" not in profile.load(str(path)).script()
    Path("serve.yaml").write_text("tensor-parallel-size: 4\nswap-space: 4\n")
    assert "serve.yaml: vLLM" in findings(path)[0].message


def test_a_variable_that_may_hold_flags_leaves_only_warnings():
    path = write_server(LARGE)
    assert verdict(path, 'extra_args=[{ expand = "$FLAGS" }]') == [("warning", "weights")]


def test_a_tp_that_is_no_count_reaches_vllm():
    path = write_server(SMALL, more='vllm.tp = { expand = "$GPUS" }')
    assert "GPUS" in profile.load(str(path)).script().rpartition("--tensor-parallel-size")[2]
    assert verdict(write_server(SMALL), "vllm.tensor_parallel_size=0") == [("error", "bad-value")]


def test_an_older_awq_model_is_known_by_its_file():
    (published(SMALL) / "quant_config.json").write_text("{}")
    assert verdict(write_server(SMALL, "-q", "awq")) == []


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("vllm serve {} --dtype bf16", ["bad-choice"]),
        ("vllm serve {} --gpu-memory-utilization 90", ["bad-value"]),
        ("vllm serve {} -tp 0", ["bad-value"]),
        ("vllm serve {} --port http", ["bad-value"]),
        ("vllm serve {} -tp 4 --max-model-len 2.5k", []),
        ("vllm serve {} -tp 4 --max-model-len auto", []),
        ("vllm serve --enforce-eager -tp 4 {}", ["kv-cache"]),
        ("vllm serve --config serve.yaml", ["heads"]),
        (
            "docker run --gpus all vllm/vllm-openai:v0.11.0 --model {} -tp 3 --swap-space 4",
            ["heads"],
        ),
    ],
)
def test_a_script_is_judged_as_it_was_typed(line, rules):
    model = published("Llama-4-Scout-17B-16E-Instruct")
    Path("serve.yaml").write_text(f"model: {model}\ntensor-parallel-size: 3\n")
    Path("serve.sh").write_text(line.format(model))
    (launch,) = importing.read(Path("serve.sh")).launches
    found = checks.check(profile.Profile("serve", launch.values, {}).overridden(["gpu_gib=80"], []))
    assert [each.rule for each in found if each.rule != "weights"] == rules


def test_a_model_that_cannot_be_sized_says_so():
    path, config = write_server(SMALL), published(SMALL) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "novel"}))
    (finding,) = findings(path)
    assert (finding.rule, "'novel'" in finding.message) == ("not-sized", True)


def test_no_published_launch_is_refused():
    launches = {}
    for row in serving_fit.rows():
        estimate, fields = row.estimate, row.fields
        if "development build" in fields.get("note", ""):  # its flags are of no release
            continue
        version = "{}.{}".format(*estimate.deployment.version)
        more = f'gpu_gib = {estimate.gpu.memory_gib}\nvllm_version = "{version}"'
        launches[fields["model"].partition("/")[2], *fields["args"], more] = fields["id"]
    for (model, *words, more), name in launches.items():
        found = findings(write_server(model, *words, more=more))
        assert [each.message for each in found if each.severity == "error"] == [], name
