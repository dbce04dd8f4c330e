from pathlib import Path

from engines.jobs import store
from engines.megatron import checkpoints
from tests.guarding import lay_out
from tests.support import eventually, moetui_json, shell
from tests.tui_app.driving import dashboard


async def test_going_back_to_a_checkpoint_deleting_older_ones_and_the_timeline():
    moetui_json("run", lay_out(), "--wait")
    async with dashboard() as user:
        await user.press("2", "J")
        await user.sees("% useful")
        await user.press("escape", "Z")
        await user.sees("12         1")  # its step and its loss
        await user.press("j", "D")
        await user.sees("iter_0000004")
        assert "iter_0000008" not in user.screen
        await user.press("y")
        await user.until(lambda: "Deleted 1" in user.messages)
        await user.press("Z")
        await user.sees("Whole")
        await user.press("j", "enter")
        await user.enter("megatron.lr=0.5")
        await user.sees("--lr 0.5")
        await user.press("enter")
        await user.until(lambda: len(store.list_jobs()) == 2)
    assert store.wait(store.list_jobs()[0]).log.read_text().startswith(" iteration 9/")
    assert (
        checkpoints.steps_in(Path("saved")) == checkpoints.steps_in(Path("saved/from-8")) == [8, 12]
    )


async def test_a_stopped_rank_is_named_without_a_probe():
    job = shell("RANK=3 python3 -c 'import os; print(1, flush=True); os.kill(os.getpid(), 19)'")
    eventually(job.log.read_text)
    async with dashboard() as user:
        await user.press("2", "Y")
        await user.sees("Rank 3 on")
        await user.sees("stopped by a signal")
