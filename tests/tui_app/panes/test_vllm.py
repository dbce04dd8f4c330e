import csv
import re
from pathlib import Path

import pytest

from engines.jobs import store
from profiles.core import profile
from tests.profiles.kinds.vllm.support import CAPTURES, calls, free_port, run, write_profile
from tests.tui_app.driving import dashboard


def batches_on(screen):
    return re.findall(r" (\d+) +128\+32 ", screen)


async def test_a_sweep_is_launched_followed_stopped_and_resumed():
    async with dashboard(write_profile("slow", batches=(1, 8, 16))) as user:
        await user.sees("1 model, 3 points, 1 device")
        await user.press("r")
        await user.sees("--dataset-name random")
        await user.press("enter")
        await user.sees("1 of 3 points · about")
        await user.sees("[step 2/3] started")
        assert re.search(r"slow +1 +1 +128\+32 +2.93 +468.6 +93.73", user.screen)
        await user.press("x", "y")
        await user.sees("c resumes")
        Path("go-on").touch()
        await user.press("c", "enter")
        await user.sees("3 of 3 points")
    assert len(calls()) == 4


async def test_points_are_sorted_plotted_and_exported():
    run(write_profile("=1+1", "greedy", batches=(1, 32, 128)), "model.1.name==1+1")
    async with dashboard() as user:
        await user.until(lambda: user.app._feed.index.jobs)
        await user.press("3")
        await user.sees("6 of 6 points, 2 failed")
        assert re.search(r"★=1\+1 +1 +32 ", user.screen)
        await user.press("tab", "z", ">")
        await user.until(lambda: batches_on(user.screen) == ["32", "128", "1", "1", "32", "128"])
        await user.press("I")
        await user.until(lambda: batches_on(user.screen)[:4] == ["1", "1", "128", "32"])
        await user.press("G")
        await user.sees("✗ torch.OutOfMemoryError")
        await user.press("]")
        await user.sees("★ 895.8 at 32")
        assert "Output tokens/s by batch size" in user.screen
        await user.press("[", "E", "enter")
        await user.until(Path("throughput.csv").exists)
    rows = [*csv.DictReader(Path("throughput.csv").read_text().splitlines())]
    assert (rows[0]["model"], rows[0]["output_tokens_per_s"]) == ("'=1+1", "93.73")
    assert [row["state"] for row in rows].count("failed") == 2


async def test_a_folder_opens_and_is_shown_beside_a_sweep():
    path = write_profile("[b]m", batches=[4])
    store.delete(run(path))
    run(path, "env.STAND_IN_SPEED=2")
    async with dashboard(path, size=(160, 48)) as user:
        await user.press("t")
        await user.sees("1 of 1 points")
        await user.press("o")
        await user.enter("nowhere")
        await user.sees("there is no job or log file")
        await user.press("escape", "o")
        await user.enter("results")
        await user.sees("1 point · ")
        await user.sees("[step 1/1] succeeded")
        await user.press("space", "j", "C")
        await user.sees("+100.0%")


async def test_a_plain_log_opens_too():
    Path("a.log").write_bytes((CAPTURES / "throughput.log").read_bytes())
    async with dashboard() as user:
        await user.press("3", "t", "o")
        await user.enter("a.log")
        await user.until(lambda: re.search(r"200 +128\+128 +2.41 +617.7 +308.8", user.screen))


async def test_models_and_the_environment_are_edited_with_one_draft_for_both_panes():
    path = write_profile("a")
    Path("more.cfg").write_text("b;org/b;2;1;8;8;auto;auto;0.9\nc;org/c;1;1;8;8;auto;auto;0.9")
    async with dashboard(path) as user:
        await user.sees("1 model")
        await user.press("i")
        await user.enter("more.cfg")
        await user.press("j", "enter")
        await user.sees("3 models")
        await user.press("X", "a")
        await user.enter("--enforce-eager")
        await user.press("a")
        await user.enter("NCCL_ALGO=Ring")
        await user.edit("model.3.batches", "4, 16")
        await user.press("E", "enter")
        await user.until(Path("models.cfg").exists)
        await user.press("1")
        await user.sees("sweep * unsaved")
        await user.press("s")
    spec = profile.load(str(path)).spec()
    assert [(m.name, m.batches) for m in spec.models.values()] == [("a", (1, 8)), ("c", (4, 16))]
    assert (spec.flags, spec.env) == ({"enforce-eager": ()}, {"NCCL_ALGO": "Ring"})
    assert "c;org/c;1;4,16;8;8;" in Path("models.cfg").read_text()


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_the_model_under_the_cursor_is_served(size):
    port = free_port()
    Path("loading").touch()
    async with dashboard(write_profile("a", "b", more=f"serve.port = {port}"), size) as user:
        await user.enter("/model.2.path")
        await user.press("V", "enter")
        await user.sees("not ready for requests yet")
        Path("loading").unlink()
        await user.sees(f"Ready at http://127.0.0.1:{port} since 12-25 13:52:29")
        await user.sees("waiting")
        await user.press("x", "y")
        await user.sees("Served at")
    assert calls()[0][1] == "models/b"
