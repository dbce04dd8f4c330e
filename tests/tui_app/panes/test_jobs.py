import shlex
from pathlib import Path

import pytest

from engines.jobs import store
from tests.support import DATA, finished, iteration_line, shell
from tests.tui_app.driving import dashboard


def replay(name, status=0):
    return finished(f"cat {shlex.quote(str(DATA / 'logs' / name))}; exit {status}")


async def test_an_empty_pane_says_what_to_do():
    async with dashboard() as user:
        await user.press("2", *"xrDe/yzw]")
        await user.sees("No jobs yet")


async def test_progress_and_time_left():
    shell(f"echo '{iteration_line(40, step_ms=2000)}'; sleep 100")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("running, 2m left  40/100")


async def test_every_plot_of_a_real_log():
    replay("cluster/job_410233.log")
    async with dashboard(size=(160, 48)) as user:
        await user.press("2")
        for caption in ("train 10.88", "seconds 5.134", "samples/s 49.86", "TFLOP/s 245.6"):
            await user.sees(caption)
        for title in ("Gradient", "max allocated 66.12k", "load balancing"):
            await user.sees(title)


@pytest.mark.parametrize(
    "losses", [[1], [2, 2], [0, 0], [None], [1, float("inf"), 1e300, -1e300, None]]
)
async def test_awkward_curves_are_drawn(losses):
    finished(f"echo '{''.join(iteration_line(n, loss) for n, loss in enumerate(losses))}'")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("─ train")
        assert ("NaN or infinite" in user.screen) == (None in losses)
        await user.until(lambda: (user.screen.count("✗") > 1) == (None in losses))


async def test_progress_is_found_behind_many_ranks_tracebacks():
    finished(f"echo '{iteration_line(40)}'; yes 'some traceback line' | head -n 20000")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("40/100")


async def test_zoom_gives_a_panel_the_screen_and_follows_the_focus():
    finished(f"echo '{iteration_line(40)}'")
    async with dashboard() as user:
        await user.press("2", "tab", "z")
        await user.sees("─ train")
        assert "lm loss" not in user.screen
        await user.press("enter")
        await user.sees("lm loss")
        assert "─ train" not in user.screen


async def test_e_jumps_to_the_root_cause():
    replay("megatron/exception_one_rank.log", status=1)
    async with dashboard() as user:
        await user.press("2")
        await user.sees("exception, rank 1 on node01, line 1176")
        await user.press("e")
        await user.until(lambda: user.screen.count("IndexError: sample 4711") == 2)


async def test_run_again_repeats_the_job_and_delete_removes_one():
    first = finished("echo run >> runs; wc -l < runs")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("succeeded")
        await user.press("r", "enter")
        await user.until(lambda: Path("runs").read_text() == "run\nrun\n")
        await user.until(lambda: user.screen.count("succeeded") == 2)
        await user.press("j", "D", "enter")
        await user.sees("1 of 1")
    assert not first.folder.path.exists()
    assert len(store.list_jobs()) == 1


async def test_a_corrupt_job_is_explained_and_its_log_still_shown():
    (finished("echo still-here").folder.path / "job.json").write_text("{")
    async with dashboard(size=(200, 24)) as user:
        await user.press("2")
        await user.sees("job.json is damaged")
        await user.sees("still-here")
