from pathlib import Path

from engines.jobs import labels, store
from tests.support import iteration_line, moetui_json, save_profile
from tests.tui_app.driving import dashboard


async def test_a_grid_goes_from_configure_to_one_row_that_stops_as_one():
    path = save_profile("naps", 'kind = "command"\ncommand = ["sleep", "600"]\n')
    async with dashboard(path) as user:
        await user.sees("sleep")
        await user.press("M")
        await user.sees("Each combination")
        await user.press("ctrl+u")
        await user.enter("env.A=1,2; launch.cwd=.,missing")
        await user.sees("2 of 4 points are valid")
        await user.press("enter")
        await user.sees("0/2 runs")
        assert "A=1" not in user.screen
        await user.press("enter")
        await user.sees("A=2,cwd=.")
        await user.press("x")
        await user.sees("This stops")
        await user.press("enter")
        await user.sees("2 stopped")


async def test_twelve_runs_are_told_apart_sorted_named_and_found():
    for number in range(1, 13):
        lines = (iteration_line(n, 2 + abs(number - 5) / 10, 20) for n in range(1, 21))
        Path(str(number)).write_text("".join(lines))
    grid = f"--grid=env.F={','.join(map(str, range(1, 13)))}"
    jobs = moetui_json("run", grid, "--at-once=12", "--wait", "--", "bash", "-c", "cat $F")
    async with dashboard(size=(100, 36)) as user:
        await user.press("2")
        await user.sees("12/12 runs")
        await user.press("C")
        await user.sees("12 runs by loss, mean of steps 17-20")
        await user.sees("Loss: train  E F=5: 2")
        assert all(f"{letter} F={n} " in user.screen for n, letter in enumerate("ABCDEFGHIJKL", 1))
        await user.press("h", "I", "g")
        await user.sees(">L F=12")
        await user.press("escape", "enter", "j", "a")
        await user.enter("diverged early")
        await user.sees("F=1  diverged early")
        await user.press("s")
        await user.enter("DIVERGED")
        await user.sees("1 of 1")
    assert labels.read(store.find(jobs[0]["id"]).folder.path).note == "diverged early"
