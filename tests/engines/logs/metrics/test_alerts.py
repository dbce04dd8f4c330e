import os
import random
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import DATA, iteration_line, read_log, read_text

NOW = float(int(time.time()))
CHATTER = "node:1:1 [0] NCCL INFO still here\n"
VALIDATION = " validation loss at iteration {} | lm loss value: 2.5 | \n"


def step(number, at=None, step_s=2, zone_h=0):
    line = iteration_line(number, total=10_000, step_ms=1000.0 * step_s)
    if at is None:
        return line.replace("[2026-01-01 10:00:00]", "")
    stamp = datetime.fromtimestamp(at + 3600 * zone_h, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return line.replace("2026-01-01 10:00:00", stamp)


def steps(first, last, stride=1, **options):
    return "".join(step(number, **options) for number in range(first, last + 1, stride))


def setting(name, value):
    return f"  {name} {'.' * 20} {value}\n"


def opened(text, modified=NOW):
    Path("some.log").write_text(text)
    os.utime("some.log", (modified, modified))
    return read_log("some.log")


def kinds(scan, after=0):
    return [alert.kind for alert in scan.alerts(NOW + after, is_live=True)]


def of_losses(losses):
    lines = (iteration_line(n, loss, total=10_000) for n, loss in enumerate(losses, 1))
    return read_text("".join(lines)).alerts(NOW, is_live=False)


@pytest.mark.parametrize(
    ("text", "fine_s", "stalled_s"),
    [
        (steps(1, 17), 25, 60),
        (steps(10, 170, 10), 45, 90),
        (steps(100, 700, 100, step_s=3), 400, 480),
        (setting("eval_interval", 17) + setting("eval_iters", 50) + steps(1, 17), 180, 240),
        (setting("save_interval", 15) + steps(2, 14, 2), 240, 300),
        (setting("save_interval", 15) + steps(1, 17), 25, 60),
        (steps(1, 17) + "saving checkpoint at iteration      17 to /ckpt\n", 240, 300),
        (
            steps(1, 10)
            + "    evaluate ..........: (79000.1, 80000.2)\n"
            + VALIDATION.format(10)
            + steps(11, 20),
            140,
            170,
        ),
        (
            step(9, NOW - 500)
            + step(10, NOW - 498)
            + VALIDATION.format(10)
            + step(11, NOW - 296)
            + steps(12, 20),
            320,
            360,
        ),
    ],
    ids=[
        "every step",
        "every tenth",
        "slow, yet before the timeout",
        "evaluation announced",
        "checkpoint between logged steps",
        "checkpoint not due",
        "checkpoint under way",
        "evaluation timed",
        "evaluation shown by the clock",
    ],
)
def test_a_stall_is_judged_by_the_jobs_own_timing(text, fine_s, stalled_s):
    scan = opened(text)
    assert (kinds(scan, fine_s), kinds(scan, stalled_s)) == ([], ["stall"])
    assert scan.alerts(NOW + stalled_s, is_live=False) == []


@pytest.mark.parametrize(
    "text",
    [
        CHATTER,
        steps(9_990, 10_000),
        steps(1, 9) + "[exiting program at iteration 9] datetime: 2026-01-01 10:00:00\n",
        steps(1, 9) + "------------------------ arguments ------------------------\n",
        steps(1, 9) + "slurmstepd: error: *** JOB 1 ON a CANCELLED AT 1 DUE TO JOB REQUEUE ***\n",
    ],
    ids=["starting", "done", "left early", "starting again", "requeued"],
)
def test_no_step_is_due(text):
    assert kinds(opened(text), 5000) == []


def test_chatter_does_not_hide_a_stall_from_a_follower():
    scan = opened(steps(1, 9))
    with scan.path.open("a") as log:
        log.write(CHATTER)
    os.utime(scan.path, (NOW + 100, NOW + 100))
    scan.advance(finished=False)
    (alert,) = scan.alerts(NOW + 100, is_live=True)
    assert alert.message == "No step for 100 s since iteration 9; one is usually logged every 2 s"
    assert alert.offset == len(steps(1, 8))


@pytest.mark.parametrize("zone_h", [0, -8, 5.5, 5.75])
@pytest.mark.parametrize(("ago_s", "expected"), [(1, []), (-20, []), (200, ["stall"])])
def test_on_first_opening_a_log_that_chatters_in_any_time_zone(zone_h, ago_s, expected):
    assert kinds(opened(steps(1, 9, at=NOW - ago_s, zone_h=zone_h) + CHATTER)) == expected


@pytest.mark.parametrize("noise", [0, 0.01, 0.1, 0.4])
@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_falling_loss_is_no_spike(noise, seed):
    chance = random.Random(seed)
    assert of_losses([2 + 9 / n**0.5 + chance.gauss(0, noise) for n in range(1, 900)]) == []


def test_a_spike_is_named_at_its_peak():
    (alert,) = of_losses([2.5, 2.52] * 20 + [3.4, 6.0, 3.0, 2.5])
    assert alert.message == "The loss jumped from 2.52 to 6 at iteration 42, and recovered"


def test_nan_comes_before_a_spike():
    alerts = of_losses([2.5] * 20 + [9, None, None])
    assert [alert.kind for alert in alerts] == ["nan", "spike"]
    assert alerts[0].message == "The loss is NaN since iteration 22"


def test_a_rollback_takes_its_spike_away():
    text = steps(1, 20) + iteration_line(21, 9.0) + steps(11, 15)
    assert kinds(opened(text)) == []


@pytest.mark.parametrize("path", sorted(DATA.glob("logs/*/*.log")), ids=lambda path: path.name)
def test_sample_logs_have_no_spike(path):
    assert "spike" not in [alert.kind for alert in read_log(path).alerts(NOW, is_live=False)]
