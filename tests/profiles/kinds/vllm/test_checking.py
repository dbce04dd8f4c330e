"""What is caught before a launch."""

from pathlib import Path

import pytest

from engines.errors import UserError
from profiles.actions import checks, gate
from profiles.core import profile
from tests.profiles.kinds.vllm.support import model_folder, write_profile
from tests.support import moetui, moetui_json

HUGE = {"hidden_size": 8192, "num_hidden_layers": 80, "intermediate_size": 28672}  # 130 GiB


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setattr("engines.jobs.gpus.memories_gib", list)


def findings(*sets, **config):
    path = write_profile("m")
    model_folder("m", **config)
    return gate.prepare(profile.load(str(path)).overridden(sets, [])).findings


def verdict(*sets, **config):
    return [
        (each.severity, each.rule) for each in findings(*sets, **config) if each.rule != "no-slurm"
    ]


@pytest.mark.parametrize(
    ("sets", "severity", "rule"),
    [
        (["model.1.path=/no/such/model"], "error", "missing-file"),
        (["model.1.path=./models"], "error", "missing-file"),
        (["model.1.path=/no/such/model", "launch.backend=slurm"], "warning", "missing-file"),
        (["model.1.path=Qwen/Qwen3-30B-A3B"], "warning", "not-here"),
        (["model.1.tp=3"], "error", "heads"),
        (["model.1.tp=3", 'vllm.hf_overrides={"a": 1}'], "error", "heads"),
        (["model.1.tp=3", "vllm.hf_config_path=other"], "warning", "heads"),
        (["model.1.max_model_len=159"], "error", "too-long"),
        (["model.1.prompts=4065"], "error", "too-long"),
        (["model.1.max_model_len=4097"], "error", "max-model-len"),
        (["model.1.tp=4", "env.HIP_VISIBLE_DEVICES=0,1"], "error", "too-few-gpus"),
        (["model.1.tp=4", "launch.procs_per_node=2"], "error", "too-few-gpus"),
        (
            [
                "vllm.pipeline-parallel-size=4",
                "launch.backend=slurm",
                "launch.slurm.gres=gpu:a100:2",
            ],
            "error",
            "too-few-gpus",
        ),
        (
            ["sweep.lengths=paired", "model.1.prompts=1,2,3", "model.1.completions=1,2"],
            "error",
            "pairs",
        ),
        (["sweep.results=sweep.toml/results"], "error", "missing-file"),
        (["launch.python=/no/python"], "error", "missing-file"),
        (["vllm.input-len=5"], "error", "own-flag"),
        (["vllm.trust-remote-code=true"], "warning", "remote-code"),
        (["env.VLLM_RANK0_NUMA=3"], "warning", "ignored"),
        (["env.VLLM_NO_USAGE_STAT=1"], "warning", "ignored"),
        (["mode=serve", "serve.host=0.0.0.0", "launch.backend=slurm"], "warning", "open-server"),
    ],
)
def test_one_fault_gives_one_finding(sets, severity, rule):
    assert verdict(*sets) == [(severity, rule)]


def test_the_limits_themselves_are_accepted():
    assert verdict("model.1.max_model_len=160", "env.VLLM_NO_USAGE_STATS=1") == []
    yarn = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}
    assert verdict("model.1.max_model_len=16384", rope_scaling=yarn) == []


def test_weights_that_cannot_fit_are_an_error_only_on_a_known_gpu():
    on_slurm = "launch.backend=slurm"
    assert verdict(on_slurm, "gpu_gib=80", **HUGE) == [("error", "weights")]
    assert verdict(on_slurm, **HUGE) == [("warning", "weights")]
    assert verdict(on_slurm, "gpu_gib=80", "model.1.tp=2", **HUGE) == []


def test_the_files_of_the_weights_count_once():
    for name in ("model.safetensors", "consolidated.safetensors", "pytorch_model.bin"):
        with (model_folder("m") / name).open("wb") as file:
            file.truncate(3 << 30)
    assert verdict("gpu_gib=4") == []
    (finding,) = findings("gpu_gib=3")
    assert "need 3.0 GiB" in finding.message


@pytest.mark.parametrize(
    "sets",
    [
        ["model.1.tp=6"],
        ["model.1.max_model_len=100"],
        ["env.VLLM_NUMA_BIND=1", "env.VLLM_RANK0_NUMA=3"],
    ],
)
def test_a_fix_leaves_no_finding(sets):
    broken = profile.load(str(write_profile("m"))).overridden(sets, [])
    (finding,) = checks.check(broken)
    changes = [f"{key}={value}" for key, value in finding.fix.items() if value]
    removals = [key for key, value in finding.fix.items() if value is None]
    assert checks.check(broken.overridden(changes, removals)) == []


@pytest.mark.parametrize("name", ["..", "../up", "/tmp/x", ".sweep"])
def test_a_name_cannot_lead_out_of_the_results(name):
    with pytest.raises(UserError, match="names a folder"):
        findings(f"model.1.name={name}")


def test_too_many_points_are_refused():
    counts = ",".join(map(str, range(1, 101)))
    with pytest.raises(UserError, match="1,000,000 points"):
        findings(*(f"model.1.{name}={counts}" for name in ("batches", "prompts", "completions")))


def test_slurm_is_asked_for_what_the_largest_model_needs():
    sets = ["launch.backend=slurm", "model.2.tp=4"]
    script = profile.load(str(write_profile("a", "b"))).overridden(sets, []).script()
    assert "#SBATCH --ntasks-per-node=1\n#SBATCH --gpus-per-node=4\n" in script


def test_check_names_the_line_of_a_list():
    line = f"m;{model_folder('m')};{{}};1;8;8;auto;auto;0.9\n"
    Path("models.cfg").write_text("# mine\n" + line.format(2) + line.format(3))
    (launch,) = moetui_json("check", "models.cfg", status=1)
    (finding,) = launch["findings"]
    assert "models.cfg:3: m: its 32 attention heads" in finding["message"]
    assert finding["flags"] == ["--tensor-parallel-size"]
    assert "2 models, 16 points, 8 devices" in moetui("check", "vllm-sweep").stdout


@pytest.mark.parametrize(
    ("sets", "why"),
    [
        (["env.VLLM_API_KEY=abcdefgh"], "does not guard /invocations"),
        (["env.VLLM_API_KEY="], "has no API key"),
    ],
)
def test_a_key_does_not_make_an_open_server_safe(sets, why):
    served = profile.load(str(write_profile("m"))).overridden(
        ["mode=serve", "serve.host=0.0.0.0", *sets], []
    )
    (finding,) = checks.check(served)
    assert (finding.rule, why in finding.message) == ("open-server", True)
