import os
from contextlib import asynccontextmanager
from pathlib import Path

from textual.app import App

from engines.masking import Masker
from tests.tui_app.driving import User
from tui_app.widgets.log_view import LogView

LOG = Path("some.log")
NUMBERED = "".join(f"line {number}\n" for number in range(100)).encode()


@asynccontextmanager
async def viewing(content=None):
    if content is not None:
        LOG.write_bytes(content)
    view = LogView()

    class Viewer(App):
        def compose(self):
            yield view

    async with Viewer().run_test(size=(20, 3)) as pilot:
        view.open(LOG, Masker())
        yield view, User(pilot)


def rows(view):
    return [view.render_line(y).text.rstrip() for y in range(3)]


def append(view, content):
    with LOG.open("ab") as log:
        log.write(content)
    view.poll()


async def test_it_follows_until_scrolled_and_again_after_G():
    async with viewing(NUMBERED) as (view, user):
        append(view, b"new\n")
        assert rows(view) == ["line 98", "line 99", "new"]
        await user.press("k", "pageup")
        append(view, b"newer\n")
        assert rows(view) == ["line 95", "line 96", "line 97"]
        await user.press("g", "j")
        assert rows(view)[0] == "line 1"
        await user.press("G")
        assert rows(view)[-1] == "newer"
        await user.press("k", "j")
        assert view.is_following


async def test_wrapping_scrolls_by_rows_and_otherwise_the_view_moves_sideways():
    async with viewing(b"a" * 20 + b"b" * 20 + b"c" * 20 + b"d\nend\n") as (view, user):
        view.toggle_wrap()
        await user.press("l")
        assert rows(view) == ["b" * 20, "", ""]
        view.toggle_wrap()
        assert rows(view) == ["c" * 20, "d", "end"]
        await user.press("k")
        assert rows(view) == ["b" * 20, "c" * 20, "d"]
        await user.press("k", "k")
        assert rows(view)[0] == "a" * 20


async def test_wrapping_loses_no_wide_character():
    async with viewing(("a" + "专" * 15).encode()) as (view, _):
        assert "".join(rows(view)).count("专") == 15


async def test_colours_are_kept_and_a_progress_bar_is_one_line():
    async with viewing(b"\x1b[1;31mred\x1b[0m [b]x\n 10%\r 20%") as (view, _):
        append(view, b"\r 30%")
        assert rows(view) == ["red [b]x", " 30%", ""]
        first = next(iter(view.render_line(0)))
        assert (first.text, first.style.bold, first.style.color.number) == ("red", True, 1)


async def test_a_huge_log_is_never_read_whole(monkeypatch):
    with LOG.open("wb") as log:
        log.seek(50 << 30)  # sparse
        log.write(NUMBERED)
    lengths, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: lengths.append(args[1]) or pread(*args))
    async with viewing() as (view, _):
        assert rows(view)[-1] == "line 99"
    assert 0 < sum(lengths) < 1 << 20


async def test_a_log_may_come_late_and_be_truncated():
    async with viewing() as (view, user):
        assert rows(view)[0].startswith("cannot read")
        append(view, NUMBERED)
        await user.press("k")
        LOG.write_text("fresh\n")
        view.poll()
        assert rows(view) == ["fresh", "", ""]


async def test_search_steps_through_matches_and_goes_round():
    async with viewing(NUMBERED) as (view, user):
        for needle, backwards, line in [
            ("line 7", False, 7),
            (None, False, 70),
            (None, True, 7),
            (None, True, 79),
        ]:
            view.find(needle, backwards=backwards)
            await user.app.workers.wait_for_complete()
            assert rows(view)[1] == f"line {line}"
