"""One user's afternoon, by keyboard. tests/rigs has the parts that need Slurm or vLLM."""

import importlib.util
from pathlib import Path

import pytest

from engines import home
from engines.jobs import store
from profiles.actions import checks
from profiles.core import profile
from tests.profiles.kinds.vllm import support as vllm
from tests.support import needs_trainer
from tests.training import STARVING_SCRIPT
from tests.tui_app.driving import dashboard


@needs_trainer
@pytest.mark.slow
async def test_from_a_script_to_two_compared_runs():
    Path("train.sh").write_text(STARVING_SCRIPT)
    async with dashboard() as user:
        await user.press("i")
        await user.enter("train.sh")
        await user.sees("Imported train.sh")
        await user.press("escape")
        await user.sees("no tokens")
        await user.press("f")
        await user.until(lambda: "no tokens" not in user.screen)

        await user.press("6", "L", "enter")
        await user.sees("Recompute")
        await user.press("enter", "s", "1")
        saved = profile.load("train")
        assert checks.check(saved) == []
        assert checks.config_of(saved).micro_batch_size > 1

        await user.press("R")
        await user.sees("Changes:")
        await user.press("enter")
        await user.sees("1 running")

    async with dashboard(home.profiles_folder() / "train.toml") as user:  # the connection dropped
        await user.press("2")
        await user.sees("✓ succeeded", timeout=300)
        await user.press("1", "a")
        await user.enter("--moe-router-topk 9")
        await user.press("R", "enter")
        await user.sees("Not launched")
        await user.press("!")
        await user.sees("✗ failed", timeout=300)
        await user.sees("e jumps there")
        await user.press("e")
        await user.sees("G follows")
        assert "out of range" in user.screen

        await user.press("escape", "space", "j", "C")
        await user.sees("moe-router-topk")
        assert "Loss: train" in user.screen
    assert [job.state for job in store.list_jobs()] == ["failed", "succeeded"]


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "safetensors", "moetui_prefetch"])),
    reason="needs the dts extra and the extension",
)
@pytest.mark.slow
async def test_a_sweep_and_both_demos():
    async with dashboard(vllm.write_profile("small")) as user:
        await user.press("r", "enter")
        await user.sees("2 of 2 points")
        for pane, result in (("4", "speedup"), ("5", "vs demand")):
            await user.press(pane, "r", "enter")
            await user.sees("✓ succeeded", timeout=300)
            await user.sees(result)
        await user.press("2")
        await user.until(lambda: user.screen.count("✓ succeeded") == 3)
