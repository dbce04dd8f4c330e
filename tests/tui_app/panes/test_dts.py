"""The DTS pane, driven by keys."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from profiles.core import outputs, profile
from tests.support import DATA, finished, save_profile, start
from tests.tui_app.driving import dashboard
from tui_app.widgets.plot import Plot
from tui_app.widgets.timeline import Timeline

LOGS = DATA / "logs/dts"
OWN_SCRIPT = """
import os, time
import torch.distributed as dist
from engines.dts import DistributedTaskScheduler

def until_released():
    while not os.path.exists("released"):
        time.sleep(0.01)

dist.init_process_group("gloo")
scheduler = DistributedTaskScheduler(None)
scheduler.submit(until_released)
scheduler.submit(time.sleep, (0.1,))
scheduler.run()
"""


def plotted(user, curve):
    return next((p.points[curve] for p in user.app.query(Plot) if curve in p.points), [])


@pytest.mark.slow
async def test_the_plot_of_a_users_script_grows_while_its_ranks_work():
    pytest.importorskip("torch")
    Path("mine.py").write_text(OWN_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    start("true")
    start(*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "mine.py")
    async with dashboard() as user:
        await user.press("4", "t")
        before = await user.until(lambda: plotted(user, "so far"))
        await user.until(lambda: sum(x > before[-1][0] for x, _ in plotted(user, "so far")) > 2)
        await user.sees("Limited by a straggler")
        assert "1 of 2 tasks" in user.screen
        assert "running" in user.screen
        lanes = user.app.query_one(Timeline).lanes
        assert [lane.name for lane in lanes] == ["rank 0", "rank 1"]
        assert [span.label for lane in lanes for span in lane.unfinished] == ["t0"]
        assert {y for _, y in plotted(user, "ideal")} == {2}
        assert "1 of 1" in user.screen  # the other job has nothing to do with the scheduler
        Path("released").touch()
        await user.sees("succeeded")
        await user.sees("queue · 2 tasks")


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_a_log_of_msmodelslim(size):
    shutil.copy(LOGS / "static_2ranks.log", "theirs.log")
    async with dashboard(size=size) as user:
        await user.press("4", "t", "o")
        await user.enter("theirs.log")
        await user.sees("2 ranks, static · 12 tasks · 6.014 s · speedup 1.10 of 2")
        await user.sees("Limited by a straggler")
        assert (await user.until(lambda: plotted(user, "each run")))[-1] == (6.0138, 1.0988)
        await user.press("E", "enter")
        await user.until(Path("dts.csv").exists)
    assert Path("dts.csv").read_text().splitlines()[1].startswith("0,12,2,6.6083,")


async def test_a_training_job_that_prints_a_summary():
    job = finished(f"cat {LOGS / 'static_2ranks.log'}")
    record = job.folder.path / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"kind": "train"}))
    async with dashboard(size=(160, 48)) as user:
        await user.press("4", "t")
        await user.sees("2 ranks, static · 12 tasks · 6.014 s · speedup 1.10 of 2")


async def test_a_watched_log_is_listed_only_once_it_shows_the_scheduler():
    Path("train.log").write_text("iteration 1\n")
    async with dashboard(watched=outputs.find_job("train.log"), size=(160, 48)) as user:
        await user.press("4")
        await user.sees("dts-quantize")
        await user.press("t")
        await user.sees("No runs yet")
        with Path("train.log").open("a") as log:
            log.write((LOGS / "static_2ranks.log").read_text() + "iteration 2\n" * 10_000)
        await user.sees("2 ranks, static · 12 tasks")


def scaling_log():
    shutil.copytree(DATA / "dts-events-1", events := Path("20260101-120000-0123abcd").absolute())
    one, two = ((LOGS / name).read_text() for name in ("single_rank.log", "static_2ranks.log"))
    Path("scaling.log").write_text(
        f"[step 1/2] started: 1 rank\n{one}[step 1/2] succeeded after 5 s\n"
        f"[step 2/2] started: 2 ranks, static\n【DTS】 Events: {events}\n{two}"
        "[step 2/2] succeeded after 7 s\n"
    )
    return outputs.find_job("scaling.log")


async def test_the_steps_of_a_scaling_run_on_a_small_screen():
    async with dashboard(watched=scaling_log()) as user:
        await user.press("4")
        await user.sees("{ step 2 of 2 }  2 ranks")
        await user.sees("go by the measured speedup")
        await user.sees("✗ cut short")
        await user.press("right_square_bracket")
        await user.sees("Measured speedup by ranks")
        assert plotted(user, "static") == [(0, 1), (1, pytest.approx(4.0033 / 6.0138))]
        await user.press("enter")
        await user.sees("succeeded after 7 s")
        await user.press("escape", "tab", "tab", "z", "full_stop")
        await user.sees("█ task at")
        await user.press("escape", "{")
        await user.sees("{ step 1 of 2 }  1 rank · 16 tasks")
        await user.press("}")
        await user.sees("{ step 2 of 2 }")


async def test_a_profile_becomes_a_scaling_run():
    path = save_profile("mine", 'kind = "dts"\n[[dts.task]]\nexec_s = 0.5\nrepeat = 6\n')
    async with dashboard(path, size=(160, 48)) as user:
        await user.sees("6 stand-in tasks, 3 s in all, on 1 rank")
        await user.press("S")
        await user.enter("0")
        await user.sees("must be greater than or equal to 1")
        await user.press("backspace")
        await user.enter("3")
        await user.sees("step '3 ranks, static'")


async def test_a_quantised_model_shows_its_error_and_becomes_a_vllm_profile():
    (model := Path("it's [b]int8").absolute()).mkdir()
    (model / "config.json").write_text("{}")
    result = {"bits": 8, "experts": 768, "error_percent": 0.688, "path": str(model)}
    rows = [("file", {"seconds": 10, "cpu_s": 2.1})]
    rows += [("layer", {"layer": n, "error_percent": n / 2}) for n in (1, 2)]
    rows += [("result", result | {"source_gib": 2.5, "size_gib": 1.4})]
    lines = [
        "【DTS】 Summary: tasks=2 world_size=2 rank=0 my_tasks=1 exec_s=10 my_exec_s=5 sync_s=0"
        " my_sync_s=0 t_run_wall_s=5 speedup=2 queue=shared",
        *(f"quantize {what}: {json.dumps(row)}" for what, row in rows),
    ]
    Path("q.log").write_text("\n".join([*lines, ""]))
    async with dashboard() as user:
        await user.press("4", "t", "o")
        await user.enter("q.log")
        await user.sees("768 experts in int8, error 0.688%")
        await user.sees("tasks computed 21% of their time")
        await user.press("V")
        await user.sees("serve-it-s-b-int8")
    assert profile.load("serve-it-s-b-int8").values["model", "1", "path"] == str(model)
