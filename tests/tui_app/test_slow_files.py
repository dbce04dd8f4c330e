"""A crowded home, and a file system or a Slurm that hangs."""

import io
import os
import shutil
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from engines.jobs import store as jobs
from tests.support import MOETUI, eventually, finished, save_profile
from tests.tui_app.driving import Terminal, dashboard

TEXT = 'script = "train.py"\n'


@contextmanager
def file_calls(folder, before):
    """Calls `before` with each path below the folder that is looked at."""

    def watched(call):
        def look(path=".", *args, **options):
            if str(path).startswith(str(folder)):
                before(Path(path))
            return call(path, *args, **options)

        return look

    with pytest.MonkeyPatch.context() as patch:
        for module, names in ((os, "stat lstat open scandir listdir access"), (io, "open")):
            for name in names.split():
                patch.setattr(module, name, watched(getattr(module, name)))
        yield


def holds_keys():
    return threading.current_thread() is threading.main_thread()


@contextmanager
def stalled(folder):
    """A call that would hold up the keys is let through, and fails the test."""
    over, held = threading.Event(), []
    try:
        with file_calls(folder, lambda path: held.append(path) if holds_keys() else over.wait()):
            yield over
    finally:
        over.set()
    assert held == []


async def test_other_profiles_are_not_read_while_keys_wait(home):
    for number in range(30):
        save_profile(f"other-{number}", TEXT)
    save_profile("a-child", 'extends = "vllm-sweep"\n')
    mine, looked_at = save_profile("mine", TEXT), Counter()
    with file_calls(home, lambda path: looked_at.update([path.stem] * holds_keys())):
        async with dashboard(mine, (80, 40)) as user:
            await user.sees("other-0")
            await user.press("D")
            await user.sees("Delete mine?")
            await user.press("escape", "3")
            await user.sees("a-child")
            assert "other-" not in user.screen
    assert [name for name in looked_at if name.startswith("other-")] == []


async def test_the_newest_job_does_not_wait_for_the_old_ones(home):
    job, may_read = finished("echo the newest"), threading.Event()
    for number in range(40):
        shutil.copytree(job.folder.path, home / f"jobs/20200101-000000-{number:06}")
    try:
        with file_calls(home / "jobs/20200101-000000-00000", lambda _: may_read.wait()):
            async with dashboard() as user:
                await user.press("2")
                await user.sees(job.id[-jobs.SHORT_ID_LENGTH :], timeout=20)
                may_read.set()
                await user.sees("1 of 41")
    finally:
        may_read.set()


async def test_logs_and_jobs_on_a_stalled_file_system_hold_no_key(home):
    finished("echo older")
    finished("seq 1000 1100")
    async with dashboard() as user:
        await user.press("2")
        await user.sees("following")
        with stalled(home) as over:
            await user.press("enter", "k", "pageup", "g", "w", "escape", "j")
            await user.sees("2 of 2")
            over.set()
            await user.sees("following")


async def test_a_stalled_home_holds_no_key_that_only_moves(home):
    save_profile("first", 'script = "first.py"\n')
    async with dashboard(save_profile("second", TEXT), (80, 40)) as user:
        await user.until(lambda: user.app._is_warm)
        await user.sees("first")
        with stalled(home) as over:
            await user.press("2", "1", "shift+tab", "k", "backspace")
            assert "still reading" in user.messages
            over.set()
            await user.sees("first.py")


async def test_edits_go_on_while_the_home_is_stalled(home):
    save_profile("parent", 'extends = "mixtral-8x7b"\n')
    async with dashboard(save_profile("child", 'extends = "parent"\n'), (80, 40)) as user:
        await user.sees("no errors")
        with stalled(home):
            await user.enter("a--num-layers 30")
            await user.press("p", "v", "v")
            await user.enter("aSEED=7")
            await user.sees("SEED")
            await user.press("u")
            await user.until(lambda: "SEED" not in user.screen)


@pytest.mark.parametrize(
    "keys",
    [
        "r", "R", "y", "s", "W", "A enter enter", "d enter", "m x enter", "D y", "3", "4", "5",
        "6 p p p", "2 x", "2 D y", "2 c", "2 r", "2 y", "2 E enter", "2 I", "2 K",
        "2 W", "2 f",
    ],
)  # fmt: skip
async def test_no_key_looks_at_a_file_itself(home, keys):
    finished("echo done")
    Path("train.sh").write_text("torchrun pretrain_gpt.py --num-layers 2\n")
    mine = save_profile("mine", f'source = "{Path("train.sh").absolute()}"\n')
    looked_at = []
    async with dashboard(mine) as user:
        await user.sees("train.sh:1")
        await user.until(lambda: user.app._feed.index.jobs)
        with file_calls(home.parent, lambda path: looked_at.extend([path] * holds_keys())):
            await user.press(*keys.split())
            await user.settled(0.1)
    assert looked_at == []


async def test_a_save_on_a_stalled_home_ends_when_the_home_answers(home):
    mine = save_profile("mine", TEXT)
    async with dashboard(mine) as user:
        await user.enter("aSEED=7")
        with stalled(mine):
            await user.press("s")
            await user.sees("Saving")
        await user.until(lambda: "Saved" in user.messages)
    assert "SEED" in mine.read_text()


@pytest.mark.slow
async def test_an_import_can_be_left_or_waited_for(tmp_path):
    (tmp_path / "far").mkdir()
    script = tmp_path / "far/go.sh"
    script.write_text("torchrun pretrain_gpt.py --num-layers 2\n")
    async with dashboard() as user:
        with stalled(script.parent) as over:
            await user.enter(f"i{script}")
            await user.sees("Looking for the file")
            await user.press("escape", "enter")
            await user.sees("Looking for the file")
            over.set()
            await user.sees("Imported go.sh")


@pytest.mark.slow
def test_q_does_not_wait_for_squeue(tmp_path, monkeypatch):
    asked, over = tmp_path / "asked", tmp_path / "over"
    for name in ("sbatch", "squeue"):
        program = tmp_path / name
        program.write_text(f"#!/bin/sh\ntouch {asked}\nuntil [ -e {over} ]; do sleep 0.1; done\n")
        program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    try:
        with Terminal(MOETUI) as terminal:
            eventually(lambda: terminal.read() and asked.exists())
            terminal.type("q")
            assert terminal.ends() == 0
        # Had it waited, it would have noted that Slurm did not answer.
        assert not any("no answer" in p.read_text() for p in tmp_path.rglob("survey.json"))
    finally:
        over.touch()
