import json
from pathlib import Path

import pytest

from profiles.document import store
from tests import launches
from tests.support import DATA, moetui, moetui_json, save_profile

SCRIPTS = DATA / "scripts"


def check(*words, status=0):
    return moetui_json("check", *words, status=status)


def rules(launch, severity):
    return [finding["rule"] for finding in launch["findings"] if finding["severity"] == severity]


def test_the_bundled_profiles_are_accepted_with_their_published_sizes():
    found = {each["name"]: each for each in check(*(path.stem for path in store.bundled()))}
    billions = {"mixtral-8x7b": 46.7, "qwen3-30b-a3b": 30.5, "qwen3-235b-a22b": 235.1}
    assert {name: round(found[name]["params_total"] / 1e9, 1) for name in billions} == billions
    without_mtp = ["megatron.mtp-num-layers", "megatron.pipeline-model-parallel-layout"]
    unsets = [f"--unset={key}" for key in (*without_mtp, "megatron.pipeline-model-parallel-size")]
    (deepseek,) = check("deepseek-v3", *unsets, "--set=megatron.global-batch-size=1024")
    assert round(deepseek["params_total"] / 1e9, 1) == 671.0

    def shape(name):
        return [found[name][key] for key in (*launches.SHAPE, "params_total")]

    assert shape("moe-v2-uniform") == [[[0, 1, 1, 1, 1], [1, 1, 1, 1, 0]], 2, 1, 4, 536_193_024]
    assert shape("moe-v3-uneven") == [[[1, 1]] * 4, 1, 1, 8, 502_704_128]


def test_a_refusal_names_the_flags_and_the_fix():
    sets = ["--set=launch.nodes=2", "--set=megatron.moe-router-group-topk=1"]
    (launch,) = check("moe-v2-uniform", *sets, status=1)
    error = launch["findings"][0]
    assert (launch["ok"], launch["world_size"], "dp" in launch) == (False, 16, False)
    assert rules(launch, "error") == ["microbatches-for-interleaving"]
    assert "--global-batch-size" in error["flags"]
    fixes = [f"--set={key}={value}" for key, value in error["fix"].items()]
    assert check("moe-v2-uniform", *sets, *fixes)[0]["ok"]

    text = moetui("check", "moe-v2-uniform", *sets, status=1).stdout
    assert "refused by Megatron 0.21" in text
    assert "fix: set --microbatch-group-size-per-virtual-pipeline-stage to 2" in text


def test_paths_unknown_flags_and_the_environment_only_warn():
    sets = ["megatron.mock-data=false", "megatron.data-path=none", "megatron.use-ascend-mc2=true"]
    sets += ["launch.slurm.gpus-per-node=4", "env.CUDA_DEVICE_MAX_CONNECTIONS=8"]
    (launch,) = check("mixtral-8x7b", *(f"--set={each}" for each in sets))
    expected = "unknown-flag device-connections too-few-gpus missing-file missing-data"
    assert (launch["ok"], rules(launch, "warning")) == (True, expected.split())


@pytest.mark.parametrize(
    ("setting", "is_short"),
    [
        ("launch.slurm.gres=gpu:h100:4", True),
        ("launch.slurm.gres=gpu:8,nic:1", False),
        ("launch.slurm.gpus=32", True),
        ("launch.srun.gpus-per-task=1", True),
        ("env.CUDA_VISIBLE_DEVICES=0,1", True),
        ("launch.torchrun.nproc-per-node=16", True),
    ],
)
def test_fewer_gpus_than_ranks(setting, is_short):
    (launch,) = check("mixtral-8x7b", f"--set={setting}")
    assert ("too-few-gpus" in rules(launch, "warning")) == is_short


def test_scripts_are_checked_directly_launch_by_launch():
    names = ["function_three_launches", "size_case_flag_equals", "source_sibling"]
    found = check(*(SCRIPTS / f"{name}.sh" for name in names))
    expected = [e for n in names for e in json.loads((SCRIPTS / f"{n}.expected.json").read_text())]
    assert [{key: launch[key] for key in expected[0]} for launch in found] == expected
    assert "PYTHONPATH" in found[-1]["env_expanded"]


def test_a_value_that_needs_a_program_leaves_no_verdict_until_it_is_given():
    script = SCRIPTS / "unresolved_gpu_count.sh"
    (launch,) = check(script, status=2)
    assert (launch["ok"], launch["world_size"], launch["unresolved"]) == (None, None, ["TP"])
    assert "unresolved_gpu_count.sh:4" in moetui("check", script, status=2).stdout
    assert check(script, "--var=TP=4")[0]["world_size"] == 4
    assert check(script, "--var=TP=3", status=1)[0]["ok"] is False


def test_one_unusable_file_prints_no_verdict_at_all():
    Path("broken.toml").write_text("script = \n")
    done = moetui("check", "tiny-moe", "broken.toml", "--json", status=2)
    assert (done.stdout, "broken.toml:1" in done.stderr) == ("", True)


def test_secrets_are_masked():
    sets = ["--set=env.HF_TOKEN=abc", "--set=megatron.wandb-api-key=0123456789"]
    (launch,) = check("mixtral-8x7b", *sets)
    assert launch["env"]["HF_TOKEN"] != "abc"
    assert "0123456789" not in json.dumps(launch)


def test_megatrons_refusal_blocks_a_launch_until_forced():
    Path("pretrain_gpt.py").touch()
    sets = [
        "--set=megatron.fp16=true",
        "--set=launch.launcher=none",
        "--set=launch.procs_per_node=8",
    ]
    blocked = moetui_json("run", "moe-v3-uneven", *sets, status=1)
    assert (blocked["id"], "one-format" in rules(blocked, "error")) == (None, True)
    assert moetui_json("run", "moe-v3-uneven", *sets, "--force", "--wait")["state"] == "succeeded"


@pytest.mark.parametrize("flags", ["", "num-layers = 2\nmy-own = 1"])
def test_a_script_that_may_not_be_megatrons_is_not_refused_for_the_sizes_it_lacks(flags):
    Path("mine.py").touch()
    save_profile("mine", f'script = "mine.py"\nlaunch.launcher = "none"\n[megatron]\n{flags}')
    assert moetui_json("run", "mine", "--wait")["state"] == "succeeded"
    assert check("mine", status=2)[0]["ok"] is None
    assert check("mine", "--set=script=pretrain_gpt.py", status=1)[0]["ok"] is False


def test_a_rehearsal_that_is_too_large_is_refused_with_the_reason():
    done = moetui("run", "deepseek-v3", "--rehearse", "--force", "--json", status=1)
    assert "2048 ranks are too many" in done.stderr
    assert (json.loads(done.stdout)["id"], moetui_json("jobs")) == (None, [])


def test_a_config_json_starts_a_profile_that_is_accepted():
    (case,) = [
        c for c in launches.recorded("huggingface") if c["config"]["model_type"] == "mixtral"
    ]
    Path("My Model").mkdir()
    Path("My Model/config.json").write_text("\ufeff" + json.dumps(case["config"], indent=2))
    moetui("import", "My Model/config.json", "-o", "out")
    (written,) = Path("out").iterdir()
    (launch,) = check(written)
    assert launch["params_total"] == case["parameters"]
    assert [finding["rule"] for finding in launch["findings"]] == ["missing-file"]
    assert check("My Model/config.json")[0]["args"] == launch["args"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1,\n}', "config.json:3: not valid JSON"),
        ("[]", "not a Hugging Face config"),
        ('{"model_type": "bert"}', "does not know the model_type 'bert'"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(4),
)
def test_a_bad_config_json(text, message):
    Path("config.json").write_text(text)
    assert message in moetui("import", "config.json", "-o", "out", status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("slip", ["\\\n  # --fp16 \\\n", "\\\n\n", "\\ \n", "\n"])
def test_flags_cut_off_from_their_launch_are_warned_of(slip):
    Path("a.sh").write_text(f"torchrun pretrain_gpt.py --seed 1 {slip}  --num-layers 2\n")
    (launch,) = check("a.sh", status=1)
    (stray,) = (f["message"] for f in launch["findings"] if f["rule"] == "stray-flags")
    assert f"a.sh:{1 + slip.count(chr(10))}: --num-layers starts a command" in stray
