import json
import sys
from pathlib import Path

import pytest

from engines.jobs import store
from engines.prefetch import requirements
from profiles.actions import gate
from profiles.core import profile
from tests.prefetching import TINY, TRACE, hprof, needs_extension, write_lines
from tests.support import MOETUI, save_profile
from tests.tui_app.driving import Terminal, dashboard
from tui_app.widgets.timeline import Timeline


async def open_trace(user, path):
    await user.press("5", "t", "o")
    await user.enter(str(path))


def tiny(*more):
    return profile.load("prefetch-demo").overridden([*TINY, *more], [])


@needs_extension
async def test_the_timeline_grows_while_the_worker_runs():
    path = save_profile("long", tiny("prefetch.steps=100000").snapshot(Path.cwd()))
    async with dashboard(path) as user:
        await user.press("r")
        await user.sees("enter launch")
        await user.press("enter")
        await user.sees(" L2 ")
        await user.sees("So far: step")
        timeline = user.app.query_one(Timeline)

        def spans():
            return sum(len(lane.spans) for lane in timeline.lanes)

        for _ in range(2):
            before, start = spans(), timeline.window.start
            await user.until(lambda: spans() > before and timeline.window.start > start)  # noqa: B023
        (job,) = store.list_jobs()
        assert (job.state, timeline.has_focus) == ("running", True)
        await user.sees("vs demand")

        await user.press("left_square_bracket")
        before, held = spans(), timeline.window
        await user.until(lambda: spans() > before)
        assert timeline.window == held
        await user.press("x")
        await user.press("y")
        await user.sees("stopped")


@needs_extension
@pytest.mark.slow
async def test_a_sweep_lists_its_points_and_each_has_its_timeline():
    store.wait(gate.launch(gate.prepare(tiny("prefetch.cap=0,2"))))
    async with dashboard() as user:
        await user.until(lambda: user.app._is_warm and user.app._feed.index.jobs)
        await user.press("5")
        await user.sees("Timeline · cap=2")
        await user.press("v")
        await user.sees("On demand")
        await user.press("k", "enter")
        await user.sees("Timeline · cap=0")
        await user.press("v", "v")
        await user.sees("Stall ms by cap")


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_a_saved_trace_shows_its_sums_and_is_stepped_through_and_exported(size):
    write_lines("saved.jsonl", TRACE)
    async with dashboard(size=size) as user:
        await open_trace(user, "saved.jsonl")
        await user.sees("✓ Prefetching paid: step -50%, stall -90% vs demand · recall 75%")
        await user.sees("callbacks spread over 70% of a step")
        (row,) = (line for line in user.screen.splitlines() if line.startswith(" prefetch"))
        assert " ".join(row.split()) == "prefetch 500 50.0 50% 0 1 1 10 MiB 2 MiB 0.04"
        assert all(mark in user.screen.partition("L0")[2].partition("L1")[0] for mark in "█▒░✗▼│")
        assert "made for a test" in user.screen

        await user.press("j", "full_stop", "full_stop")
        await user.sees("stall at 100 ms for 200 ms")
        timeline = user.app.query_one(Timeline)
        await user.press("plus")
        assert timeline.window.length == 0.75

        await user.press("E", "enter")
        await user.until(Path("saved.chrome.json").exists)
        assert json.loads(Path("saved.chrome.json").read_text())["traceEvents"]


async def test_the_text_comes_with_its_speed_and_a_slower_step_is_called_so():
    lines = [["step", 85, "demand", 0, 0.5], ["step", 86, "prefetch", 0.5, 1.015]]
    lines += [["generated", gen, "The [b]sky\x1b[2J", 1, 3 << 29] for gen in (85, 86)]
    path = write_lines("text.jsonl", [TRACE[0], *lines])
    async with dashboard() as user:
        await open_trace(user, path.name)
        await user.sees("✗ Prefetching was slower: step +3%")
        await user.sees("1.94 tokens/s (2 on demand) · peak memory 1.5 GiB")
        assert [span.label for span in user.app.query_one(Timeline).lanes[0].spans] == [
            "1 demand",
            "1 prefetch",
        ]
        with path.open("a") as file:
            file.write('["generated", 86, " is blue", 1, 0]\n')
        await user.sees("The [b]sky␛[2J is blue")


async def test_an_hprof_file_is_followed_and_a_bad_line_named():
    path = write_lines("hprof.jsonl", hprof(0.05, layers=48))
    async with dashboard() as user:
        await open_trace(user, path.name)
        await user.sees("callbacks bunched in 5% of a step")
        assert "of 49" in user.screen
        with path.open("a") as file:
            file.write("[bold]oops\n")
        await user.sees("hprof.jsonl:241: expected")
        assert "▼" in user.screen


async def test_a_long_trace_fits_and_its_callbacks_do_not_hide_the_rest():
    lines = TRACE[:1]
    for gen in range(300):
        lines += [["step", gen, "prefetch", gen, gen + 1], ["fired", gen, 0, -1, gen, gen, 0]]
        lines += [["compute", gen, 0, -1, gen, gen + 1, 0], ["late", gen, 0, 1, gen, gen, 0]]
        lines += [[kind, gen, 1, 1, gen, gen + 0.5, 10**10] for kind in ("read", "wasted")]
    async with dashboard() as user:
        await open_trace(user, write_lines("long.jsonl", lines).name)
        await user.sees("2794.0 GiB 2794.0 GiB 20.00")
        await user.press("0")
        await user.sees("L0   ████████")


async def test_the_pane_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(requirements, "NEEDED", ("no_such_module",))
    monkeypatch.setenv("PATH", "")
    async with dashboard() as user:
        await user.press("5")
        await user.sees("no_such_module not installed: no C++20 compiler")
        await user.sees("pip install ./ext")


def test_the_command_opens_a_trace_with_no_mlx(monkeypatch):
    for name in ("mlx", "moetui_prefetch"):
        Path(f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    with Terminal(sys.executable, MOETUI, str(write_lines("h.jsonl", hprof(0.9)))) as terminal:
        terminal.sees("callbacks spread")
