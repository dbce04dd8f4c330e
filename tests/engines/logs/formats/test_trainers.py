"""Each line is written after the format string in that trainer's source, with made-up figures."""

import json
import math
import os
import time
from pathlib import Path

import pytest

from engines.logs.formats import registry
from engines.logs.scan import LogScan
from tests.support import iteration_line

LOG = Path("some.log")
HEAD = " [2026-03-09 11:00:00] iteration {n:8}/     100 | consumed samples: 64 |"
TAIL = " global batch size:    32 | lm loss: {loss:E} | grad norm: 0.500 |"
TRAINERS = {
    "torchtitan": (
        "[rank0]:[titan] 2026-03-09 11:00:{twice:02},500 - root - INFO - \x1b[31mstep: {n:2}  "
        "\x1b[32mloss: {loss:8.5f}  \x1b[38;2;180;60;0mgrad_norm:  0.5000  \x1b[38;2;54;234;195m"
        "memory: 61.50GiB(78.17%)  \x1b[34mtps: 9,589  tflops: 1,171.32  mfu: 17.32%\x1b[39m",
        {"step_s": 2, "memory_gib": 61.5, "tokens_per_s": 9589, "tflops_per_gpu": 1171.32},
    ),
    "verl": (
        "\x1b[36m(TaskRunner pid=5120)\x1b[0m step:{n} - actor/pg_loss:np.float64({loss})"
        " - actor/grad_norm:0.5 - critic/score/mean:0.25 - timing_s/gen:1.5 - timing_s/step:2.0"
        " - perf/throughput:812.5 - training/global_step:{n}",
        {"step_s": 2, "reward": 0.25, "tokens_per_s": 812.5, "timing_s_gen": 1.5},
    ),
    "slime": (
        "(A pid=7) [2026-03-09 11:10:28] data.py:1 - rollout {n}: {{'rollout/raw_reward': 0.25}}"
        "\n(Actor pid=7) [2026-03-09 11:10:28] model.py:918 - step {n}: {{'train/loss': {loss},"
        " 'train/grad_norm': 0.5, 'train/lr-pg_0': 1e-06, 'train/step': {n}}}\n(Actor pid=7)"
        " [2026-03-09 11:10:29] utils.py:401 - perf {n}: {{'perf/step_time': 2.0}}",
        {"step_s": 2, "reward": 0.25, "learning_rate": 1e-6},
    ),
    "ms-swift": (
        "Train:   1%|     | 1/100 [00:02<03:18,  2.00s/it]\r{{'loss': {loss}, 'grad_norm': 0.5,"
        " 'iteration': '{n}/100', 'elapsed_time': '{slow}s', 'remaining_time': '3m 18s',"
        " 'memory(GiB)': 61.5, 'train_speed(s/it)': {mean:.6f}}}",
        {"step_s": 2, "memory_gib": 61.5, "total_iterations": 100},
    ),
    "Automodel": (
        "2026-03-09 11:00:{twice:02} | INFO | step {n} | epoch 0 | loss {loss:.4f} | grad_norm"
        " 0.5000 | lr 1.00e-05 | mem 61.50 GiB | tps 9589.00(1198.62/gpu) | num_label_tokens 512",
        {"step_s": 2, "memory_gib": 61.5, "tokens_per_s": 9589, "learning_rate": 1e-5},
    ),
    "Hugging Face": (
        "\r {n}%|#  | {n}/100 [00:02<03:18,  2.00s/it]\r{blank}\r{{'loss': '{loss}',"
        " 'grad_norm': '0.5', 'learning_rate': '1e-05', 'epoch': '0.0{n}'}}",
        {"step_s": 2, "learning_rate": 1e-5, "total_iterations": 100},
    ),
    "Megatron-Bridge": (
        "Step Time : 2.00s GPU utilization: 456.7MODEL_TFLOP/s/GPU\n"
        f"{HEAD} elapsed time per iteration (ms): 2000.0 |{TAIL}",
        {"step_s": 2},
    ),
    "NeMo": (
        "Training epoch 0, iteration {n}/99 | lr: 0.0003 | grad_norm: 0.5 | global_step: {n}"
        " | reduced_train_loss: {loss} | train_step_timing in s: 2.0",
        {"step_s": 2, "learning_rate": 3e-4},
    ),
    "Primus": (
        f"{HEAD} elapsed time per iteration (ms): 2000.0/2100.0 | hip mem usage/free/total/"
        "usage_ratio: 61.50GB/130.48GB/191.98GB/32.03% | compute per GPU (TFLOP/s/GPU): 496.3"
        f" (avg 496.1) | tokens/s/GPU inst/harmonic mean: 9640.7/9629.8 |{TAIL}",
        {"step_s": 2, "memory_gib": 61.5, "tflops_per_gpu": 496.3, "tokens_per_s_per_gpu": 9640.7},
    ),
    "MindSpeed": (
        f"{HEAD} elapsed time per iteration (ms): 2000.0 | core attn ratio (%): 12.5 |{TAIL}",
        {"step_s": 2, "core_attn_ratio": 12.5},
    ),
    "Megatron-DeepSpeed": (
        f"{HEAD} consumed tokens: 4096 | elapsed time per iteration (ms): 2000.0 |{TAIL}"
        " moe loss: 1.0E-02 | tokens per gpu per second (tgs): 812.500 | TFLOPs: 96.30 |",
        {"step_s": 2, "tflops_per_gpu": 96.3, "moe_loss": 0.01},
    ),
    "unknown pairs": (
        "iter={n} train_loss={loss} gnorm=0.5 dt=2000ms drop_rate=0.125",
        {"step_s": 2, "drop_rate": 0.125},
    ),
    "unknown words": ("Step [{n}/100], Train Loss: {loss}, Grad Norm: 0.5", {}),
    "JSON lines": (
        '{{"global_step": {n}, "note": "x", "loss": {loss}, "grad_norm": 0.5, "max_vio": 1.5}}',
        {"max_vio": 1.5},
    ),
}


def lines(trainer, losses, first=1):
    return "".join(
        TRAINERS[trainer][0].format(
            n=n, loss=loss, twice=2 * n, slow=2 * n + 8, mean=2 + 8 / n, blank=" " * 40
        )
        + "\n"
        for n, loss in enumerate(losses, first)
    )


def read(text):
    LOG.write_text(text)
    scan = LogScan(LOG, registry.named(None), keep_rows=True)
    scan.advance(finished=True)
    return scan


def rows(text):
    return read(text).parser.tables()["iterations"]


def curves(scan):
    return {(c.name, k): curve.points for c in scan.parser.charts for k, curve in c.curves.items()}


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainers_steps(trainer):
    scan = read(lines(trainer, [4.5, 3.5, 2.5]))
    found = scan.parser.tables()["iterations"]
    expected = {"iteration": 3, "loss": 2.5, "grad_norm": 0.5, **TRAINERS[trainer][1]}
    assert len(found) == 3
    assert {name: found[-1][name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert curves(scan)["Loss", "train"] == [(1, 4.5), (2, 3.5), (3, 2.5)]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_reading_line_by_line_gives_the_same_rows(trainer):
    text, live = lines(trainer, [4.5, 3.5, 2.5]), read("")
    for line in text.split("\n")[:-1]:
        with LOG.open("a") as log:
            log.write(line + "\n")
        live.advance(finished=False)
    assert live.parser.tables()["iterations"] == rows(text)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_nan_is_an_alert_and_a_failure(trainer):
    scan = read(lines(trainer, [4.5, 3.5, math.nan, math.nan]))
    (alert,) = scan.alerts(time.time(), is_live=False)
    assert alert.message == "The loss is NaN since iteration 3"
    assert scan.failures.failure.kind == "nan"


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_stall_is_noticed(trainer):
    """Where the lines tell no times, the pace is that at which they arrive."""
    scan, began = read(""), time.time() + 60
    for n in range(1, 5):
        with LOG.open("a") as log:
            log.write(lines(trainer, [2.5], first=n))
        os.utime(LOG, (began + 2 * n,) * 2)
        scan.advance(finished=False)
    assert scan.alerts(began + 20, is_live=True) == []
    assert [alert.kind for alert in scan.alerts(began + 900, is_live=True)] == ["stall"]


def test_a_run_that_has_said_it_is_done_does_not_stall():
    scan = read(lines("torchtitan", [4.5, 3.5, 2.5]) + "INFO - Training completed\n")
    assert scan.alerts(time.time() + 900, is_live=True) == []


def test_any_other_field_gets_a_chart():
    assert curves(read(lines("JSON lines", [2.5])))["max_vio", "value"] == [(1, 1.5)]
    bridge = curves(read(lines("Megatron-Bridge", [4.5, 3.5])))
    assert bridge["TFLOP/s", "model TFLOP/s"] == [(1, 456.7), (2, 456.7)]


@pytest.mark.parametrize(
    "line",
    [
        "INFO - validate step:  2  loss:  3.7500  memory: 61.50GiB(78.17%)  tps: 9,589",
        '[val] name "default" | step 2 | epoch 0 | loss 3.7500 | lr 1.00e-05',
        "{'eval_loss': '3.75', 'eval_runtime': '0.5', 'epoch': '0.02'}",
        "step 2: val loss 3.75",
    ],
)
def test_validation_is_no_step(line):
    scan = read(lines("torchtitan", [4.5, 3.5]) + line + "\n")
    assert curves(scan)["Loss", "validation"] == [(2, 3.75)]
    assert curves(scan)["Loss", "train"] == [(1, 4.5), (2, 3.5)]


@pytest.mark.parametrize(
    "line",
    [
        "  loss_scale ...................... 4096",
        "Namespace(step=10, loss=1)",
        "logging_steps=10, loss_scale=0",
        "[INFO] step=10, skipped=0, lr=[0.001], dynamic loss scale",
        "python train.py --steps 100 --loss 1",
        json.dumps({"step": 1e300, "loss": 1}),
    ],
)
def test_settings_are_no_steps(line):
    assert rows(line + "\n") == []


def test_ranks_that_print_the_same_step_make_one_row():
    twice = "".join(2 * line for line in lines("Automodel", [4.5, 3.5]).splitlines(keepends=True))
    assert [row["step_s"] for row in rows(twice)] == [None, 2]


def test_steps_that_each_epoch_counts_anew_run_on():
    text = "".join(f"epoch {e} | step {n}/2 | loss 1.5\n" for e in (1, 2, 3) for n in (1, 2))
    assert [row["iteration"] for row in rows(text)] == [1, 2, 3, 4, 5, 6]


def test_buffered_lines_get_the_steps_at_which_the_bar_made_room():
    bar = "".join(f"\r {n}%|#| {n}/100 [00:02<03:18]\r{' ' * 40}\r" for n in (10, 20))
    said = "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.1}\n"
    assert [row["iteration"] for row in rows(f"{bar}\n{said * 2}")] == [10, 20]


def test_a_bar_that_is_seldom_drawn_loses_no_line():
    said = "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.1}\n"
    found = rows(f" 10%|#| 10/100 [00:02<03:18]\n{said * 3}")
    assert [row["iteration"] for row in found] == [10, 11, 12]


def test_megatrons_own_steps_rule_out_a_guess():
    scan = read(iteration_line(1) + "step 7 loss 9.5\n" + iteration_line(2))
    assert curves(scan)["Loss", "train"] == [(1, 2.5), (2, 2.5)]


def test_lines_that_a_buffer_held_back_do_not_outlive_a_crash():
    bar = "".join(f"\r {n}%|#| {n}/100 [00:02<03:18]\r{' ' * 40}\r" for n in (10, 20, 30))
    crash = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\nKeyError: 1\n'
    said = "{'loss': 2.5, 'learning_rate': 1e-05, 'epoch': 0.1}\n"
    assert read(f"{bar}\n{crash}{said * 3}").failures.failure.text == "KeyError: 1"
    assert read(f"{crash}{bar}\n{said * 3}").failures.failure is None


def test_an_agents_episodes_are_no_steps():
    assert rows("Step 1 - Env response: reward=0, done=False\n") == []


def test_a_bar_with_the_loss_in_it_gives_the_step_time():
    (row,) = rows("Epoch 1/2: 4%|# | 41/1171 [01:10<33:42,  1.79s/it, loss=7.74, lr=0.0002]\n")
    assert (row["iteration"], row["loss"], row["step_s"]) == (41, 7.74, 1.79)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step 3 | aux_loss 0.01 | ce_loss 2.5 | ms/step 2000", {"step_s": 2, "aux_loss": 0.01}),
        ("step\t3\tloss\t2.5", {}),
        ('{"globalStep": 3, "trainLoss": 2.5, "stepTime": 2.0}', {"step_s": 2}),
        ('{"step": 3, "metrics": {"loss": 2.5, "step_time_ms": 2000}}', {"step_s": 2}),
        ("iter 3: loss 2.5, time 2000.00ms, mfu 30.00%", {"step_s": 2, "mfu": 30}),
        ("Step 3 | 2.0s | Loss 2.5 | Throughput: 80 tokens/s", {"step_s": 2, "tokens_per_s": 80}),
        ("iteration: 3 / 15 | tokens_per_sec: 2.05K | lm_loss: 2.5", {"tokens_per_s": 2050}),
        ("iteration 3/ 15 | lm_loss: 2.500000E+00 | loss scale: 1.0 |", {"total_iterations": 15}),
        ("Iter(train) [  3/1000]  memory: 30000  loss: 2.5", {"memory_gib": None}),
        ("step: 3  loss: 2.5  mem: 60%", {"memory_gib": None, "memory_percent": 60}),
        ("Epoch: [0]  [  3/500]  loss: 2.5 (3.1)", {"total_iterations": 500}),
        ("Epoch 1 | iter 12 step 3 | loss train: 2.5 | iter time: 2000.00 ms", {}),
    ],
)
def test_an_unknown_trainers_line(line, expected):
    (row,) = rows(line + "\n")
    expected = {"iteration": 3, "loss": 2.5, **expected}
    assert {name: row.get(name) for name in expected} == pytest.approx(expected)
