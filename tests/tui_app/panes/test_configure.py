import errno
import os
from pathlib import Path

import pytest

from engines.jobs import store as jobs
from profiles.core import profile
from profiles.document import store
from tests.support import save_profile
from tests.tui_app.driving import dashboard

TEXT = '# mine\nscript = "train.py"\n\n[megatron]\nseed = 1  # lucky\n'


@pytest.fixture
def mine():
    return save_profile("mine", TEXT)


def saved_names():
    return [path.stem for path in store.saved()]


async def test_it_opens_on_tiny_moe_with_help_defaults_and_choices(mine):
    async with dashboard() as user:
        assert "tiny-moe (read-only)" in user.screen
        await user.enter("/score function")
        await user.sees("(softmax)")
        await user.sees("Turns router logits into scores. Default: softmax.")
        assert "sigmoid" in user.screen


async def test_a_search_prefers_a_flag_that_is_set():
    async with dashboard() as user:
        await user.enter("/topk")
        await user.sees(">  moe-router-topk ")
        assert user.screen.index("dsa-indexer-topk") < user.screen.index("moe-router-topk")


async def test_each_type_of_field_is_edited_and_undone(mine):
    async with dashboard(mine) as user:
        await user.edit("seed", "7")
        await user.enter("/swiglu")
        await user.press("enter")
        await user.enter("/normalization")
        await user.press("enter", "j", "enter")
        await user.enter("/setup")
        await user.press("enter", *"a b", "ctrl+j", "c", "enter")
        await user.edit("lr", "1.0e-4")
        await user.press("u", "s")
    expected = TEXT.replace("= 1", "= 7") + 'swiglu = true\nnormalization = "RMSNorm"\n'
    assert mine.read_text() == expected + '\n[launch]\nsetup = ["a b", "c"]\n'


async def test_a_value_of_the_wrong_type_stays_in_the_editor_with_the_reason(mine):
    async with dashboard(mine) as user:
        await user.edit("seed", "lucky")
        await user.sees("must be a whole number, not 'lucky'")
        await user.press("escape")
        assert "unsaved" not in user.screen


async def test_flags_and_variables_are_added_and_unset(mine):
    async with dashboard(mine) as user:
        for addition in ["--my-flag 3", "--my-switch", "export NCCL_DEBUG='[/x] $(id)'", "GONE=1"]:
            await user.enter(f"a{addition}")
        await user.press("backspace")
        await user.enter("a--lr")
        await user.enter("0.1")
        await user.press("s")
    spec = profile.load("mine").spec()
    assert spec.words == ["--seed", "1", "--my-flag", "3", "--my-switch", "--lr", "0.1"]
    assert spec.env == {"NCCL_DEBUG": "[/x] $(id)"}


async def test_create_duplicate_rename_and_delete():
    async with dashboard() as user:
        await user.press("A", "enter")
        await user.enter("first")
        await user.enter("dsecond")
        await user.enter("mfirst")
        await user.sees("exists already")
        await user.enter("-renamed")
        assert saved_names() == ["first-renamed", "first"]
        await user.press("D", "escape")
        assert len(saved_names()) == 2
        await user.press("D", "enter")
        assert saved_names() == ["first"]


async def test_a_file_opens_from_any_path_and_shows_what_it_inherits(mine):
    Path("else where.toml").write_text('extends = "mine"')
    async with dashboard() as user:
        await user.enter("oelse where.toml")
        await user.sees("train.py from mine")


async def test_saving_a_bundled_profile_makes_a_copy():
    original = store.find("tiny-moe").read_text()
    async with dashboard() as user:
        await user.edit("num-layers", "2")
        await user.press("s", "enter", "q")
        assert not user.app.is_running
    assert store.find("tiny-moe").read_text() == original
    assert store.find("tiny-moe-copy").read_text() == original.replace("layers = 4", "layers = 2")


@pytest.mark.parametrize(
    ("keys", "seeds"),
    [(["escape"], ["9"]), (["enter", "enter"], ["7", "9"]), (["j", "j", "enter"], ["7"])],
    ids=["back out", "copy", "overwrite"],
)
async def test_a_change_elsewhere_is_a_question(mine, keys, seeds):
    async with dashboard(mine) as user:
        await user.edit("seed", "7")
        mine.write_text(TEXT.replace("= 1", "= 9"))
        await user.press("s")
        await user.sees("Not saved")
        await user.press(*keys)
    assert [profile.load(name).values["megatron", "seed"] for name in saved_names()] == seeds


async def test_edits_survive_a_look_at_another_profile_and_quitting_asks(mine):
    async with dashboard(mine) as user:
        await user.edit("seed", "77")
        await user.press("shift+tab", "j", "k", "enter", "2", "1")
        await user.sees("77")
        await user.press("q")
        await user.sees("Your edits to mine will be lost")
        await user.press("escape")
        assert user.app.is_running


@pytest.mark.parametrize(("text", "cause"), [("a = [", "not valid TOML"), ("format = 9", "newer")])
async def test_a_broken_profile_is_explained_and_left_untouched(text, cause):
    path = save_profile("broken", text)
    async with dashboard(path, size=(200, 24)) as user:
        await user.sees(cause)
        await user.press("enter", "s", "r", "a", "d", "u")
        assert path.read_text() == text
        path.write_text(TEXT)
        await user.press("1")
        await user.sees("train.py")


async def test_a_missing_script_blocks_the_launch_until_it_is_forced(mine):
    async with dashboard(mine, size=(160, 24)) as user:
        await user.press("r", "enter")
        await user.sees("Not launched")
        assert "the script " in user.screen
        assert jobs.list_jobs() == []
        for _ in range(3):  # as a held key repeats
            user.app.simulate_key("exclamation_mark")
        await user.sees("1 of 1")
        assert len(jobs.list_jobs()) == 1


async def test_r_does_not_offer_what_the_file_no_longer_says(mine):
    async with dashboard(mine) as user:
        mine.write_text("broken = [")
        await user.press("r")
        assert "not valid TOML" in user.messages
        assert "launch" not in user.screen


async def test_set_up_lines_can_be_edited_around_a_secret():
    path = save_profile("p", '[launch]\nsetup = ["export A_KEY=hunter22", "module load a"]\n')
    async with dashboard(path) as user:
        await user.enter("/setup")
        await user.press("enter", "b", "up", "end", "x", "enter")
        await user.sees("type the secret again")
        await user.press("backspace", "enter", "s")
    assert profile.load("p").spec().launch.setup == ["export A_KEY=hunter22", "module load ab"]


async def test_a_full_disk_is_named_and_the_dashboard_stays_up(monkeypatch, home):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = save_profile("echo", 'kind = "command"\ncommand = ["echo"]\n')
    monkeypatch.setattr(os, "fsync", full)
    async with dashboard(path, size=(160, 24)) as user:
        await user.edit("command", "echo hi")
        await user.press("s")
        assert "No space left on device" in user.messages
        assert "unsaved" in user.screen
        await user.press("r", "enter")
        await user.sees("cannot create a job")
    assert list((home / "jobs").iterdir()) == []


async def test_secrets_are_masked_everywhere_but_reach_the_job(monkeypatch):
    monkeypatch.setenv("INHERITED_KEY", "secret-three")
    path = save_profile(
        "private",
        'kind = "command"\ncommand = ["printenv", "HF_TOKEN", "API_KEY", "INHERITED_KEY"]\n'
        '[launch]\nsetup = ["export API_KEY=secret-two"]\n[env]\nHF_TOKEN = "secret-one"\n',
    )
    async with dashboard(path, size=(160, 48)) as user:
        screens = [user.screen]
        for field in ("HF_TOKEN", "setup"):
            await user.enter(f"/{field}")
            await user.press("enter")
            screens.append(user.screen)
            await user.press("escape")
        await user.press("r")
        await user.sees("export HF_TOKEN=")
        screens.append(user.screen)
        await user.press("enter")
        await user.sees("succeeded")
        await user.sees("following")
        screens.append(user.screen)
    assert all("•••" in screen and "secret-" not in screen for screen in screens)
    assert jobs.list_jobs()[0].log.read_text() == "secret-one\nsecret-two\nsecret-three\n"


async def test_help_and_the_palette_know_the_panes_actions():
    async with dashboard() as user:
        await user.press("?")
        await user.sees("Duplicate the profile")
        await user.press("escape", ":", *"duplic")
        await user.sees("Duplicate the profile")
        await user.press("enter")
        await user.sees("Name the copy")
