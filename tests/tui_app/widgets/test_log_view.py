import os

import pytest

from tests.tui_app.widgets.log.viewing import LOG, NUMBERED, append, drawn, rows, viewing


async def test_it_follows_until_scrolled_and_again_after_G():
    async with viewing(NUMBERED) as (view, user):
        await append(view, b"new\n")
        assert rows(view) == ["line 98", "line 99", "new"]
        await user.press("k", "pageup")
        await append(view, b"newer\n")
        assert rows(view) == ["line 95", "line 96", "line 97"]
        await user.press("g", "j")
        assert rows(view)[0] == "line 1"
        await user.press("G")
        assert rows(view)[-1] == "newer"
        await user.press("k", "j")
        assert view.is_following


@pytest.mark.parametrize(("lines", "top"), [(NUMBERED, "line 96"), (b"only\n", "only")])
async def test_a_key_that_comes_before_the_lines_are_drawn_still_moves(lines, top):
    async with viewing() as (view, user):
        LOG.write_bytes(lines)
        await user.press("k")
        assert (rows(view)[0], view.is_following) == (top, top == "only")


async def test_wrapping_scrolls_by_rows_and_otherwise_the_view_moves_sideways():
    async with viewing(b"a" * 20 + b"b" * 20 + b"c" * 20 + b"d\nend\n") as (view, user):
        view.toggle_wrap()
        await drawn(view)
        await user.press("l")
        assert rows(view) == ["b" * 20, "", ""]
        view.toggle_wrap()
        await drawn(view)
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
        await append(view, b"\r 30%")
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
        assert " ".join(rows(view)).startswith("Waiting for some.log to appear")
        await append(view, NUMBERED)
        await user.press("k")
        LOG.write_text("fresh\n")
        view.poll()
        await drawn(view)
        assert rows(view) == ["fresh", "", ""]


async def test_a_log_that_was_emptied_and_has_outgrown_itself_is_followed_afresh():
    async with viewing(NUMBERED) as (view, user):
        await user.press("g")
        LOG.write_bytes(NUMBERED.replace(b"line", b"second"))
        view.poll()
        await drawn(view)
        assert rows(view)[-1] == "second 99"


async def test_a_rotated_log_gives_way_to_the_new_one():
    async with viewing(NUMBERED) as (view, user):
        await user.press("g")
        LOG.rename("some.log.1")
        view.poll()
        await drawn(view)
        assert rows(view)[0].startswith("Waiting")
        await append(view, NUMBERED + b"bad \xff byte\n")
        assert rows(view)[-1] == "bad \ufffd byte"


async def test_an_endless_line_is_cut_and_can_be_scrolled_past():
    async with viewing(b"first\n" + b"x" * (20 << 20) + b"\nlast\n", size=(40, 3)) as (view, user):
        assert "bytes" in rows(view)[1]
        view.toggle_wrap()
        await drawn(view)
        await user.press("pageup", "pageup")
        assert rows(view)[0] == "first"
