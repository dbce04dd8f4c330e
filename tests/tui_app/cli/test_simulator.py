import json
import shlex
from pathlib import Path

import pytest

from tests.support import DATA, iteration_line, moetui, moetui_json
from tests.test_docs import blocks

H100 = ("--gpu", "h100-sxm")


def estimate(*words, **options):
    return moetui_json("estimate", *words, *H100, **options)


def script(words, gpus):
    launch = f"torchrun --nnodes {gpus // 8} --nproc_per_node 8 pretrain_gpt.py"
    return f"{launch} {shlex.join(words)}\n"


def test_estimate():
    (found,) = estimate("mixtral-8x7b", "--set=simulator.tokens=1e12")
    assert (round(found["params_total"] / 1e9, 1), found["gpu"]) == (46.7, "H100-SXM")
    assert round(found["params_active"] / 1e9, 1) == 12.9
    assert found["tokens_per_s"] == pytest.approx(256 * 4096 / found["step_s"])
    assert found["mfu"] == pytest.approx(79.7e9 * found["tokens_per_s"] / 64 / 989e12, rel=0.01)
    evaluating = 1 + 10 / 500 / 3  # ten forward passes to every 500 steps
    training_hours = 64 * 1e12 / found["tokens_per_s"] / 3600
    assert found["gpu_hours"] == pytest.approx(training_hours * evaluating, rel=0.001)
    assert found["step_range_s"][0] < found["step_s"] < found["step_range_s"][1]
    assert sum(found["time_s"].values()) == pytest.approx(found["step_s"])
    assert found["fits"]
    assert len(found["stages"]) == 4
    for stage in found["stages"]:
        assert sum(stage.values()) == pytest.approx(2 * stage["peak_gib"])
    too_large = moetui("estimate", "mixtral-8x7b", "--set=megatron.seq-length=32768").stdout
    assert "GiB too much for H100-SXM" in too_large


def test_a_script_with_a_launch_that_is_refused():
    (launch,) = moetui_json("check", "mixtral-8x7b")
    Path("two.sh").write_text(script(launch["args"], 64) + script(launch["args"], 24))
    good, bad = estimate("two.sh", status=1)
    assert good["step_s"] == estimate("mixtral-8x7b")[0]["step_s"]
    assert bad["step_s"] is None
    assert "24 ranks are not divisible" in bad["errors"][0]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("estimate mixtral-8x7b --gpu a100", "may be A100-SXM-80GB or A100-PCIe-80GB"),
        ("estimate mixtral-8x7b --calibration ../x", "a calibration's name"),
        ("estimate mixtral-8x7b --set simulator.nic_gb_s=0", "simulator.nic_gb_s must be"),
        ("estimate dts-what-if", "give a training profile"),
        ("search mixtral-8x7b --gpus 0", "must be from 1"),
        ("calibrate mixtral-8x7b --name a --step-s nan", "must be above 0"),
        ("calibrate mixtral-8x7b --name a --step-s 390", "--step-s is in seconds"),
        ("calibrate mixtral-8x7b --name a --step-s 0.04", "--step-s is in seconds"),
        ("calibrate mixtral-8x7b --name a --step-s 1e9", "too far from the estimate"),
    ],
)
def test_unusable_input(words, said, home):
    done = moetui(*words.split(), "--json", status=2)
    assert said in done.stderr
    assert not done.stdout
    assert not home.exists()


def test_a_value_from_a_program_matters_only_if_it_is_a_size():
    (found,) = estimate(DATA / "scripts/unresolved_from_program.sh", "--set=megatron.vocab-size=99")
    assert (found["fits"], found["days"]) == (True, None)
    assert "--var" in moetui("estimate", DATA / "scripts/unresolved_gpu_count.sh", status=2).stderr


def test_what_a_search_prints_can_be_checked_and_estimated():
    found = moetui_json("search", "qwen3-30b-a3b", *H100, "--gpus", 16)
    Path("found.sh").write_text("".join(script(each["args"], 16) for each in found))
    assert [each["ok"] for each in moetui_json("check", "found.sh")] == [True] * 10
    for again, each in zip(estimate("found.sh"), found, strict=True):
        assert again["fits"]
        assert (again["step_s"], again["world_size"]) == (each["step_s"], each["world_size"])
    options = moetui("search", "qwen3-30b-a3b", "--gpus", 16).stdout.partition("H100-SXM:")[2]
    (applied,) = estimate("qwen3-30b-a3b", *shlex.split(options.replace("\\\n", "")))
    assert applied["step_s"] == found[0]["step_s"]


def test_a_search_that_finds_nothing():
    done = moetui("search", "deepseek-v3", *H100, "--gpus", 64, "--json")
    assert json.loads(done.stdout) == []
    assert "GiB too much. 256 GPUs would do." in done.stderr


def test_calibrating_on_a_profile():
    moetui("calibrate", "mixtral-8x7b", "--step-s", 5, "--gpu", "H200", "--name", "our cluster")
    (found,) = moetui_json("estimate", "mixtral-8x7b", "--calibration", "our cluster")
    assert (found["gpu"], found["step_s"]) == ("H200-SXM", pytest.approx(5, rel=0.005))


def test_a_calibration_is_replaced_only_on_request():
    words = "calibrate", "mixtral-8x7b", "--name", "ours", "--step-s"
    path = Path(moetui_json(*words, 5)["path"])
    before = path.read_text()
    assert "named 'ours' already" in moetui(*words, 6, status=2).stderr
    assert path.read_text() == before
    assert moetui_json(*words, 390, "--replace", "--force")["runs"][0]["measured_s"] == 390
    assert path.read_text() != before


def test_the_warm_up_step_is_no_measurement():
    Path("one.log").write_text(iteration_line(1, step_ms=9000))
    assert "only its first step" in moetui("calibrate", "one.log", "--name", "x", status=2).stderr


def test_calibrating_on_a_log():
    log = DATA / "logs/megatron/healthy_pp2.log"
    steps = sorted(row["step_s"] for row in moetui_json("report", log)["iterations"][1:])
    (run,) = moetui_json("calibrate", log, *H100, "--name", "cpu")["runs"]
    assert run["measured_s"] == steps[len(steps) // 2]
    (found,) = estimate(log, "--calibration", "cpu")
    assert found["step_s"] == pytest.approx(run["measured_s"], rel=0.005)

    Path("bare.log").write_text(iteration_line(1, step_ms=9000) + iteration_line(2, step_ms=1500))
    assert "--step-s 1.5" in moetui("calibrate", "bare.log", "--name", "x", status=2).stderr


def test_the_commands_in_the_docs():
    (commands,) = blocks("docs/simulator.md", "sh")
    *_, last = (moetui(*shlex.split(line)[1:]) for line in commands.splitlines())
    assert "3.9 s a step" in last.stdout
