import os
import subprocess
import sys
from pathlib import Path

import pytest

from engines import home
from engines.jobs import store
from engines.jobs.job import inspect
from tests.support import (
    MOETUI,
    eventually,
    finished,
    needs_trainer,
    save_profile,
    shell,
)
from tests.tui_app.driving import Terminal, dashboard
from tui_app.widgets.plot import Plot

WAITING = """\
kind = "command"
command = ["bash", "-c", '''
echo first-half; until [ -e go ]; do sleep 0.05; done; echo second-half; exit 3''']
"""


def plotted_losses(user):
    return next((p.points["train"] for p in user.app.query(Plot) if "train" in p.points), [])


@needs_trainer
@pytest.mark.slow
async def test_edit_save_launch_tail_and_a_loss_plot_that_grows_while_the_job_runs():
    async with dashboard() as user:
        await user.edit("train-iters", "5000")
        await user.press("s")
        await user.enter("longer")
        assert "train-iters = 5000" in (home.profiles_folder() / "longer.toml").read_text()

        await user.press("r")
        await user.sees("-m torch.distributed.run")
        await user.press("enter")
        await user.sees("1 running")
        (job,) = store.list_jobs()
        assert "--train-iters 5000" in job.folder.script.read_text()

        early = await user.until(lambda: plotted_losses(user), timeout=200)
        await user.until(lambda: len(plotted_losses(user)) >= len(early) + 15)
        points = plotted_losses(user)
        assert inspect(job.folder).state == "running"
        assert points[-1][1] < points[0][1]
        assert any("\u2801" <= character <= "\u28ff" for character in user.screen)
        await user.sees("/    5000 | ")

        await user.press("[")
        await user.sees("Off by")
        await user.press("[", "[")
        await user.sees("rank 1")
        await user.press("H")
        await user.sees("Max violation")
        await user.press("escape")

        await user.press("x", "enter")
        await user.sees("stopped")
        assert "✗" not in user.screen  # a stop is no failure, whatever torchrun prints


@pytest.mark.parametrize("ending", ["killed", "hung up"])
@pytest.mark.slow
def test_a_dashboard_that_dies_mid_job_leaves_it_to_the_next(ending):
    save_profile("waiting", WAITING)
    with Terminal("bash", "-c", 'trap "" HUP; exec "$0" waiting', MOETUI) as first:
        first.sees("unset")
        first.type("r\r")
        first.sees("following")
        first.process.kill() if ending == "killed" else os.close(first.controller)
        first.process.wait(30)
    with Terminal(MOETUI) as second:
        second.sees("1 running")
        second.type("2")
        second.sees("first-half")
        Path("go").touch()
        second.sees("second-half")
        second.sees("failed (3)")


def test_a_burst_of_keys_is_taken_in_order():
    path = save_profile("mine", 'script = "a.py"\n[megatron]\nlr = 1\nseed = 1\n')
    with Terminal(MOETUI, "mine") as terminal:
        terminal.sees("unset")
        terminal.type("/lr\r\r3e-55\x7f\r/seed\r\r42\raA=qrs\rsq")
        eventually(lambda: terminal.read() and terminal.process.poll() is not None)
    assert terminal.process.returncode == 0
    assert (
        path.read_text().split()
        == 'script = "a.py" [megatron] lr = 3e-5 seed = 42 [env] A = "qrs"'.split()
    )


def test_a_plain_kill_gives_the_terminal_back():
    shell("sleep 100")
    with Terminal(MOETUI) as terminal:
        terminal.sees("1 running")
        terminal.process.terminate()
        terminal.sees("\x1b[?1049l")


def test_a_log_cannot_drive_the_terminal():
    finished(
        r"printf '\e]0;TITLE\a\e]52;c;Q0xJUA==\a\e[?1049l\eP+q\e\\\xc2\x9b2J[bold]the-end[/x]\n'"
    )
    with Terminal(MOETUI) as terminal:
        terminal.sees("unset")
        terminal.type("2")
        terminal.sees("[bold]the-end[/x]")
        for sequence in (b"TITLE", b"Q0xJUA", b"\x1b[?1049l", b"\x1bP+q", b"\xc2\x9b"):
            assert sequence not in terminal.output


@pytest.mark.slow
async def test_two_dashboards_see_each_others_jobs():
    path = save_profile("waiting", WAITING)
    with Terminal(MOETUI) as other:
        other.sees("unset")
        other.type("2")
        async with dashboard(path) as user:
            await user.press("r", "enter")
            await user.sees("first-half")
            other.sees("first-half")
            other.type("x\r")
            await user.sees("stopped")


def test_the_first_frame_needs_no_slow_library():
    check = "import sys, tui_app.cli.dashboard, tui_app.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"pydantic", "numpy", "psutil", "pynvml"} & set(loaded)
