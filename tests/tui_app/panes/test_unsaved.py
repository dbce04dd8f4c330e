import signal

import pytest

from tests.support import MOETUI, eventually, save_profile
from tests.tui_app.driving import Terminal, dashboard

TEXT = 'script = "train.py"\n\n[megatron]\nseed = 1\n'
TALL = (80, 60)


@pytest.fixture
def mine():
    return save_profile("mine", TEXT)


def kept(home):
    return sorted((home / "unsaved").glob("*.json"))


async def leave_edit(path, seed):
    async with dashboard(path) as user:
        await user.until(lambda: user.app._is_warm)
        await user.edit("seed", seed)


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.slow
async def test_edits_come_back_unsaved_after_the_process_ends(mine, home, ending):
    with Terminal(MOETUI, "mine") as terminal:
        terminal.sees("train.py")
        terminal.type("a--seed 4711\r")
        eventually(lambda: terminal.read() and kept(home))
        terminal.process.send_signal(ending)
        terminal.ends()
    assert kept(home)[0].stat().st_mode & 0o077 == 0
    async with dashboard(mine, TALL) as user:
        await user.sees("4711")
        assert "Brought back" in user.messages
        assert mine.read_text() == TEXT
        await user.press("s")
    assert "4711" in mine.read_text()
    assert list((home / "unsaved").iterdir()) == []


@pytest.mark.parametrize("keys", [("q", "enter"), ("u",), ("D", "enter")])
async def test_a_deliberate_discard_removes_them(mine, home, keys):
    await leave_edit(mine, "4711")
    async with dashboard(mine, TALL) as user:
        await user.sees("4711")
        await user.press(*keys)
    assert kept(home) == []


async def test_a_change_made_meanwhile_is_still_a_question(mine):
    await leave_edit(mine, "4711")
    mine.write_text(TEXT.replace("= 1", "= 9"))
    async with dashboard(mine, TALL) as user:
        await user.sees("4711")
        await user.press("s")
        await user.sees("Not saved")


@pytest.mark.slow
async def test_two_dashboards_lose_none_of_each_others(mine, home):
    with Terminal(MOETUI, "mine") as other:
        other.sees("train.py")
        other.type("a--seed 4711\r")
        eventually(lambda: other.read() and kept(home))
        async with dashboard(mine, TALL) as user:
            await user.until(lambda: "Another dashboard" in user.messages)
            await user.edit("seed", "4712")
    for seed in ("4712", "4711"):
        async with dashboard(mine, TALL) as user:
            await user.sees(seed)
            await user.press("q", "enter")
    assert kept(home) == []


async def test_a_damaged_file_is_left_alone_and_a_deleted_profile_comes_back(mine, home):
    await leave_edit(mine, "4711")
    mine.unlink()
    (home / "unsaved/x.y.json").write_text("[]")
    async with dashboard(size=TALL) as user:
        await user.sees("*mine")
    assert len(kept(home)) == 2
